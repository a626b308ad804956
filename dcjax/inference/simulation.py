"""Outcomes drawn from a model."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from dcjax.engine import run
from dcjax.engine.blocks import Blocks, Source
from dcjax.engine.objective import each_unit
from dcjax.engine.tracing import Bound
from dcjax.errors import SpecificationError
from dcjax.estimation.problem import UnitFunction
from dcjax.estimation.signature import KEY
from dcjax.inference.estimated import Estimated
from dcjax.inference.predictions import aligned, require_probabilities
from dcjax.inference.scenario import Scenario


def draw(
    sampler: UnitFunction,
    working: np.ndarray,
    blocks: Blocks,
    random: np.random.Generator,
    groups: Any = slice(None),
) -> np.ndarray:
    """Coded outcomes of shape (outcomes, rows). Each row, or group, has its own random key."""
    keys = random.integers(2**32, size=(2, blocks.units)).astype(float)[:, groups]
    return run.gathered(
        Bound(each_unit, sampler), (working,), blocks.adding({KEY: Source.of(keys)})
    )[0]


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
    scenario = Scenario.of(problem, sampler, data, weighted=False)
    require_probabilities(estimated, scenario)
    values = np.empty((len(problem.outcomes), 0))
    if scenario.sample.size:
        random = np.random.default_rng(seed)
        groups = slice(None) if model.group is None else scenario.sample.codes(model.group)[0]
        values = draw(sampler.function, estimated.optimum.working, scenario.blocks, random, groups)
    frame = aligned(scenario.sample, values, [outcome.name for outcome in problem.outcomes])
    for outcome in problem.outcomes:
        if outcome.levels is not None:
            codes = frame[outcome.name].fillna(-1).astype(int)
            drawn = pd.Categorical.from_codes(codes, outcome.levels, ordered=True)
            frame[outcome.name] = drawn if isinstance(outcome.levels[0], str) else np.asarray(drawn)
    return frame.iloc[:, 0] if len(problem.outcomes) == 1 else frame
