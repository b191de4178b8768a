"""The programs that the cases start, under the Python that has PyTorch. Each prints its series as one line."""
