"""Predictions row by row, lined up with the user's data."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dcjax.data.choices import availability
from dcjax.data.sample import Sample
from dcjax.diagnosis.directions import LOADING
from dcjax.engine import run
from dcjax.engine.objective import each_unit
from dcjax.engine.tracing import Bound
from dcjax.errors import DefinitionError, IdentificationWarning, SpecificationError
from dcjax.estimation.predictor import Predictor
from dcjax.inference import fixed_averages
from dcjax.inference.batches import plain_batch
from dcjax.inference.contrasts import Batch
from dcjax.inference.estimated import Estimated
from dcjax.inference.intervals import check_level, interval
from dcjax.inference.scenario import Scenario, choose_predictor


def predictor_for(estimated: Estimated, name: str | None, conditional: Any) -> Predictor:
    problem = estimated.problem
    predictor = choose_predictor(problem, name)
    if conditional is None or conditional is False:
        return predictor
    return problem.formulas().conditional(
        predictor, conditional, problem, estimated.optimum.working
    )


def _on_first_rows(
    estimated: Estimated, scenario: Scenario, function: Any
) -> tuple[np.ndarray, np.ndarray]:
    """A function of a unit on the first block, and the rows that its values are for."""
    laid = scenario.laid_out[0] if scenario.predictor.by_set else None
    function, blocks = (
        (function.function(laid.length), laid.blocks) if laid else (function, scenario.blocks)
    )
    (values,) = run.gathered(
        Bound(each_unit, function), (estimated.optimum.working,), blocks.first()
    )
    return values[0], laid.rows[:, 0] if laid else np.arange(values.shape[1])


def require_probabilities(estimated: Estimated, scenario: Scenario) -> None:
    """exp(loglik) is a probability only if it sums to one, and an average must exist."""
    problem, predictor = estimated.problem, scenario.predictor
    if not scenario.sample.size:
        return
    if (
        predictor.exists
        and not np.isfinite(_on_first_rows(estimated, scenario, predictor.exists[0])[0]).all()
    ):
        raise SpecificationError(predictor.exists[1])
    if predictor.total is None or estimated.memo.get("sums to one"):
        return
    totals, rows = _on_first_rows(estimated, scenario, predictor.total)
    errors = np.nan_to_num(np.abs(totals - 1), nan=np.inf)
    if errors.max() > 1e-7:
        worst = int(errors.argmax())
        raise DefinitionError(
            f"exp(`{problem.title}`) sums to {totals[worst]:.8g} over the outcomes on "
            f"{scenario.sample.where(np.arange(scenario.sample.size) == rows[worst])}, so it is "
            "not a probability. Correct the likelihood, or declare a prediction with "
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
        spread = np.hypot(spread, fixed_averages.row_errors(estimated, batch))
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
    values = plain_batch(scenario).by_row(estimated.optimum.working)[0]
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


def framed(scenario: Scenario, values: np.ndarray, labels: Any) -> pd.DataFrame:
    """As `aligned`, or with a row for each choice set if that is what the values are for."""
    if scenario.menus is None or not scenario.per_set:
        return aligned(scenario.sample, values, labels)
    groups = scenario.menus.groups
    return pd.DataFrame(values.T, groups.labels.rename(groups.name), labels)


def unavailable(scenario: Scenario) -> np.ndarray:
    """The rows that are not on offer in the sets which are predicted."""
    assert scenario.menus is not None
    table, sets = scenario.sample.table, scenario.menus.sets
    predicted = table.column(sets.situation).isin(scenario.menus.groups.labels)
    return predicted.to_numpy() & ~availability(table, sets)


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
        return framed(scenario, table, statistics)
    nested = [
        (statistic, *(label if labels.nlevels > 1 else [label]))
        for statistic in statistics
        for label in labels
    ]
    return framed(scenario, table, pd.MultiIndex.from_tuples(nested))


def predict(
    estimated: Estimated,
    data: Any,
    name: str | None,
    intervals: bool,
    level: float,
    like: Any = None,
    conditional: Any = None,
) -> pd.Series | pd.DataFrame:
    check_level(level)
    predictor = predictor_for(estimated, name, conditional)
    scenario = Scenario.of(
        estimated.problem.whole or estimated.problem, predictor, data, False, like
    )
    require_probabilities(estimated, scenario)
    labels = None if predictor.labels is None else pd.Index(predictor.labels)
    values = errors = np.empty((len(predictor.labels or [0]), 0))
    if scenario.sample.size:
        batch = plain_batch(scenario)
        omitted = [] if data is None else list(estimated.problem.relations)
        (values,), (errors,) = by_row(estimated, batch, intervals, omitted)
        if (unknown := np.isnan(values).any(axis=0)).any():
            unknown = (
                unknown[scenario.menus.groups.codes]
                if scenario.menus and scenario.per_set
                else unknown
            )
            warnings.warn(
                f"The fit cannot predict {scenario.sample.where(unknown)}: that needs a "
                "coefficient which its notes say is omitted or not identified"
                + ", or the effect of a group that it has not seen"
                * bool(estimated.problem.absorbed)
                + ".",
                IdentificationWarning,
                stacklevel=3,
            )
    if intervals:
        bounds = predictor.lower, predictor.upper
        frame = with_intervals(scenario, values, errors, labels, level, bounds)
    else:
        frame = framed(scenario, values, [predictor.name] if labels is None else labels)
    if predictor.by_set and predictor.upper == 1 and scenario.sample.size and not scenario.per_set:
        frame.loc[unavailable(scenario)] = 0.0
    return frame[predictor.name] if labels is None and not intervals else frame
