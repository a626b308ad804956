"""Outcomes drawn from a model."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dcjax.definition.likelihood import Likelihood
from dcjax.errors import SpecificationError
from dcjax.estimation.signature import GROUP_KEY, KEY
from dcjax.inference.batches import plain_batch
from dcjax.inference.estimated import Estimated
from dcjax.inference.predictions import aligned, require_probabilities, unavailable
from dcjax.inference.scenario import Scenario


def draw(
    scenario: Scenario, working: np.ndarray, model: Likelihood, random: np.random.Generator
) -> np.ndarray:
    """Coded outcomes of shape (outcomes, rows). Each observation and group has its own key."""
    sample, extra = scenario.sample, dict(scenario.extra)
    owners = {KEY: model.group} | (
        {GROUP_KEY: model.wrapper.group or model.group} if model.wrapper else {}
    )
    for name, group in owners.items():
        keys = random.integers(2**32, size=(2, sample.size)).astype(float)
        extra[name] = keys if group is None else keys[:, sample.codes(group)[0]]
    return plain_batch(replace(scenario, extra=extra)).by_row(working)[0]


def simulate(estimated: Estimated, data: Any, seed: Any) -> pd.Series | pd.DataFrame:
    problem = estimated.problem
    model, sampler = problem.formulas().model, problem.formulas().sampler()
    if sampler is None and not model.maximises:
        raise SpecificationError(
            f"`{problem.title}` assumes no distribution to draw outcomes from."
        )
    if sampler is None:
        raise SpecificationError(
            f"`{problem.title}` does not say how to draw an outcome. Declare a sampler, with "
            "@model.sampler."
        )
    scenario = Scenario.of(problem.whole or problem, sampler, data, weighted=False)
    require_probabilities(estimated, scenario)
    values = np.empty((len(problem.outcomes), 0))
    if scenario.sample.size:
        values = draw(scenario, estimated.optimum.working, model, np.random.default_rng(seed))
    frame = aligned(scenario.sample, values, [outcome.name for outcome in problem.outcomes])
    if model.sets is not None and scenario.sample.size:
        ranked = problem.outcomes[0].levels is None
        frame = (
            frame.replace(0, np.nan) if ranked else frame.mask(unavailable(scenario)[:, None], 0)
        )
    for outcome in problem.outcomes:
        if outcome.levels is not None:
            codes = frame[outcome.name].fillna(-1).astype(int)
            drawn = pd.Categorical.from_codes(codes, outcome.levels, ordered=True)
            frame[outcome.name] = drawn if isinstance(outcome.levels[0], str) else np.asarray(drawn)
    return frame.iloc[:, 0] if len(problem.outcomes) == 1 else frame
