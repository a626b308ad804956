"""Kernel regression."""

from __future__ import annotations

import numpy as np

from dcjax.errors import DataError


def rule_of_thumb(x: np.ndarray, weights: np.ndarray, size: float) -> float:
    """Silverman's bandwidth."""
    spread = np.sqrt(np.cov(x, aweights=weights, ddof=0) * size / (size - 1))
    quartiles = np.quantile(x, [0.25, 0.75], weights=weights, method="inverted_cdf")
    if not spread > 0:
        raise DataError("Smoothing needs a variable that varies.")
    return float(0.9 * min(spread, np.ptp(quartiles) / 1.34 or spread) * size**-0.2)


def local_mean(
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    power: int,
    points: np.ndarray,
    bandwidth: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Nadaraya and Watson's estimate with a normal kernel at each point, and its robust error.

    `power` is 1 for frequency weights and 2 for sampling weights. Memory is linear in the rows.
    """
    results = np.empty((2, len(points)))
    for at, point in enumerate(points):
        distances = ((x - point) / bandwidth) ** 2
        kernel = np.exp((distances.min() - distances) / 2)
        kernel /= (kernel * weights).sum()
        mean = (kernel * weights * y).sum()
        results[:, at] = mean, np.sqrt((weights**power * (kernel * (y - mean)) ** 2).sum())
    return results[0], results[1]
