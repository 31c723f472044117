"""The squared distances between all pairs of some points."""

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]


def points(n: int) -> Matrix:
    return np.random.default_rng(0).standard_normal((n, 32))


def broadcast(x: Matrix) -> Matrix:
    squares: Matrix = ((x[:, None, :] - x[None, :, :]) ** 2).sum(axis=-1)
    return squares


def product(x: Matrix) -> Matrix:
    norms: Matrix = (x * x).sum(axis=-1)
    return norms[:, None] + norms[None, :] - 2 * (x @ x.T)
