"""Maximise a problem's likelihood, and make sure of what was found.

A fit that ends at a regular maximum is returned at once. Any other ending is examined, and becomes
a warning with the right limits, a fresh start from a better point, or an error.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dcjax.diagnosis import boundaries, directions, rank, separation
from dcjax.engine.objective import Derivatives
from dcjax.errors import (
    IdentificationWarning,
    LimitError,
    Note,
    SpecificationError,
    quoted,
    require_choice,
)
from dcjax.estimation import failures
from dcjax.estimation.optimum import Optimum
from dcjax.estimation.problem import Problem
from dcjax.limits import MOST_PARAMETERS
from dcjax.solvers import journal, quasi_newton
from dcjax.solvers.climb import Climb, Subspace, approach, newton, recalled
from dcjax.solvers.minibatch import Minibatch, descend, minibatch
from dcjax.solvers.progress import Log, Progress
from dcjax.solvers.trust_region import Quadratic

_ITERATIONS = {"newton": 500, "bhhh": 2_000, "lbfgs": 20_000}
_RESTARTS = 12


@dataclass(frozen=True)
class Solver:
    method: Any = None  # a name, a Minibatch or an optax optimiser
    max_iterations: int | None = None
    verbose: bool = False
    progress: bool | None = None
    checkpoint: str | os.PathLike | None = None

    @property
    def quiet(self) -> Solver:
        """For a fit that only supplies starts."""
        return Solver(progress=self.progress)


def estimate(problem: Problem, solver: Solver) -> Optimum:
    if solver.checkpoint is not None:
        with journal.keeping(_journal(problem, Path(solver.checkpoint).expanduser().resolve())):
            return estimate(problem, replace(solver, checkpoint=None))
    if not isinstance(solver.method, str | None):
        return _by_minibatches(problem, solver)
    if problem.solve is not None:
        return problem.solve(problem, solver)
    if problem.explore is not None:
        problem.starts, problem.explore = problem.explore(problem, solver), None
    if problem.search is not None:
        return problem.search(problem, solver)
    with logged(problem, solver) as (log, method):
        return _maximum(problem, log, method)


def _journal(problem: Problem, path: Path) -> journal.Journal:
    """The likelihood and its gradient near the start tell whether a checkpoint is this fit's."""
    if not problem.maximises:
        raise SpecificationError(f"`{problem.title}` is not a likelihood, so it has no checkpoint.")
    if not path.parent.is_dir() or path.is_dir():
        raise SpecificationError(f"`checkpoint` must name a file in an existing folder: {path}.")
    start = problem.starts[0]
    # At the start itself many coefficients are 0, and their columns would not count.
    shocks = np.random.default_rng(0).uniform(0, 0.01, len(start)) * ~problem.held
    if len(start) <= MOST_PARAMETERS:
        basis = problem.basis(problem.held)
        shocks = basis @ shocks[problem.layout.free(problem.held)]
    with np.errstate(all="ignore"):
        for point in (start + shocks, start):
            if (at := problem.objective.gradient(point)).finite:
                break
    size = np.linalg.norm(at.gradient) or 1.0
    probe = np.concatenate([[np.log(at.magnitude or 1.0)], at.gradient / size, [1.0]])
    name = repr((problem.title, problem.layout.names, problem.nobs, problem.seed))
    return journal.Journal(path, name, probe, problem.together)


def _by_minibatches(problem: Problem, solver: Solver) -> Optimum:
    method = solver.method if isinstance(solver.method, Minibatch) else minibatch(solver.method)
    if not problem.maximises or problem.search or not problem.objective.by_unit:
        raise SpecificationError(
            f"Minibatches need a likelihood that is a plain sum over rows or groups, in one "
            f'process. For `{problem.title}` here, use method="lbfgs" or leave `method` out.'
        )
    solver = replace(solver, method="lbfgs")
    if problem.explore is not None:
        problem.starts, problem.explore = problem.explore(problem, solver), None
    basis = problem.basis(problem.held) if problem.roots else problem.layout.free(problem.held)
    with logged(problem, solver) as (log, _):
        start = next((s for s in problem.starts if problem.objective.gradient(s).finite), None)
        if start is None:
            raise failures.not_finite(problem, problem.starts[0], "at the starting values")
        log.most += method.epochs
        start = descend(problem.objective, start, basis, method, problem.seed or 0, log)
        return _maximum(problem.starting_at(start), log, "lbfgs")


def _maximum(problem: Problem, log: Log, method: str) -> Optimum:
    if len(problem.fixed) > MOST_PARAMETERS:
        return _without_hessian(problem, log)
    return _Search(problem, log).run(method)


@contextlib.contextmanager
def logged(problem: Problem, solver: Solver) -> Iterator[tuple[Log, str]]:
    """The log of a search, and its method."""
    many = len(problem.fixed) > MOST_PARAMETERS
    method = solver.method or ("lbfgs" if many else "newton")
    require_choice("method", method, tuple(_ITERATIONS))
    if many and method != "lbfgs":
        raise LimitError(
            f"A Hessian of {len(problem.fixed):,} parameters is past the limit of "
            f'{MOST_PARAMETERS:,}. Use method="lbfgs", which gives estimates without errors.'
        )
    most = _ITERATIONS[method] if solver.max_iterations is None else solver.max_iterations
    # Trial steps may overflow. The solver sees that in their results, and backs away.
    with Progress("Fitting", solver.progress) as progress, np.errstate(all="ignore"):
        yield Log(most, solver.verbose, progress), method


def confirm(problem: Problem, log: Log, climb: Climb | None = None) -> Optimum:
    """The search from a start that needs no cheaper approach, or from a climb that is finished."""
    return _Search(problem, log).run(None, climb)


def _without_hessian(problem: Problem, log: Log) -> Optimum:
    free = problem.layout.free(problem.held)

    def gradient(working: np.ndarray) -> Derivatives:
        at = recalled(problem.objective, problem.objective.gradient, working)
        return at._replace(gradient=np.where(free, at.gradient, 0))

    start = problem.starts[0]
    at = gradient(start)
    if not at.finite:
        raise failures.not_finite(problem, start, "at the starting values")
    working, at, converged = quasi_newton.lbfgs(gradient, start, at, log)
    if not converged:
        raise failures.not_converged(problem, working, at.value, log)
    note = Note(
        f"With more than {MOST_PARAMETERS:,} parameters no Hessian is formed, so there are no "
        "standard errors and identification is not checked."
    )
    return Optimum(
        working,
        at.value,
        log.iterations[-1].decrement,
        log.iterations,
        None,
        np.zeros(len(working), dtype=bool),
        notes=[note],
    )


class _Search:
    def __init__(self, problem: Problem, log: Log) -> None:
        self.problem, self.log = problem, log
        self.random = np.random.default_rng(problem.seed or 0)
        self.start = problem.starts[0]  # until one is found at which the likelihood is finite
        self.sides = np.zeros(len(problem.fixed))  # of the parameters held at an edge
        self.least_weight = problem.objective.least_weight
        # Log probabilities this near 0 mean that every outcome is predicted with certainty.
        self.negligible = 1e-6 * self.least_weight if problem.discrete else 0.0

    @property
    def held(self) -> np.ndarray:
        return self.problem.held | (self.sides != 0)

    def run(self, method: str | None, climb: Climb | None = None) -> Optimum:
        climb = climb or self._first(method)
        rebased = shaken = False
        for _ in range(_RESTARTS):
            solution = climb.solution
            if solution.regular and not boundaries.in_doubt(climb, self.problem.layout):
                return self._optimum(climb)
            if self._perfect(climb):
                raise failures.complete_separation(self.problem, climb, self.least_weight)
            edges = boundaries.find_edges(
                climb, self.problem.layout, self.held, self.start, self.problem.basis
            )
            if edges.restart is not None:
                self.sides += edges.sides
                if edges.kinked is not None:
                    return self._optimum(edges.kinked, kinked=True)
                climb = self._climb(edges.restart)
                continue
            if solution.regular:
                return self._optimum(climb)
            if solution.status == "converged":
                parts = directions.split(climb)
                if not parts.weak.size:
                    return self._optimum(climb)
                step, better = directions.runaway(climb, parts)
                if step is not None:
                    return self._separated(climb, parts, step)
                if better is not None:
                    climb = self._climb(climb.space.working(better), climb.space.basis)
                    continue
            if solution.model.singular and not rebased and not self.log.exhausted:
                rebased = True
                climb = self._climb(climb.working, self._conditioned(climb), stop_if_singular=False)
                continue
            if solution.status != "converged":
                raise failures.stopped(self.problem, climb, self.log)
            higher = None if shaken else self._shake(climb, parts)
            if higher is None:
                return unidentified(self.problem, self._optimum(climb, parts))
            climb, shaken = higher, True
        raise failures.not_converged(self.problem, climb.working, climb.value, self.log)

    def _first(self, method: str | None) -> Climb:
        basis = self.problem.basis(self.held)
        for start in self.problem.starts:
            space = Subspace(self.problem.objective, start, basis)
            space, hessian = approach(space, method, self.log) if method else (space, None)
            climb = newton(
                space,
                self.log,
                negligible=self.negligible,
                stop_if_singular=True,
                earlier_hessian=hessian,
                accuracy=self.problem.objective.accuracy,
            )
            if climb is not None:
                self.start = start
                return climb
        raise failures.not_finite(self.problem, self.problem.starts[0], "at the starting values")

    def _climb(
        self, working: np.ndarray, basis: np.ndarray | None = None, stop_if_singular: bool = True
    ) -> Climb:
        basis = self.problem.basis(self.held) if basis is None else basis
        space = Subspace(self.problem.objective, working, basis)
        climb = newton(
            space, self.log, negligible=self.negligible, stop_if_singular=stop_if_singular
        )
        if climb is None:
            error = failures.on_boundary(self.problem, working, self.log.iterations[-1].loglik)
            raise error or failures.not_finite(self.problem, working, "on the way to the maximum")
        return climb

    def _perfect(self, climb: Climb) -> bool:
        vanished = climb.solution.model.at.magnitude < 1e-12 * self.least_weight
        certain = vanished and not climb.solution.settled and not self.problem.outcomes
        return climb.solution.status == "vanished" or certain

    def _conditioned(self, climb: Climb) -> np.ndarray:
        """A basis in which the scores are orthonormal, apart from any that are dependent."""
        basis = climb.space.basis
        root = self.problem.objective.merged(
            lambda each: rank.triangular_root(s for _, _, s in each.scores(climb.working, basis)),
            lambda first, second: rank.triangular_root([first.T, second.T]),
        )
        found = rank.independent(root, noise=1e-12)
        change = np.eye(basis.shape[1])
        change[:, [at for at in range(len(change)) if at not in found.relations]] = found.basis
        return basis @ change

    def _shake(self, climb: Climb, parts: directions.Split) -> Climb | None:
        """A higher point, if the flat spot is a saddle that second derivatives cannot see."""
        size = np.sqrt(climb.solution.model.at.magnitude) / 10
        step = parts.weak @ self.random.normal(0, size, parts.weak.shape[1:]) / parts.scale
        for sign in (1, -1):
            space = climb.space.moved(climb.solution.x + sign * step)
            other = newton(space, Log(100), negligible=self.negligible)
            if other is not None and other.value > climb.value + directions.noticeable(climb):
                return other
        return None

    def _optimum(
        self, climb: Climb, parts: directions.Split | None = None, kinked: bool = False
    ) -> Optimum:
        model, basis, weak = climb.solution.model, climb.space.basis, None
        if parts is not None:
            firm = parts.firm / parts.scale[:, None]
            at = model.at._replace(
                gradient=model.at.gradient @ firm, hessian=firm.T @ model.at.hessian @ firm
            )
            weak = (basis / parts.scale) @ parts.weak, basis @ firm
            model, basis = Quadratic(at), weak[1]
        reported, valid, notes = boundaries.describe_edges(self.problem.layout, self.sides, kinked)
        root = (basis / model.scale) @ model.axes / np.sqrt(model.curvatures)
        return Optimum(
            climb.working + basis @ model.newton_step(),  # the last step needs no new pass
            climb.value + model.decrement / 2,
            model.decrement,
            self.log.iterations,
            root if valid else None,
            self.sides != 0,
            weak,
            reported=reported,
            notes=notes,
        )

    def _separated(self, climb: Climb, parts: directions.Split, step: np.ndarray) -> Optimum:
        optimum = self._optimum(climb, parts)
        involved, gradients = _involved(self.problem, optimum)
        values = separation.limits(climb, parts, step, gradients)
        names = [self.problem.layout.names[at] for at in involved]
        coupled = bool(self.problem.absorbed)
        separated = functools.partial(separation.separated_units, climb, step, coupled)
        perfect = self.problem.objective.merged(lambda each: separated(each)[1], min)
        affected = self.problem.where(lambda problem: separated(problem.objective)[0])
        note = separation.quasi_note if perfect else separation.vanishing_note
        if not perfect and any(len(y.levels or ()) > 2 for y in self.problem.outcomes):
            note = separation.empty_cell_note
        return replace(
            optimum,
            diverges=True,
            reported={**optimum.reported, **dict(zip(involved, values, strict=True))},
            notes=[*optimum.notes, note(names, values, affected)],
        )


def _involved(problem: Problem, optimum: Optimum) -> tuple[np.ndarray, np.ndarray]:
    """The parameters that the data do not determine, and their gradients."""
    gradients = problem.jacobian(optimum.working)
    involved = np.flatnonzero(optimum.undetermined(gradients) & ~problem.held & ~optimum.on_edge)
    return involved, gradients[involved]


def unidentified(problem: Problem, optimum: Optimum) -> Optimum:
    """Withhold the parameters that make up the optimum's weak directions, and say so."""
    assert optimum.weak is not None
    involved = _involved(problem, optimum)[0]
    names = quoted(problem.layout.names[at] for at in involved)
    if len(involved) == 1:
        finding = f"{names} is not identified: the likelihood is flat in it. Remove it"
    else:
        finding = (
            f"{names} are not identified: the likelihood is flat along a combination of them, "
            f"so they cannot be told apart. Remove {optimum.weak[0].shape[1]} of them"
        )
    note = Note(
        f"{finding} from the model, or use `fixed=`. Until then no estimate or error is shown for "
        "what is not identified; the rest are valid.",
        IdentificationWarning,
    )
    reported = {**optimum.reported, **dict.fromkeys(involved, np.nan)}
    return replace(optimum, reported=reported, notes=[*optimum.notes, note])
