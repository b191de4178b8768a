"""Measures PyTorch training under sennit beside DDP over Gloo. docs/training-benchmarks.md gives the method."""
