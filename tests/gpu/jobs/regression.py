"""The problem that the TensorFlow and JAX scripts train on, and its answer by NumPy.

The model is `x @ weights + bias`. The loss is half the squared error, averaged over the examples of all ranks.
"""

import sys

import numpy as np

WIDTH = 1024
BATCH = 32  # for each rank
STEPS = 8
RATE = 0.05
# Of the answer's size. A GPU may multiply with 10 bits of precision, and a lost gradient gives a tenth or more.
TOLERANCE = 0.01


def batch(step: int, rank: int) -> tuple[np.ndarray, np.ndarray]:
    x, y = np.random.default_rng([step, rank]).standard_normal((2, BATCH, WIDTH), dtype=np.float32)
    return x, y


def check(weights: np.ndarray, bias: np.ndarray, ranks: int) -> None:
    """Compares with gradient descent from zero, in one process."""
    right_weights, right_bias = np.zeros((WIDTH, WIDTH)), np.zeros(WIDTH)
    for step in range(STEPS):
        x, y = map(np.concatenate, zip(*(batch(step, rank) for rank in range(ranks)), strict=True))
        residual = (x @ right_weights + right_bias - y) / len(x)
        right_weights -= RATE * x.T @ residual
        right_bias -= RATE * residual.sum(axis=0)
    pairs = [(weights, right_weights), (bias, right_bias)]
    error = np.max([np.linalg.norm(found - right) / np.linalg.norm(right) for found, right in pairs])
    if not error <= TOLERANCE:
        sys.exit(f"the weights differ from NumPy's by {error:.3g} of their size")
    print(f"result: the weights of {ranks} ranks equal NumPy's, to {error:.1e} of their size")
