"""Errors of estimated reading levels against their targets."""

import numpy as np
from numpy.typing import ArrayLike


def level_errors(levels: ArrayLike, right: ArrayLike) -> dict[str, float]:
    """`rmse`, `mae` and, unless either side is constant, Pearson's `correlation`."""
    a, b = np.asarray(levels, dtype=float), np.asarray(right, dtype=float)
    errors = {"rmse": float(np.sqrt(np.square(a - b).mean())), "mae": float(np.abs(a - b).mean())}
    return errors | ({"correlation": float(np.corrcoef(a, b)[0, 1])} if np.ptp(a) and np.ptp(b) else {})
