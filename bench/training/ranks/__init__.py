"""The programs that run on the hosts. Only these import PyTorch or sennit."""
