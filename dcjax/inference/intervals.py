"""Normal-theory intervals that stay inside a quantity's range."""

from __future__ import annotations

__lazy_modules__ = ["scipy.special"]

import math
from statistics import NormalDist
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from dcjax.errors import SpecificationError


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise SpecificationError(f"`level` is a share such as 0.95, and cannot be {level}.")


def interval(
    values: np.ndarray,
    errors: np.ndarray,
    lower: Any,
    upper: Any,
    level: float,
    df: float | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Symmetric on the log scale next to one bound, and on the logit scale between two."""
    check_level(level)
    if df is None:
        margin = NormalDist().inv_cdf((1 + level) / 2) * errors
    else:
        margin = stdtrit(df, (1 + level) / 2) * errors

    def limit(margin: np.ndarray) -> np.ndarray:
        above, below = values - lower, upper - values
        odds = below / above * np.exp(-margin * (1 / above + 1 / below))
        limits = np.select(
            [np.isfinite(above) & np.isfinite(below), np.isfinite(above), np.isfinite(below)],
            [
                lower + (upper - lower) / (1 + odds),
                lower + above * np.exp(margin / above),
                upper - below * np.exp(-margin / below),
            ],
            values + margin,
        )
        return np.where((above == 0) | (below == 0), values + 0 * margin, limits)

    with np.errstate(all="ignore"):
        return limit(-margin), limit(margin)


def two_sided_p(statistics: np.ndarray, df: float | None = None) -> np.ndarray:
    if df is not None:
        return 2 * stdtr(df, -np.abs(statistics))
    # `math.erfc` saves importing scipy.special, which takes longer than most fits.
    return np.array([math.erfc(abs(z) / math.sqrt(2)) for z in statistics])
