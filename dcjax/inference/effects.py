"""Partial effects, elasticities, interaction effects and average predictions."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dcjax.diagnosis.directions import loads_on
from dcjax.errors import (
    LimitError,
    SpecificationError,
    quoted,
    require_choice,
)
from dcjax.inference import fixed_averages, over_shares
from dcjax.inference.batches import batches
from dcjax.inference.changes import Change, changes_of
from dcjax.inference.contrasts import Batch, Contrast
from dcjax.inference.estimated import Estimated
from dcjax.inference.points import Where, scenarios
from dcjax.inference.predictions import (
    by_row,
    framed,
    with_intervals,
)
from dcjax.inference.quantities import Target, named
from dcjax.inference.scenario import Scenario
from dcjax.solvers.progress import Progress

_MOST_LINES = 250_000
KINDS = {
    "dydx": "partial effects on",
    "eyex": "elasticities of",
    "eydx": "semi-elasticities (d log y / dx) of",
    "dyex": "semi-elasticities (dy / d log x) of",
}


@dataclass(frozen=True)
class Effect:
    """One line of a table: its name, the variables it moves, and its contrast in a scenario."""

    name: str
    variables: tuple[str, ...]
    contrast: Callable[[Scenario], Contrast]
    difference: bool = False


def partial_effects(
    estimated: Estimated, observed: Scenario, variables: Any, kind: str, discrete: Any
) -> list[Effect]:
    require_choice("kind", kind, tuple(KINDS))
    if kind.startswith("ey") and observed.predictor.passes:
        raise SpecificationError(
            "For elasticities given the groups' outcomes, use fit.elasticities."
        )

    def effect(change: Change) -> Effect:
        if kind.endswith("ex") and change.amount is None:
            raise SpecificationError('A chosen change has no elasticity. Use kind="eydx".')

        def contrast(scenario: Scenario) -> Contrast:
            times = change.amount(scenario) if change.amount and kind.endswith("ex") else None
            return replace(
                _contrast(scenario, [change]), relative=kind.startswith("ey"), times=times
            )

        return Effect(change.name, change.variables, contrast, change.moves is not None)

    changes = changes_of(observed, estimated.problem, variables, discrete)
    return _by_alternative(estimated, observed, list(map(effect, changes)))


def _by_alternative(
    estimated: Estimated, observed: Scenario, effects: list[Effect]
) -> list[Effect]:
    """An attribute moves for one alternative at a time, and a trait of the chooser for all."""
    if observed.menus is None or not observed.predictor.by_set:
        return effects

    def of(effect: Effect, at: int, label: Hashable) -> Effect:
        return replace(
            effect,
            name=f"{effect.name}[{label}]",
            contrast=lambda scenario: replace(effect.contrast(scenario), only=at),
        )

    labels, shared = observed.menus.labels, estimated.problem.shared
    lines = sum(1 if shared.issuperset(e.variables) else len(labels) for e in effects) * len(labels)
    if lines > _MOST_LINES:
        raise LimitError(
            f"With {len(labels):,} alternatives that is {lines:,} effects, and the limit is "
            f"{_MOST_LINES:,}. Ask for one variable, or use fit.scenario for one alternative."
        )
    return [
        each
        for effect in effects
        for each in (
            [effect]
            if shared.issuperset(effect.variables)
            else [of(effect, at, label) for at, label in enumerate(labels)]
        )
    ]


def interaction_effects(
    estimated: Estimated, observed: Scenario, first: Any, second: Any, discrete: Any
) -> list[Effect]:
    def effect(a: Change, b: Change) -> Effect:
        if (a.moves or b.moves) and a.variables == b.variables:
            raise SpecificationError(
                f"{quoted(a.variables)} is discrete, and cannot interact with itself."
            )
        return Effect(
            f"{a.name}:{b.name}", a.variables + b.variables, lambda s: _contrast(s, [a, b])
        )

    sides = [changes_of(observed, estimated.problem, side, discrete) for side in (first, second)]
    pairs = list(itertools.starmap(effect, itertools.product(*sides)))
    shared = estimated.problem.shared
    if observed.predictor.by_set and any(
        shared.issuperset(a.variables) != shared.issuperset(b.variables)
        for a, b in itertools.product(*sides)
    ):
        raise SpecificationError(
            "To see how an attribute's effect changes with a trait of the chooser, pass values of "
            "the trait to partial_effects with `at=`."
        )
    return _by_alternative(estimated, observed, pairs)


def average_prediction(observed: Scenario) -> list[Effect]:
    return [Effect(observed.predictor.name, (), lambda scenario: _contrast(scenario, []))]


def _contrast(scenario: Scenario, changes: Sequence[Change]) -> Contrast:
    terms = [(1.0, scenario)]
    for before, after in (change.moves for change in changes if change.moves):
        terms = [term for sign, s in terms for term in ((sign, after(s)), (-sign, before(s)))]
    moved = frozenset(name for change in changes if change.moves for name in change.variables)
    return Contrast(tuple(terms), tuple(c.variables[0] for c in changes if not c.moves), moved)


def _index(rows: list[dict[Hashable, Any]]) -> pd.Index:
    if len(rows[0]) == 1:
        return named(row["term"] for row in rows)
    return pd.MultiIndex.from_tuples([tuple(row.values()) for row in rows], names=list(rows[0]))


def _labels(
    labels: Sequence[Hashable] | None, effects: Sequence[Effect], point: dict[Hashable, Any]
) -> list[dict[Hashable, Any]]:
    outcomes: list[dict[Hashable, Any]] = (
        [{}] if labels is None else [{"outcome": label} for label in labels]
    )
    point = {f"{name}_" if name in ("term", "outcome") else name: v for name, v in point.items()}
    return [{"term": effect.name, **outcome, **point} for effect in effects for outcome in outcomes]


def _estimable(
    estimated: Estimated, effects: Sequence[Effect]
) -> tuple[list[Effect], np.ndarray, list[int]]:
    """The effects to show, which of them diverge, and omitted columns that they must not need.

    A variable whose columns were all omitted has simply left the model. An omitted column of
    variables that remain, such as an empty cell of an interaction, is a gap in it.
    """
    problem, optimum = estimated.problem, estimated.optimum
    kept = {v for at, names in problem.sources.items() if not problem.omitted[at] for v in names}
    absent = {v for names in problem.sources.values() for v in names} - kept
    shown = [effect for effect in effects if absent.isdisjoint(effect.variables)]
    if not shown:
        raise SpecificationError(f"{quoted(absent)} was omitted as collinear, so it has no effect.")
    infinite = optimum.reported if optimum.diverges else {}
    diverging = {v for at in infinite for v in problem.sources.get(at, ())}
    withheld = np.array([not diverging.isdisjoint(effect.variables) for effect in shown])
    return shown, withheld, [at for at in problem.relations if kept >= set(problem.sources[at])]


def averaged(
    estimated: Estimated,
    observed: Scenario,
    where: Where,
    effects: Sequence[Effect],
    total: bool = False,
) -> Target:
    """Effects averaged, or summed, over the rows of each scenario."""
    if observed.shared is not None:
        on = functools.partial(averaged, estimated, where=where, effects=effects, total=total)
        points = functools.partial(scenarios, where=where)
        return over_shares.averaged(observed, where, effects, on, points, total)
    effects, withheld, gaps = _estimable(estimated, effects)
    problem, width = estimated.problem, len(observed.labels or [0])
    if problem.absorbed:
        relative = effects[0].contrast(observed).relative
        observed = fixed_averages.averageable(estimated, observed, relative)

    def collect(
        evaluate: Callable[[Batch, Callable[[], None]], np.ndarray], rows: Scenario = observed
    ) -> np.ndarray:
        """A row for each line of the table: by effect first, so that its lines lie together."""
        tables = []
        with Progress("Effects", None) as progress:
            for _, scenario in scenarios(rows, where):
                found: dict[Any, Any] = {}
                for batch in batches(scenario, [effect.contrast(scenario) for effect in effects]):
                    results = evaluate(fixed_averages.corrected(batch), progress.advance)
                    found.update(zip(batch.positions, results, strict=True))
                    progress.advance()
                table = np.array([found[at] for at in range(len(effects))])
                table[withheld] = np.nan
                tables.append(table * scenario.total_weight if total else table)
        return np.stack(tables, axis=2).reshape(len(effects) * width * len(tables), -1)

    def at(working: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def both(batch: Batch, _: Any) -> np.ndarray:
            means, gradients = batch.averages(working)
            return np.concatenate([means[..., None], gradients], axis=-1)

        table = collect(both)
        if gaps:
            table[loads_on(table[:, 1:], *problem.aliases(gaps))] = np.nan
        return table[:, 0], table[:, 1:]

    def on_rows(working: np.ndarray, scenario: Scenario, centred: bool) -> np.ndarray:
        """Each row's part of each average, as `collect` arranges them."""

        def of(batch: Batch, _: Any) -> np.ndarray:
            base, values = batch.base, batch.by_row(working)
            if centred:
                values = values - np.average(values, axis=-1, weights=base.weights, keepdims=True)
            spread = np.zeros((*values.shape[:-1], problem.sample.size))
            rows = np.searchsorted(problem.sample.positions, base.sample.positions)
            spread[..., rows] = values / base.total_weight
            return spread

        return collect(of, scenario)

    def deviations(working: np.ndarray, own: bool) -> np.ndarray:
        if own and not own_rows:
            raise SpecificationError("That is for averages over the fit's own rows as observed.")
        if problem.absorbed:
            return collect(lambda batch, _: fixed_averages.shares(estimated, batch, working, own))
        shares = on_rows(working, observed, centred=True) * own
        for name, carry in problem.generated.items():
            if name in observed.variables:
                # Rows do not interact, so one central difference gives the slope on each of them.
                step = 1e-5 * observed.sample.numbers(name).std()
                up, down = (
                    on_rows(working, observed.shifted(name, s), False) for s in (step, -step)
                )
                shares += carry((up - down) / (2 * step))
        return shares

    rows = [_labels(observed.labels, effects, point) for point, _ in scenarios(observed, where)]
    own_rows = where.data is None and problem.groups is None
    own_rows &= not where.at_means or not observed.held.isdisjoint(problem.generated)
    return Target(
        _index([row for same in zip(*rows, strict=True) for row in same]),
        at,
        lambda draws: collect(lambda batch, advance: batch.averages_at(draws, advance)),
        deviations=deviations if own_rows or problem.absorbed else None,
        has_errors=observed.predictor.has_errors,
    )


def per_row(
    estimated: Estimated,
    observed: Scenario,
    where: Where,
    effects: Sequence[Effect],
    level: float | None,
) -> pd.DataFrame:
    lists = isinstance(where.at, Mapping) and any(np.ndim(v) for v in where.at.values())
    if lists or where.at_means or where.by is not None:
        raise SpecificationError("Effects for each row take no `by`, means or lists of values.")
    effects, withheld, gaps = _estimable(estimated, effects)
    ((_, scenario),) = scenarios(observed, where)
    size = (
        len(scenario.menus.groups) if scenario.menus and scenario.per_set else scenario.sample.size
    )
    results = np.empty((2, len(effects), len(observed.predictor.labels or [0]), size))
    for batch in batches(scenario, [effect.contrast(scenario) for effect in effects]):
        for result, found in zip(
            results, by_row(estimated, batch, level is not None, gaps), strict=True
        ):
            result[batch.positions] = found
    results[:, withheld] = np.nan
    values, errors = results.reshape(2, -1, size)
    labels = _index(_labels(observed.predictor.labels, effects, {}))
    if level is None:
        return framed(scenario, values, labels)
    return with_intervals(scenario, values, errors, labels, level, (-np.inf, np.inf))
