"""Predictions row by row, lined up with the user's data."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dcjax.data.sample import Sample
from dcjax.diagnosis.directions import LOADING
from dcjax.engine import run
from dcjax.engine.objective import each_unit
from dcjax.engine.tracing import Bound
from dcjax.errors import DefinitionError, IdentificationWarning
from dcjax.inference.contrasts import Batch, Contrast
from dcjax.inference.estimated import Estimated
from dcjax.inference.intervals import check_level, interval
from dcjax.inference.scenario import Scenario, choose_predictor


def require_probabilities(estimated: Estimated, scenario: Scenario) -> None:
    """exp(loglik) is a probability only if it sums to one over the outcomes."""
    problem, total = estimated.problem, scenario.predictor.total
    if total is None or not scenario.sample.size or estimated.memo.get("sums to one"):
        return
    blocks = scenario.blocks.first()
    (totals,) = run.gathered(Bound(each_unit, total), (estimated.optimum.working,), blocks)
    errors = np.nan_to_num(np.abs(totals[0] - 1), nan=np.inf)
    if errors.max() > 1e-7:
        worst = int(errors.argmax())
        raise DefinitionError(
            f"exp(`{problem.title}`) sums to {totals[0, worst]:.8g} over the outcomes on "
            f"{scenario.sample.where(np.arange(scenario.sample.size) == worst)}, so it is not a "
            "probability. Correct the likelihood, or declare a prediction with "
            f'@{problem.title}.prediction("name").'
        )
    estimated.memo["sums to one"] = True


def by_row(
    estimated: Estimated, batch: Batch, errors: bool, omitted: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """A batch's values on each row and, if asked for, their standard errors.

    Both are NaN where they depend on one of the `omitted` columns.
    """
    optimum, root = estimated.optimum, estimated.covariance.root
    known = batch.base.predictor.has_errors
    if (
        errors and known and root is not None
    ):  # with draws too: each row at each draw would be too many
        values, spread = batch.spread_by_row(optimum.working, root)
    else:
        values = batch.by_row(optimum.working)
        spread = np.broadcast_to(np.nan, values.shape)
    if optimum.weak is not None:
        weak, firm = (batch.spread_by_row(optimum.working, part)[1] for part in optimum.weak)
        undetermined = weak > LOADING * firm
        spread = np.where(undetermined, np.nan, spread)
        # A prediction that has stopped changing along a divergent direction is at its limit.
        at_limit = optimum.diverges & (weak < 1e-7 * np.linalg.norm(optimum.weak[0]))
        values = np.where(undetermined & ~at_limit, np.nan, values)
    if omitted:
        aliases = estimated.problem.aliases(omitted)
        weak, firm = (batch.spread_by_row(optimum.working, part)[1] for part in aliases)
        values, spread = np.where(weak > LOADING * firm, np.nan, [values, spread])
    return values, spread


def fitted(estimated: Estimated, name: str | None = None) -> np.ndarray:
    """A prediction on every row of the fit: (labels, rows)."""
    problem = estimated.problem
    scenario = Scenario.of(problem, choose_predictor(problem, name))
    require_probabilities(estimated, scenario)
    values = Batch(scenario, Contrast(((1.0, scenario),)), 0).by_row(estimated.optimum.working)[0]
    everywhere = np.full((len(values), problem.sample.size), np.nan)
    everywhere[:, np.searchsorted(problem.sample.positions, scenario.sample.positions)] = values
    return everywhere


def aligned(
    sample: Sample, values: np.ndarray, labels: Sequence[Hashable] | pd.Index
) -> pd.DataFrame:
    """A frame with the user's index, NaN on the rows that were left out."""
    table = sample.table
    if sample.size < len(table):
        everywhere = np.full((len(values), len(table)), np.nan)
        everywhere[:, sample.positions] = values
        values = everywhere
    return pd.DataFrame(values.T, index=table.index, columns=labels)


def with_intervals(
    scenario: Scenario,
    values: np.ndarray,
    errors: np.ndarray,
    labels: pd.Index | None,
    level: float,
    bounds: tuple[float, float],
) -> pd.DataFrame:
    statistics = ["estimate", "std_error", "conf_low", "conf_high"]
    table = np.concatenate([values, errors, *interval(values, errors, *bounds, level)])
    if labels is None:
        return aligned(scenario.sample, table, statistics)
    nested = [
        (statistic, *(label if labels.nlevels > 1 else [label]))
        for statistic in statistics
        for label in labels
    ]
    return aligned(scenario.sample, table, pd.MultiIndex.from_tuples(nested))


def predict(
    estimated: Estimated, data: Any, name: str | None, intervals: bool, level: float
) -> pd.Series | pd.DataFrame:
    check_level(level)
    predictor = choose_predictor(estimated.problem, name)
    scenario = Scenario.of(estimated.problem, predictor, data, weighted=False)
    require_probabilities(estimated, scenario)
    labels = None if predictor.labels is None else pd.Index(predictor.labels)
    values = errors = np.empty((len(predictor.labels or [0]), 0))
    if scenario.sample.size:
        batch = Batch(scenario, Contrast(((1.0, scenario),)), 0)
        omitted = [] if data is None else list(estimated.problem.relations)
        (values,), (errors,) = by_row(estimated, batch, intervals, omitted)
        if (unknown := np.isnan(values).any(axis=0)).any():
            warnings.warn(
                f"The fit cannot predict {scenario.sample.where(unknown)}: that needs a "
                "coefficient which its notes say is omitted or not identified.",
                IdentificationWarning,
                stacklevel=3,
            )
    if intervals:
        return with_intervals(
            scenario, values, errors, labels, level, (predictor.lower, predictor.upper)
        )
    frame = aligned(scenario.sample, values, [predictor.name] if labels is None else labels)
    return frame[predictor.name] if labels is None else frame
