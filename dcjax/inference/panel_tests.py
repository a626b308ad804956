"""Mundlak's test, that the regressors are unrelated to the groups' effects."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import pandas as pd

from dcjax.definition.wrapper import Wrapper
from dcjax.errors import SpecificationError
from dcjax.estimation.problem import Problem
from dcjax.estimation.search import Solver, estimate
from dcjax.inference.cov_kinds import Cluster
from dcjax.inference.covariance import covariance
from dcjax.inference.estimated import Estimated
from dcjax.inference.sandwich import quadratic_form
from dcjax.inference.test_result import Test

_MEAN = "group_mean("


class _Pooled(Wrapper):
    """It only carries the request for group means."""

    def wrap(self, plain: Problem, recipe: Any) -> Problem:
        if not recipe.options.fixed:
            return plain
        return recipe.bound(recipe.equations(plain.sample.table, plain.derived))


def _with_means(problem: Problem, group: Any) -> Problem:
    model = copy.copy(problem.formulas().model)
    model.wrapper = copy.copy(model.wrapper) if model.wrapper else _Pooled()
    model.wrapper.group, model.wrapper.mundlak = group, True
    return problem.altered(model, start=None)


def mundlak(estimated: Estimated) -> Test:
    problem, kind = estimated.problem, estimated.covariance.kind
    form, group = problem.formulas(), problem.derived.group
    if form.absorbed or any(i.within for i in form.model.indices.values()):
        raise SpecificationError(
            "This model already removes whatever groups share, group means included. Mundlak's "
            "test takes a fit with random effects, or a pooled one."
        )
    if group is None and estimated.clustering and len(estimated.clustering.columns) == 1:
        (group,) = estimated.clustering.columns
    if group is None:
        raise SpecificationError('Mundlak\'s test needs groups. Fit with panel="id".')
    # The rows of a group share its effect even under the null, which a pooled fit leaves out.
    if problem.groups is None and estimated.clustering is None:
        kind = Cluster((group,))
    optimum = estimated.optimum
    if not any(_MEAN in name for name in problem.layout.names):
        problem = _with_means(problem, group)
        optimum = estimate(problem, Solver())
    if problem is not estimated.problem or kind != estimated.covariance.kind:
        estimated = Estimated(problem, optimum, covariance(problem, optimum, kind))
    found = estimated.parameters()
    means = np.array([_MEAN in name for name in found.target.index]) & found.root.any(axis=1)
    if not means.any():
        raise SpecificationError("Every group mean is omitted or fixed, so there is none to test.")
    statistic = quadratic_form(found.values[means], found.root[means], "Mundlak's test")
    estimates = pd.Series(found.values, found.target.index)[means]
    return Test.chi_squared("Mundlak test", statistic, int(means.sum()), means=estimates)
