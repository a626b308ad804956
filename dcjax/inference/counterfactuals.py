"""Predicted shares and totals under changed data, beside those under the data as they are."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dcjax.engine.tracing import Bound
from dcjax.errors import SpecificationError
from dcjax.inference import effects
from dcjax.inference.estimated import Estimated
from dcjax.inference.points import Where
from dcjax.inference.quantities import Target
from dcjax.inference.scenario import Scenario


def margins(estimated: Estimated, observed: Scenario, where: Where, total: bool) -> Target:
    predictor = observed.predictor
    target = effects.averaged(
        estimated, observed, where, effects.average_prediction(observed), total
    )
    if total:
        return replace(target, lower=0.0 if predictor.lower >= 0 else -np.inf)
    return replace(target, lower=predictor.lower, upper=predictor.upper)


def sides(before: Where, changes: Any, like: Any, without: Any) -> tuple[Where, Where]:
    if changes is None and without is None:
        raise SpecificationError("Say what changes: a dict, a changed frame, or `without=`.")
    after = replace(before, like=like, without=without)
    if changes is None or isinstance(changes, Mapping):
        return before, replace(after, at=changes)
    return before, replace(after, data=changes)


def _on_same_alternatives(rows: list[Scenario]) -> list[Scenario]:
    """An alternative that one side lacks has a share of 0 there."""
    if rows[0].labels is None or not rows[0].predictor.by_set:
        return rows
    labels = tuple(dict.fromkeys(label for each in rows for label in each.labels or ()))
    return [replace(each, menus=each.menus and replace(each.menus, listed=labels)) for each in rows]


def compared(
    estimated: Estimated, before: Where, after: Where, rows: list[Scenario], total: bool
) -> Target:
    """Lines for the baseline, the scenario and the change. `rows` are those of the first two."""
    rows = _on_same_alternatives(rows)
    base, changed = (
        margins(estimated, rows[0], before, total),
        margins(estimated, rows[1], after, total),
    )
    old, new = (each.index.to_frame(index=False).iloc[:, 1:] for each in (base, changed))
    keys = {tuple(row): at for at, row in enumerate(old.to_numpy().tolist())}
    try:
        partners = [keys[tuple(row)] for row in new[old.columns].to_numpy().tolist()]
    except KeyError as error:
        raise SpecificationError(
            f"The scenario has a group that the baseline lacks: {error}."
        ) from None

    def lines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.concatenate([first[partners], second, second - first[partners]])

    def at(working: np.ndarray) -> Any:
        return tuple(map(lines, base.at(working), changed.at(working)))

    def deviations(working: np.ndarray, own: bool) -> np.ndarray:
        assert base.deviations and changed.deviations
        return lines(base.deviations(working, own), changed.deviations(working, own))

    terms = np.repeat(["baseline", "scenario", "change"], len(new))
    labels = pd.concat([new] * 3, ignore_index=True).assign(term=terms)[["term", *new.columns]]
    levels = terms != "change"
    return Target(
        pd.MultiIndex.from_frame(labels) if len(new.columns) else pd.Index(terms),
        at,
        lambda draws: lines(base.at_many(draws), changed.at_many(draws)),
        np.where(levels, base.lower, -np.inf),
        np.where(levels, base.upper, np.inf),
        deviations if base.deviations and changed.deviations else None,
        base.has_errors,
    )


def _over(values: Any, owners: Any) -> Any:
    return values[: len(owners)] / values[len(owners) :][owners]


def relative_to_average(
    estimated: Estimated, observed: Scenario, where: Where, wanted: Sequence[effects.Effect]
) -> Target:
    """Average effects, each over the average of its prediction."""
    parts = (
        effects.averaged(estimated, observed, where, wanted),
        margins(estimated, observed, where, False),
    )
    owners = np.arange(len(parts[0].index)) % len(parts[1].index)
    return parts[0].joined(parts[1]).then(Target.of(parts[0].index, Bound(_over), owners))
