"""Independence in a cross-tabulation."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from dcjax.data.table import Table
from dcjax.errors import DataError, LimitError, require_choice
from dcjax.estimation.inputs import Options, select_rows
from dcjax.inference.test_result import Test

_MOST_CELLS = {False: 10_000_000, True: 2_500}  # by whether there are sampling weights


def independence_test(
    data: Any,
    rows: Hashable,
    columns: Hashable,
    *,
    statistic: str = "pearson",
    weights: Hashable | None = None,
    weight_type: str = "sampling",
) -> Test:
    """Test that two columns are independent, by "pearson" chi-squared or the likelihood ratio "g2".

    There is no continuity correction. Sampling weights get the second-order correction of Rao and
    Scott (1984). The result also has the `counts` and the `expected` counts.
    """
    require_choice("statistic", statistic, ("pearson", "g2"))
    sample, found = select_rows(Table(data), [rows, columns], Options(weights, weight_type))
    (down, left), (across, top) = sample.codes(rows), sample.codes(columns)
    shape, sampled = (len(left), len(top)), found is not None and found.kind == "sampling"
    if min(shape) < 2:
        raise DataError(
            f"`{rows if shape[0] < 2 else columns}` has only one value in the rows used."
        )
    if shape[0] * shape[1] > _MOST_CELLS[sampled]:
        raise LimitError(
            f"The table has {shape[0]:,} by {shape[1]:,} cells, and the limit is "
            f"{_MOST_CELLS[sampled]:,} in all. Group the values first."
        )
    cells = down * shape[1] + across
    each = np.ones(sample.size) if found is None else found.values
    counts = np.bincount(cells, each, shape[0] * shape[1]).reshape(shape)
    shares, size = counts / counts.sum(), sample.size if sampled else counts.sum()
    expected = np.outer(shares.sum(axis=1), shares.sum(axis=0))
    if statistic == "pearson":
        value = size * ((shares - expected) ** 2 / expected).sum()
    else:
        value = 2 * size * shares[shares > 0] @ np.log(shares[shares > 0] / expected[shares > 0])
    df: float = (shape[0] - 1) * (shape[1] - 1)
    notes = [note.text for note in sample.notes]
    if sampled:
        squares = np.bincount(cells, (each / each.sum()) ** 2, expected.size)
        effects = _design_effects(shares, expected, size * squares)
        value, df = (
            value * effects.sum() / (effects**2).sum(),
            effects.sum() ** 2 / (effects**2).sum(),
        )
        notes.append("The statistic and its degrees of freedom have the Rao-Scott correction.")
    if size * expected.min() < 5:
        notes.append("Some expected counts are below 5, so the p-value is only a rough guide.")
    labels = {"index": left.rename(rows), "columns": top.rename(columns)}
    return Test.chi_squared(
        "Pearson's test of independence"
        if statistic == "pearson"
        else "G-squared test of independence",
        value,
        df,
        *notes,
        counts=pd.DataFrame(counts, **labels),
        expected=pd.DataFrame(expected * counts.sum(), **labels),
    )


def _design_effects(shares: np.ndarray, expected: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """The variances of the table's interactions, relative to those of a simple random sample."""
    margins = [np.sqrt(shares.sum(axis=axis))[:, None] for axis in (1, 0)]
    down, across = (np.linalg.qr(margin, mode="complete")[0][:, 1:] for margin in margins)
    contrasts = np.kron(down, across) / np.sqrt(expected.reshape(-1, 1))
    contrasts -= shares.ravel() @ contrasts
    return np.linalg.eigvalsh((contrasts.T * squares) @ contrasts)
