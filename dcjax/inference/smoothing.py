"""Kernel regression."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from dcjax.data.fingerprint import is_indicator
from dcjax.data.table import Table
from dcjax.errors import DataError, SpecificationError
from dcjax.estimation.inputs import Options, select_rows
from dcjax.inference.intervals import interval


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


def kernel_regression(
    data: Any,
    outcome: Hashable,
    variable: Hashable,
    *,
    at: Any = None,
    bandwidth: float | None = None,
    weights: Hashable | None = None,
    weight_type: str = "sampling",
    level: float = 0.95,
) -> pd.DataFrame:
    """The mean of an outcome at values of a variable, with no form assumed for it.

    The intervals are for the smoothed mean, so they leave out the bias of smoothing.

    Args:
        at: The values. By default 50 that span the middle 98% of the variable.
        bandwidth: The standard deviation of the normal kernel. By default Silverman's rule.
    """
    sample, found = select_rows(Table(data), [outcome, variable], Options(weights, weight_type))
    x, y = sample.numbers(variable), sample.numbers(outcome)
    each = np.ones(sample.size) if found is None else found.values
    sampled = found is not None and found.kind == "sampling"
    if bandwidth is None:
        bandwidth = rule_of_thumb(x, each, sample.size if sampled else each.sum())
    if not bandwidth > 0:
        raise SpecificationError("`bandwidth` must be above 0.")
    ends = np.quantile(x, [0.01, 0.99], weights=each, method="inverted_cdf")
    points = np.linspace(ends[0], ends[1], 50) if at is None else np.atleast_1d(at).astype(float)
    means, errors = local_mean(x, y, each, 1 + sampled, points, bandwidth)
    # Far from every row there is nothing to average.
    means[[np.abs(x - point).min() > 4 * bandwidth for point in points]] = np.nan
    lower, upper = (0, 1) if is_indicator(y) else (-np.inf, np.inf)
    low, high = interval(means, errors + 0 * means, lower, upper, level)
    table = {"estimate": means, "std_error": errors + 0 * means, "conf_low": low, "conf_high": high}
    frame = pd.DataFrame(table, pd.Index(points, name=variable))
    frame.attrs["bandwidth"] = bandwidth
    return frame
