"""Where the search for parameters and effects begins."""

from __future__ import annotations

import contextlib
from dataclasses import replace

import numpy as np

from dcjax.errors import DcjaxError
from dcjax.estimation.inputs import gather
from dcjax.estimation.problem import Problem
from dcjax.estimation.search import Solver, estimate
from dcjax.estimation.signature import offset_of
from dcjax.heterogeneity.fixed.ways import Ways


def pooled_start(plain: Problem) -> np.ndarray:
    """Natural values. With several indices, the effects are best found from the pooled fit."""
    if len(plain.formulas().model.indices) > 1:
        with contextlib.suppress(DcjaxError):
            found = estimate(replace(plain, explore=None), Solver())
            if found.weak is None and not found.on_edge.any():
                return plain.natural(found.working)
    finite = (s for s in plain.starts if len(plain.starts) == 1 or _is_finite(plain, s))
    return plain.natural(next(finite, plain.starts[0]))


def _is_finite(plain: Problem, working: np.ndarray) -> bool:
    (part,) = plain.objective.parts
    first = plain.objective.on([part._replace(blocks=part.blocks.first())], None)
    first.units = first.parts[0].blocks.units
    return bool(np.isfinite(first.value(working)))


def offsetting(used: Problem, name: str, ways: Ways, change: np.ndarray) -> np.ndarray:
    """Effects that undo as much as they can of this change in an index's coefficients.

    They also undo the variation in its offset. Otherwise a group could start far out in a tail.
    """
    varies = np.array([bool(each) for each in used.formulas().designs[name].variables], dtype=bool)
    offset, effects = used.inputs.get(offset_of(name)), np.zeros(ways.size)
    effects[ways.spans[0]] = -change[~varies].sum()
    if offset is None and not change[varies].any():
        return effects
    moved = np.einsum("p,pn->n", change * varies, used.matrix(name))
    if offset is not None:
        (values,) = gather(offset, np.arange(len(moved)))
        moved += values - values.mean()
    return effects - ways.project(np.ones(len(moved)), ways.sums(moved[None]), 1e-4)[:, 0]
