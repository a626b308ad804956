"""What it means to change each variable: a derivative, or a difference from a base level."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dcjax.data.factors import Factor
from dcjax.data.fingerprint import Variable, is_indicator
from dcjax.errors import SpecificationError
from dcjax.estimation.problem import Problem
from dcjax.inference.scenario import Scenario

Move = Callable[[Scenario], Scenario]


@dataclass(frozen=True)
class Change:
    """A derivative in a variable or, with `moves`, the difference after less before."""

    name: str
    variables: tuple[str, ...]
    # The variable's value in a scenario, or the share of the level, for elasticities.
    amount: Callable[[Scenario], np.ndarray] | None
    moves: tuple[Move, Move] | None = None  # before, after


def changes_of(
    scenario: Scenario,
    problem: Problem,
    wanted: Any,
    discrete: bool | Collection[str],
) -> list[Change]:
    """The changes for the variables asked for, by default all but offsets, outcomes and `held`."""
    fitted, structural = (
        problem.variables,
        {*problem.derived.constants, problem.derived.alternative},
    )
    if wanted is None:
        designs = [d for name, d in scenario.predictor.designs.items() if not name.startswith("(")]
        moving = [
            f for design in designs for f in design.factors.values() if f.name not in scenario.held
        ]
        fixed = scenario.held | structural
        wanted = [v for factor in moving for v in factor.variables if v not in fixed]
    if not isinstance(wanted, Mapping):
        wanted = dict.fromkeys([wanted] if isinstance(wanted, str) else wanted)
    if not isinstance(discrete, bool):
        discrete = [discrete] if isinstance(discrete, str) else discrete
        for name in discrete:
            scenario.require_variable(name)
    changes = {}
    for name, values in wanted.items():
        scenario.require_variable(name)
        if values is None:
            found = _natural_changes(scenario, fitted[name], name, discrete)
        elif isinstance(values, tuple | list) and len(values) == 2:
            found = [
                replace(_between(f"{name}[{values[0]} -> {values[1]}]", name, *values), amount=None)
            ]
        else:
            raise SpecificationError(f"Give the change in `{name}` as a pair, (before, after).")
        changes.update({change.name: change for change in found})
    if not changes:
        raise SpecificationError(f"The {scenario.predictor.name} depends on no variable.")
    return list(changes.values())


def _natural_changes(
    scenario: Scenario, fitted: Variable, name: str, discrete: bool | Collection[str]
) -> list[Change]:
    factors = [
        f for f in scenario.factors.values() if name in f.variables and f.name not in scenario.held
    ]
    if not factors:
        raise SpecificationError(f"`{name}` enters only through terms that are held fixed.")
    coding = next((f.coding for f in factors if f.column == name and f.coding), None)
    if coding is not None:
        return _by_level(name, coding.levels, coding.base)
    plain = all(factor.expression is None for factor in factors)
    if fitted.kind == "truth" and plain:
        return [_between(name, name, 0, 1)]
    if fitted.levels:
        return _by_level(name, list(fitted.levels), 0)
    if fitted.kind == "date":  # which acts through the terms made from it
        return [change for factor in factors for change in _steps(scenario, factor, name)]
    asked = not isinstance(discrete, bool) and name in discrete
    forced = discrete is True or name in scenario.predictor.whole_numbers
    if asked or (forced and fitted.kind == "indicator"):
        return [_between(name, name, 0, 1)]
    # A step such as I(age > 40) has no slope, and its jump is reported under its own name.
    steps = [factor for factor in factors if scenario.derivative(factor, (name,)) is None]
    jumps = [change for factor in steps for change in _steps(scenario, factor, name)]
    slope = Change(name, (name,), lambda scenario: scenario.numbers(name))
    return [slope, *jumps] if len(steps) < len(factors) else jumps


def _between(label: str, name: str, before: Any, after: Any) -> Change:
    moves = (lambda s: s.setting({name: before}), lambda s: s.setting({name: after}))
    if label == name:
        return Change(label, (name,), lambda scenario: scenario.numbers(name), moves)
    return Change(label, (name,), lambda scenario: scenario.share(name, after), moves)


def _by_level(name: str, levels: list[Any], base: int) -> list[Change]:
    others = [level for at, level in enumerate(levels) if at != base]
    return [_between(f"{name}[T.{level}]", name, levels[base], level) for level in others]


def _steps(scenario: Scenario, factor: Factor, name: str) -> list[Change]:
    def jump(label: str, before: np.ndarray, after: np.ndarray) -> Change:
        def amount(scenario: Scenario) -> np.ndarray:
            values = scenario.value(factor)
            return (
                values[int(after.item()) * bool(factor.coding)]
                if values.ndim == 2
                else (values == after) * 1.0
            )

        moves = (lambda s: s.forcing(factor.name, before), lambda s: s.forcing(factor.name, after))
        return Change(label, factor.variables, amount, moves)

    if factor.coding is not None:
        base, levels = factor.coding.base, enumerate(factor.coding.levels)
        return [
            jump(f"{factor.name}[T.{level}]", np.array([base]), np.array([at]))
            for at, level in levels
            if at != base
        ]
    if factor.fields is None and is_indicator(scenario.observed[factor.name][0]):
        return [jump(factor.name, np.zeros((1, 1)), np.ones((1, 1)))]
    raise SpecificationError(
        f"`{name}` has no slope in `{factor.name}`, which moves in steps. Ask for a change, as in "
        f"{{{name!r}: (before, after)}}, or hold the term with `hold=`."
    )
