"""Partial effects, elasticities, interaction effects and average predictions."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dcjax.diagnosis.directions import loads_on
from dcjax.errors import DataError, SpecificationError, quoted, require_choice, suggestion
from dcjax.inference.changes import Change, changes_of
from dcjax.inference.contrasts import Batch, Contrast, batches
from dcjax.inference.estimated import Estimated
from dcjax.inference.predictions import aligned, by_row, require_probabilities, with_intervals
from dcjax.inference.quantities import Target, named
from dcjax.inference.scenario import Scenario, choose_predictor
from dcjax.solvers.progress import Progress

KINDS = {
    "dydx": "partial effects on",
    "eyex": "elasticities of",
    "eydx": "semi-elasticities (d log y / dx) of",
    "dyex": "semi-elasticities (dy / d log x) of",
}


@dataclass(frozen=True)
class Where:
    """Where an effect or a prediction is evaluated. See `Fit.partial_effects`."""

    prediction: str | None = None
    at: str | Mapping[str, Any] | None = None
    others: str = "observed"
    by: Hashable | Sequence[Hashable] | None = None
    hold: str | Collection[str] = ()
    data: Any = None

    @property
    def at_means(self) -> bool:
        return self.at == "means" or self.others == "means"


@dataclass(frozen=True)
class Effect:
    """One line of a table: its name, the variables it moves, and its contrast in a scenario."""

    name: str
    variables: tuple[str, ...]
    contrast: Callable[[Scenario], Contrast]
    difference: bool = False


def observed_scenario(estimated: Estimated, where: Where) -> Scenario:
    require_choice("others", where.others, ("observed", "means"))
    if not isinstance(where.at, Mapping | None):
        require_choice("at", where.at, ("average", "means"))
    scenario = Scenario.of(
        estimated.problem, choose_predictor(estimated.problem, where.prediction), where.data
    )
    if not scenario.sample.size:
        raise DataError("No rows are left once those with missing values are dropped.")
    require_probabilities(estimated, scenario)
    known = {"".join(name.split()): name for name in [*scenario.variables, *scenario.factors]}
    held = set(estimated.problem.generated) & set(scenario.variables)
    for name in [where.hold] if isinstance(where.hold, str) else where.hold:
        if "".join(name.split()) not in known:
            raise SpecificationError(
                f"There is no `{name}` to hold. {suggestion(name, known.values())}"
            )
        held.add(known["".join(name.split())])
    return replace(scenario, held=frozenset(held))


def partial_effects(
    estimated: Estimated, observed: Scenario, variables: Any, kind: str, discrete: Any
) -> list[Effect]:
    require_choice("kind", kind, tuple(KINDS))

    def effect(change: Change) -> Effect:
        if kind.endswith("ex") and change.amount is None:
            raise SpecificationError('A chosen change has no elasticity. Use kind="eydx".')

        def contrast(scenario: Scenario) -> Contrast:
            times = change.amount(scenario) if change.amount and kind.endswith("ex") else None
            return replace(
                _contrast(scenario, [change]), relative=kind.startswith("ey"), times=times
            )

        return Effect(change.name, change.variables, contrast, change.moves is not None)

    return [
        effect(change)
        for change in changes_of(observed, estimated.problem.variables, variables, discrete)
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

    sides = [
        changes_of(observed, estimated.problem.variables, side, discrete)
        for side in (first, second)
    ]
    return list(itertools.starmap(effect, itertools.product(*sides)))


def average_prediction(observed: Scenario) -> list[Effect]:
    return [Effect(observed.predictor.name, (), lambda scenario: _contrast(scenario, []))]


def _contrast(scenario: Scenario, changes: Sequence[Change]) -> Contrast:
    terms = [(1.0, scenario)]
    for before, after in (change.moves for change in changes if change.moves):
        terms = [term for sign, s in terms for term in ((sign, after(s)), (-sign, before(s)))]
    moved = frozenset(name for change in changes if change.moves for name in change.variables)
    return Contrast(tuple(terms), tuple(c.variables[0] for c in changes if not c.moves), moved)


def _scenarios(observed: Scenario, where: Where) -> Iterator[tuple[dict[Hashable, Any], Scenario]]:
    """Each combination of a group and chosen values, with the labels that tell them apart."""
    chosen = dict(where.at) if isinstance(where.at, Mapping) else {}
    for name in chosen:
        observed.require_variable(name)
    grids = {name: list(values) for name, values in chosen.items() if np.ndim(values)}
    if not all(grids.values()):
        raise SpecificationError("`at` has an empty list of values.")
    by = (
        []
        if where.by is None
        else list(where.by)
        if isinstance(where.by, list | tuple)
        else [where.by]
    )
    if clash := [name for name in by if name in grids]:
        raise SpecificationError(f"{quoted(clash)} cannot be in both `by` and a list in `at`.")
    for group, scenario in _groups(observed, by):
        scenario = replace(scenario, at_means=where.at_means)
        for values in itertools.product(*grids.values()):
            point: dict[Any, Any] = dict(zip(grids, values, strict=True))
            labels = {name: label_of(value, grids[name]) for name, value in point.items()}
            yield {**group, **labels}, scenario.setting({**chosen, **point})


def label_of(value: Any, among: Sequence[Any] = ()) -> Any:
    """A value in `at`, or for a function its name."""
    if not callable(value):
        return value
    name = getattr(value, "__name__", "<lambda>")
    if name != "<lambda>" and sum(getattr(each, "__name__", "") == name for each in among) < 2:
        return name
    return f"change {list(among).index(value) + 1}" if among else "changed"


def _groups(
    observed: Scenario, by: list[Hashable]
) -> Iterator[tuple[dict[Hashable, Any], Scenario]]:
    if not by:
        yield {}, observed
        return
    codes, labels = zip(*(observed.sample.codes(name) for name in by), strict=True)
    order = np.lexsort(codes[::-1])
    starts = np.flatnonzero(np.diff(np.array(codes)[:, order]).any(axis=0)) + 1
    for rows in np.split(order, starts):
        group = {
            name: each[code[rows[0]]] for name, each, code in zip(by, labels, codes, strict=True)
        }
        yield group, observed.within(rows)


def _index(rows: list[dict[Hashable, Any]]) -> pd.Index:
    if len(rows[0]) == 1:
        return named(row["term"] for row in rows)
    return pd.MultiIndex.from_tuples([tuple(row.values()) for row in rows], names=list(rows[0]))


def _labels(
    observed: Scenario, effects: Sequence[Effect], point: dict[Hashable, Any]
) -> list[dict[Hashable, Any]]:
    labels = observed.predictor.labels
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
    effects, withheld, gaps = _estimable(estimated, effects)
    problem, width = estimated.problem, len(observed.predictor.labels or [0])

    def collect(
        evaluate: Callable[[Batch, Callable[[], None]], np.ndarray], rows: Scenario = observed
    ) -> np.ndarray:
        """A row for each line of the table: by effect first, so that its lines lie together."""
        tables = []
        with Progress("Effects", None) as progress:
            for _, scenario in _scenarios(rows, where):
                found: dict[Any, Any] = {}
                for batch in batches(scenario, [effect.contrast(scenario) for effect in effects]):
                    found.update(
                        zip(batch.positions, evaluate(batch, progress.advance), strict=True)
                    )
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

    rows = [_labels(observed, effects, point) for point, _ in _scenarios(observed, where)]
    own_rows = where.data is None and problem.groups is None
    own_rows &= not where.at_means or not observed.held.isdisjoint(problem.generated)
    return Target(
        _index([row for same in zip(*rows, strict=True) for row in same]),
        at,
        lambda draws: collect(lambda batch, advance: batch.averages_at(draws, advance)),
        deviations=deviations if own_rows else None,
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
    ((_, scenario),) = _scenarios(observed, where)
    size = scenario.sample.size
    results = np.empty((2, len(effects), len(observed.predictor.labels or [0]), size))
    for batch in batches(scenario, [effect.contrast(scenario) for effect in effects]):
        for result, found in zip(
            results, by_row(estimated, batch, level is not None, gaps), strict=True
        ):
            result[batch.positions] = found
    results[:, withheld] = np.nan
    values, errors = results.reshape(2, -1, size)
    labels = _index(_labels(observed, effects, {}))
    if level is None:
        return aligned(scenario.sample, values, labels)
    return with_intervals(scenario, values, errors, labels, level, (-np.inf, np.inf))
