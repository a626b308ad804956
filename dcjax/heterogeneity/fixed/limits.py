"""Groups that have no finite effect, found by following the likelihood far out in its index."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dcjax.engine import run
from dcjax.engine.blocks import Blocks, Source
from dcjax.engine.objective import each_unit
from dcjax.engine.tracing import Bound
from dcjax.estimation.inputs import row_blocks
from dcjax.estimation.problem import Problem
from dcjax.estimation.signature import OUTCOME, index, offset_of, shift_of
from dcjax.heterogeneity.fixed.links import separated
from dcjax.heterogeneity.fixed.ways import Ways

# Out to where the likelihood of an outcome in any units has begun to fall.
_RUNGS = np.array([3.0, 8.0, 35.0, 1e3, 1e6, 1e12, 1e30])
_LEVEL = 1e-12


class Limits(NamedTuple):
    sides: np.ndarray  # by group: -1 or 1 if its effect is infinite, NaN if nothing depends on it
    rounds: np.ndarray  # in which each such group was found, from 1
    kept: np.ndarray  # rows that still bear on some parameter
    live: np.ndarray  # rows that depend on a finite effect
    pinned: np.ndarray | None  # the index of kept rows whose effect is infinite, and otherwise 0
    far: tuple[float, float]  # indices that are as good as minus and plus infinity
    apart: np.ndarray  # rows whose two effects are infinite only as a sum, and on which side


class _Tendencies(NamedTuple):
    """Each has a row for each side, down and up, and a column for each kind of row."""

    rising: np.ndarray  # whether the likelihood never falls on the way out
    rung: np.ndarray  # at which it has levelled off
    limit: np.ndarray  # its value there


def _ladder(loglik: Any, level: Any, name: str, working: Array, unit: Any) -> Array:
    rungs = np.concatenate([[0.0], -_RUNGS, _RUNGS])
    own = level(working, unit)[0]
    return jax.lax.map(
        lambda to: loglik(working, {**unit, shift_of(name): to - own}), jnp.array(rungs)
    )


def _outward(centre: np.ndarray, ladder: np.ndarray) -> _Tendencies:
    """From the values at an index of 0, and at each rung of each side."""
    best, falls = np.array([centre, centre]), np.zeros((2, len(centre)), dtype=bool)
    done, rung = falls.copy(), falls.astype(int)
    for at, value in enumerate(ladder.swapaxes(0, 1)):
        # A formula may give NaN or -inf once it has rounded to certainty.
        done |= np.abs(best) < _LEVEL
        undecided = ~done & ~np.isnan(value)
        falls |= undecided & (value < best - _LEVEL * (1 + np.abs(best)))
        rises = undecided & (value > best + _LEVEL)
        done |= undecided & ~rises & (best > centre + 1e-6)
        best, rung = np.where(rises, value, best), np.where(rises, at, rung)
    # A row that is certain already at 0 may still fall on one side.
    certain = np.abs(centre) < _LEVEL
    falls |= certain & (ladder < -1e-6).any(axis=1) & (ladder[::-1, :3] > -1e-6).all(axis=1)
    return _Tendencies(~falls, rung, best)


def _kinds_of_row(plain: Problem, name: str) -> tuple[np.ndarray, Blocks]:
    """Each row's kind, and one row of each kind. Given a single index, only the outcome matters."""
    blocks, y = plain.objective.parts[0].blocks, plain.outcomes[0].values
    alone = plain.formulas().inputs.keys() <= {name, offset_of(name)} and len(plain.outcomes) == 1
    few = alone and y.min() >= 0 and y.max() < 2**16
    if not few or ((kinds := y.astype(np.intp)) != y).any():
        return np.arange(plain.sample.size), blocks
    inputs = {key: Source.of(np.zeros((*each.shape, 1))) for key, each in plain.inputs.items()}
    values = np.arange(y.max() + 1)
    return kinds, row_blocks(inputs | {OUTCOME: Source.of(values[None])}, len(values), None, 1)


def _tendencies(plain: Problem, name: str, blocks: Blocks) -> _Tendencies:
    form, points = plain.formulas(), plain.starts[:1]
    if len(form.model.indices) > 1:
        # A row counts only if it tends the same way whatever the other indices are.
        others = np.array([s.argument != name for s in plain.layout.slots for _ in s.names])
        basis = plain.basis(plain.held | ~others)
        move = np.dot(basis, np.random.default_rng(0).uniform(0.5, 1, basis.shape[1]))
        points = [points[0] + move, points[0] - move]
    ladder = Bound(_ladder, form.loglik(), Bound(index, form.signature, name), name)

    def at(working: np.ndarray) -> list[np.ndarray]:
        pieces = [
            _outward(values[0], values[1:].reshape(2, len(_RUNGS), -1))
            for _, (values,) in run.mapped(Bound(each_unit, ladder), (working,), blocks)
        ]
        return [np.hstack(each) for each in zip(*pieces, strict=True)]

    with np.errstate(all="ignore"):
        rising, rung, limit = map(np.array, zip(*map(at, points), strict=True))
    return _Tendencies(rising.min(axis=0), rung.max(axis=0), np.abs(limit).max(axis=0))


def _extreme_groups(ways: Ways, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `sides` and `rounds` of the groups, and each row's side: 0 if it stays.

    Leaving out one way's groups can leave another's without variation, so it is repeated.
    """
    sides, rounds = np.zeros(ways.size), np.zeros(ways.size, dtype=int)
    fate = np.zeros(stops.shape[1], dtype=np.int8)
    counts = np.array([ways.counts if each.all() else ways.sums(each) for each in stops], float)
    for turn, way in enumerate(itertools.cycle(range(len(ways))), 1):
        loose = (counts == 0).any(axis=0) & (rounds == 0)
        if not loose.any():
            break
        span, codes = ways.spans[way], ways.codes[way]
        (down, up), new = counts[:, span] == 0, loose[span]
        sides[span][new] = np.where(down & up, np.nan, np.where(up, 1, -1))[new]
        rounds[span][new] = turn
        rows = np.flatnonzero(new.take(codes) & (fate == 0))
        fate[rows] = np.where(up[codes[rows]], 1, -1)
        counts -= ways.keeping(rows).sums(stops[:, rows]).T
    return sides, rounds, fate


def find_limits(plain: Problem, name: str, ways: Ways) -> Limits:
    kinds, blocks = _kinds_of_row(plain, name)
    found = _tendencies(plain, name, blocks)
    # For each side, the rows that keep their groups from going there.
    stops = (~found.rising).take(kinds, axis=1)
    sides, rounds, fate = _extreme_groups(ways, stops)
    apart = np.zeros(0, dtype=int)
    if len(ways) == 2 and found.rising.any():
        apart = separated(ways, stops & (fate == 0), rounds == 0)
    if len(apart):
        fate[apart] = np.where(stops[0, apart], 1, -1)
        emptied = (ways.sums(fate == 0) == 0) & (rounds == 0)
        sides[emptied], rounds[emptied] = np.nan, rounds.max() + 1

    rows = np.flatnonzero(fate)
    side, kind = (fate[rows] > 0).astype(int), kinds[rows]
    down, up = (_RUNGS[found.rung[at, kind[side == at]].max(initial=1)] for at in (0, 1))
    matters = rows[found.limit[side, kind] > 1e-9]
    kept, pinned = fate == 0, None
    live = kept & (stops[0] | stops[1])
    if len(matters):
        pinned = np.zeros(len(fate))
        kept[matters], pinned[matters] = True, np.where(fate[matters] > 0, up, -down)
    return Limits(sides, rounds, kept, live, pinned, (-down, up), np.array([apart, fate[apart]]))
