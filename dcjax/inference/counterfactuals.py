"""Predicted shares and totals under changed data, beside those under the data as they are."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dcjax.errors import SpecificationError
from dcjax.inference import effects
from dcjax.inference.effects import Where
from dcjax.inference.estimated import Estimated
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


def compared(
    estimated: Estimated, before: Where, after: Where, total: bool
) -> tuple[Target, Scenario]:
    """Lines for the baseline, the scenario and the change, and the rows of the scenario."""
    rows = [effects.observed_scenario(estimated, where) for where in (before, after)]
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
    target = Target(
        pd.MultiIndex.from_frame(labels) if len(new.columns) else pd.Index(terms),
        at,
        lambda draws: lines(base.at_many(draws), changed.at_many(draws)),
        np.where(levels, base.lower, -np.inf),
        np.where(levels, base.upper, np.inf),
        deviations if base.deviations and changed.deviations else None,
        base.has_errors,
    )
    return target, rows[1]
