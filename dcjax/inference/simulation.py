"""Outcomes drawn from a model."""

from __future__ import annotations

import numpy as np

from dcjax.engine import run
from dcjax.engine.blocks import Blocks, Source
from dcjax.engine.objective import each_unit
from dcjax.engine.tracing import Bound
from dcjax.estimation.problem import UnitFunction
from dcjax.estimation.signature import KEY


def draw(
    sampler: UnitFunction, working: np.ndarray, blocks: Blocks, random: np.random.Generator
) -> np.ndarray:
    """Coded outcomes of shape (outcomes, rows). Each row has its own random key."""
    keys = random.integers(2**32, size=(2, blocks.units)).astype(float)
    return run.gathered(
        Bound(each_unit, sampler), (working,), blocks.adding({KEY: Source.of(keys)})
    )[0]
