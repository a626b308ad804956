"""Where effects and predictions are evaluated: the rows, their groups and chosen values."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dcjax.definition.snapshot import snapshot_fields
from dcjax.errors import (
    DataError,
    SpecificationError,
    quoted,
    require_choice,
    suggestion,
)
from dcjax.estimation.split import SplitProblem
from dcjax.inference import over_shares
from dcjax.inference.estimated import Estimated
from dcjax.inference.predictions import (
    predictor_for,
    require_probabilities,
)
from dcjax.inference.scenario import Scenario


@dataclass(frozen=True)
class Where:
    """Where an effect or a prediction is evaluated. See `Fit.partial_effects`."""

    prediction: str | None = None
    at: str | Mapping[str, Any] | None = None
    others: str = "observed"
    by: Hashable | Sequence[Hashable] | None = None
    hold: str | Collection[str] = ()
    data: Any = None
    like: Mapping[Hashable, Hashable] | None = None
    without: Any = None
    conditional: Any = None

    def __post_init__(self) -> None:
        snapshot_fields(self, "at", "by", "hold", "like", "without")

    @property
    def columns(self) -> list[Hashable]:
        by = self.by
        return [] if by is None else list(by) if isinstance(by, list | tuple) else [by]

    @property
    def at_means(self) -> bool:
        return self.at == "means" or self.others == "means"


def observed_scenario(estimated: Estimated, where: Where) -> Scenario:
    require_choice("others", where.others, ("observed", "means"))
    if not isinstance(where.at, Mapping | None):
        require_choice("at", where.at, ("average", "means"))
    predictor = predictor_for(estimated, where.prediction, where.conditional)
    problem, restricted = estimated.problem, functools.partial(_restricted, estimated, where)
    if isinstance(problem, SplitProblem) and where.data is None and not where.like:
        return over_shares.observed(problem, predictor, where.columns, restricted)
    return restricted(Scenario.of(problem.whole or problem, predictor, where.data, like=where.like))


def _restricted(estimated: Estimated, where: Where, scenario: Scenario) -> Scenario:
    if not scenario.sample.size:
        raise DataError("No rows are left once those with missing values are dropped.")
    if where.without is not None:
        if scenario.menus is None:
            raise SpecificationError("`without` removes alternatives from a model of choice sets.")
        scenario = scenario.within(np.flatnonzero(scenario.menus.others(where.without)))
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


def scenarios(observed: Scenario, where: Where) -> Iterator[tuple[dict[Hashable, Any], Scenario]]:
    """Each combination of a group and chosen values, with the labels that tell them apart."""
    chosen = dict(where.at) if isinstance(where.at, Mapping) else {}
    curves = {}  # for a list of one alternative's values, that alternative
    for name, value in chosen.items():
        observed.require_variable(name)
        if (
            isinstance(value, Mapping)
            and len(lists := [k for k in value if np.ndim(value[k])]) == 1
        ):
            curves[name] = label = lists[0]
            chosen[name] = [{**value, label: each} for each in value[label]]
    grids = {name: list(values) for name, values in chosen.items() if np.ndim(values)}
    if not all(grids.values()):
        raise SpecificationError("`at` has an empty list of values.")
    if clash := [name for name in where.columns if name in grids]:
        raise SpecificationError(f"{quoted(clash)} cannot be in both `by` and a list in `at`.")
    for group, scenario in _groups(observed, where.columns):
        scenario = replace(scenario, at_means=where.at_means)
        for values in itertools.product(*grids.values()):
            point: dict[Any, Any] = dict(zip(grids, values, strict=True))
            labels = {
                name: label_of(value[curves[name]] if name in curves else value, grids[name])
                for name, value in point.items()
            }
            yield {**group, **labels}, scenario.setting({**chosen, **point})


def label_of(value: Any, among: Sequence[Any] = ()) -> Any:
    """A value in `at`, or for a function its name."""
    if isinstance(value, Mapping):
        return ", ".join(f"{label_of(each)} for {label}" for label, each in value.items())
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
    if observed.menus is not None and observed.predictor.by_set:
        observed.menus.groups.shared(np.array(codes), f"What is in `by`, {quoted(by)},")
    order = np.lexsort(codes[::-1])
    starts = np.flatnonzero(np.diff(np.array(codes)[:, order]).any(axis=0)) + 1
    for rows in np.split(order, starts):
        group = {
            name: each[code[rows[0]]] for name, each, code in zip(by, labels, codes, strict=True)
        }
        yield group, observed.within(rows)
