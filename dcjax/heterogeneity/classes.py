"""What is particular to latent classes: many starts, their order, and classes that are not real."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dcjax.errors import BoundaryError, IdentificationWarning, Note, SeparationWarning, listing
from dcjax.estimation.optimum import Optimum
from dcjax.estimation.problem import Problem
from dcjax.heterogeneity import refinement
from dcjax.heterogeneity.integral import Integral
from dcjax.heterogeneity.variation import Classes
from dcjax.solvers.progress import Log, Progress

_LEGS = (30, 50, 120)  # steps between the looks for a spike, which would use them all
_SPIKE = (
    "a spike: a class narrows onto a few rows, where the likelihood has no limit. Use more "
    "`starts` or fewer classes, let them share their scale with `shared=`, or look for heaped "
    "values in the outcome."
)
_ENOUGH_GROUPS = 20_000  # to compare starts on


class Top(NamedTuple):
    """Where one start led."""

    value: float
    working: np.ndarray
    # Where the search should begin. If the maximum is not regular, the way there is what shows why.
    start: np.ndarray
    spike: bool


class Best(NamedTuple):
    top: Top
    starts: int
    reached: int
    spikes: int


def _weights(objective: Integral) -> np.ndarray:
    return np.ones(objective.units) if objective.weights is None else objective.weights


def shares(objective: Integral, working: np.ndarray) -> np.ndarray:
    posterior = objective.by_group(objective.sweep(working).posterior)
    return np.average(posterior, axis=1, weights=_weights(objective))


def _is_spike(problem: Problem, objective: Integral, working: np.ndarray) -> bool:
    """Whether a class has narrowed onto a few rows, where a density has no upper limit."""
    form: Any = problem.form
    if problem.discrete or all(kind.name == "count" for kind in form.model.outcomes):
        return False
    sweep, groups = objective.sweep(working), problem.groups
    sizes = np.ones(objective.units) if groups is None else groups.sizes[objective.panels.order]
    posterior = sweep.posterior[:, sweep.done]
    rows = posterior @ sizes[sweep.done]
    within: np.ndarray = sweep.within[:, sweep.done]
    totals: np.ndarray = np.where(posterior > 0, posterior * within, 0).sum(axis=1)
    heights = totals / np.maximum(rows, 1e-9)
    excess = np.where(rows > 0.5, heights - heights[rows.argmax()], 0)
    own = (np.ptp(form.classes.positions, axis=0) > 0).sum()
    spread = np.ptp(heights[rows > 0.5])
    return not spread < np.log(1e6) or bool(np.any((rows < 2 * own + 3) & (excess > np.log(8))))


def refuse_spike(problem: Problem, working: np.ndarray) -> None:
    if _is_spike(problem, refinement.coarse(problem.objective), working):
        raise BoundaryError(f"The search ended in {_SPIKE}")


def _top(problem: Problem, objective: Integral, start: np.ndarray) -> Top:
    objective, enough = objective.behaving(moves=True, remembers=True), _tolerance(objective) ** 2
    working, basis = start, problem.basis(problem.held)
    for steps in _LEGS:
        climb = refinement.climb(objective, working, basis, Log(steps), enough)
        if climb is None:
            return Top(-np.inf, start, start, False)
        working, spike = climb.working, _is_spike(problem, objective, climb.working)
        if spike or climb.solution.status != "exhausted":
            break
    assert climb is not None
    regular = climb.solution.model.least > 1e-5 and climb.solution.settled
    return Top(
        climb.value, working, working if regular or objective.rule.dimensions else start, spike
    )


def _tolerance(objective: Integral) -> float:
    """Within which two log-likelihoods count as the same maximum."""
    return 1.0 if objective.rule.dimensions else 1e-3


def best_of(
    problem: Problem, starts: Iterable[np.ndarray], count: int, progress: bool | None
) -> Best:
    whole = refinement.coarse(problem.objective)
    part, tops = whole.part_of(_ENOUGH_GROUPS), []
    with Progress("Starts", progress, count) as bar:
        for start in itertools.islice(starts, count):
            tops.append(_top(problem, part, start))
            bar.advance()
    kept = sorted((top for top in tops if not top.spike), key=lambda top: -top.value)
    if not kept:
        raise BoundaryError(f"Every start ended in {_SPIKE}")
    if len(kept) < count and all(spurious(part, top.working) for top in kept):
        raise BoundaryError(f"Every start ended with a class to spare, or in {_SPIKE}")
    same = _tolerance(whole) * whole.unit
    values, at, best = np.array([top.value for top in kept]), 0, kept[0]
    if part is not whole:  # a part of the sample may rank close maxima wrongly
        distinct = np.flatnonzero(~(np.diff(values, prepend=np.inf) > -same))[:3]
        again = {int(at): _top(problem, whole, kept[at].working) for at in distinct}
        at = max(again, key=lambda at: (not again[at].spike, again[at].value))
        best = again[at]
    reached = int(np.sum(np.abs(values - values[at]) < same))
    return Best(best, count, reached, count - len(kept))


def order_of(problem: Problem, objective: Integral, working: np.ndarray) -> np.ndarray:
    """The classes from the largest down, unless what is fixed gives them their names."""
    classes = objective.plan.classes
    positions, prior = np.array(classes.positions), len(working) - classes.priors
    own = positions[:, np.ptp(positions, axis=0) > 0]
    if problem.fixed[own].any() or problem.fixed[prior:].any():
        return np.arange(len(classes))
    return np.argsort(-shares(objective, working).round(9), kind="stable")


def permuted(classes: Classes, working: np.ndarray, order: np.ndarray) -> np.ndarray:
    positions, prior = np.array(classes.positions), slice(len(working) - classes.priors, None)
    moved = working.copy()
    moved[positions] = working[positions[order]]
    if classes.prior and classes.prior.constrained:
        moved[prior] = working[prior][order]
    else:  # against the new last class
        rows = np.pad(working[prior].reshape(len(order) - 1, -1), ((0, 1), (0, 0)))[order]
        moved[prior] = (rows[:-1] - rows[-1]).ravel()
    return moved


def entropy(objective: Integral, working: np.ndarray) -> float:
    """1 if every group's class is certain, and 0 if all classes are equally likely for each."""
    posterior = objective.by_group(objective.sweep(working).posterior)
    each = (posterior * np.log(np.where(posterior > 0, posterior, 1))).sum(axis=0)
    return 1 + float(np.average(each, weights=_weights(objective)) / np.log(len(posterior)))


def spurious(objective: Integral, working: np.ndarray) -> list[Note]:
    sweep, findings = objective.sweep(working), []
    empty = sweep.posterior.sum(axis=1) < 0.5
    findings += [f"`class{at + 1}` is empty" for at in np.flatnonzero(empty)]
    for first, second in itertools.combinations(np.flatnonzero(~empty), 2):
        if np.abs(sweep.within[first] - sweep.within[second]).max() < 1e-2:
            findings.append(f"`class{second + 1}` is a duplicate of `class{first + 1}`")
    text = f"{listing(findings)}, so the data support fewer classes. See fit.class_table()."
    return [Note(text, IdentificationWarning)] * bool(findings)


def with_spare_class(optimum: Optimum) -> Optimum:
    """The general diagnosis sees such a class as a flat or endless direction, which misleads."""
    general = (IdentificationWarning, SeparationWarning)
    notes = [note for note in optimum.notes if note.category not in general]
    notes.append(Note("What the spare class leaves undetermined is not shown."))
    reported = dict.fromkeys(optimum.reported, np.nan)
    return replace(optimum, diverges=False, reported=reported, notes=notes)
