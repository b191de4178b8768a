"""The programs that the hosts run. Only these import PyTorch."""
