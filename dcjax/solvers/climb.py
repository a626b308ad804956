"""Maximise an objective over the parameters that a basis leaves free."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dcjax.engine.objective import Derivatives, Objective, project
from dcjax.solvers import journal, quasi_newton
from dcjax.solvers.progress import Log
from dcjax.solvers.trust_region import Solution, maximise

_LEAST_THINNING = 8


def recalled(objective: Objective, method: Callable[..., Derivatives], *at: Any) -> Derivatives:
    """One of an objective's methods, by way of the checkpoint if there is one."""
    owner = objective if objective.remembers else None
    value, magnitude, *rest = journal.recalled([method.__name__, *at], lambda: method(*at), owner)
    return Derivatives(float(value), float(magnitude), *rest)


@dataclass(frozen=True)
class Subspace:
    """The objective at `origin + basis @ x`."""

    objective: Objective
    origin: np.ndarray
    basis: np.ndarray

    @property
    def zero(self) -> np.ndarray:
        return np.zeros(self.basis.shape[1])

    def working(self, x: np.ndarray) -> np.ndarray:
        return self.origin + self.basis @ x

    def moved(self, x: np.ndarray) -> Subspace:
        return Subspace(self.objective, self.working(x), self.basis)

    def value(self, x: np.ndarray) -> float:
        value = self.objective.value(self.working(x))
        return value if np.isfinite(value) else -np.inf

    def gradient(self, x: np.ndarray) -> Derivatives:
        at = recalled(self.objective, self.objective.gradient, self.working(x))
        return at._replace(gradient=project(at.gradient, self.basis))

    def derivatives(self, x: np.ndarray) -> Derivatives:
        return recalled(self.objective, self.objective.derivatives, self.working(x), self.basis)

    def outer_product(self, x: np.ndarray) -> Derivatives:
        return recalled(self.objective, self.objective.outer_product, self.working(x), self.basis)


@dataclass(frozen=True)
class Climb:
    space: Subspace
    solution: Solution

    @property
    def working(self) -> np.ndarray:
        return self.space.working(self.solution.x)

    @property
    def value(self) -> float:
        return self.solution.model.at.value


def newton(space: Subspace, log: Log, **settings: Any) -> Climb | None:
    """Exact Newton steps from the origin. None if the derivatives are not finite there."""
    at = space.derivatives(space.zero)
    if not at.finite:
        return None
    return Climb(space, maximise(space.derivatives, space.zero, at, log, **settings))


def approach(space: Subspace, method: str, log: Log) -> tuple[Subspace, np.ndarray | None]:
    """Come near the maximum by cheaper steps. Also gives an estimate of the Hessian, if any."""
    if method == "newton":
        return _from_subsample(space, log)
    evaluate = space.outer_product if method == "bhhh" else space.gradient
    at = evaluate(space.zero)
    if not at.finite:
        return space, None
    with log.reserving(0.2):  # for the Newton steps that confirm the maximum
        if method == "bhhh":
            x = maximise(evaluate, space.zero, at, log, method="BHHH", handover=1e-13).x
        else:
            x = quasi_newton.lbfgs(evaluate, space.zero, at, log)[0]
    return space.moved(x), None


def _from_subsample(space: Subspace, log: Log) -> tuple[Subspace, np.ndarray | None]:
    """On large data, fit a subsample and then take gradient steps guided by its Hessian.

    The costly Hessian of the whole sample is then usually needed only once.
    """
    ratio, pilot = space.objective.blocks // max(24, len(space.zero)), space.objective.pilot
    if (ratio < _LEAST_THINNING and pilot is None) or not len(space.zero):
        return space, None
    thinned = pilot or space.objective.thinned(2 ** int(np.log2(ratio)))
    rough = newton(Subspace(thinned, space.origin, space.basis), Log(40), handover=1e-6)
    # Without enough rows of some rare kind the subsample has no maximum of its own.
    if rough is None or not rough.solution.regular or not rough.solution.model.concave:
        return space, None
    model = rough.solution.model
    if pilot is not None:  # where reading the data costs most, Newton's fewer steps are faster
        return space.moved(rough.solution.x + model.newton_step()), None
    hessian = model.at.hessian * space.objective.total_weight / thinned.total_weight
    x = quasi_newton.refine(space.gradient, rough.solution.x + model.newton_step(), hessian, log)
    return (space, None) if x is None else (space.moved(x), hessian)
