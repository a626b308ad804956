"""What each group's outcomes say about its class and its own parameters."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from dcjax.engine.tracing import Bound
from dcjax.errors import SpecificationError
from dcjax.heterogeneity.form import Mixed
from dcjax.heterogeneity.variation import MEMBERSHIP
from dcjax.inference.estimated import Estimated
from dcjax.inference.quantities import Target, named
from dcjax.inference.test_result import Test
from dcjax.inference.wald import edge_aware


def mixed(estimated: Estimated, latent: bool = False) -> Mixed:
    form = estimated.problem.form
    if not isinstance(form, Mixed) or (latent and form.settings.latent is None):
        wrappers = (
            "dc.latent_class"
            if latent
            else "dc.random_effects, dc.random_parameters or dc.latent_class"
        )
        raise SpecificationError(f"That is for a model wrapped in {wrappers}.")
    return form


def posterior(estimated: Estimated) -> pd.DataFrame:
    form, problem, working = mixed(estimated), estimated.problem, estimated.optimum.working
    objective: Any = problem.objective
    columns = {}
    if form.settings.latent:
        chances = objective.by_group(objective.sweep(working).posterior)
        columns = {f"class{at + 1}": each for at, each in enumerate(chances)}
    positive = form.plain.layout.each("constrained")
    logs = np.array(
        [r.mean is not None and positive[r.mean] for r in form.terms.random], dtype=bool
    )
    sums: Any = 0.0
    for _, _, values, weights in objective.nodes(working) if form.dimensions else ():
        values[logs] = np.exp(values[logs])
        sums = sums + np.stack([(values * weights).sum(axis=1), (values**2 * weights).sum(axis=1)])
    if form.dimensions:
        labels = [random.label for random in form.terms.random]
        columns |= dict(zip(labels, sums[0], strict=True))
        spreads = np.sqrt(np.maximum(sums[1] - sums[0] ** 2, 0))
        columns |= {f"sd.{label}": each for label, each in zip(labels, spreads, strict=True)}
    groups = problem.groups
    return pd.DataFrame(
        columns, problem.sample.index if groups is None else groups.labels.rename(groups.name)
    )


def _average_priors(structure: Any, working: Any, traits: Any, weights: Any) -> Any:
    logs = structure.log_priors(working, {MEMBERSHIP: traits})
    return (jnp.exp(logs).reshape(len(structure), -1) * weights).sum(axis=1)


def class_shares(estimated: Estimated) -> Target:
    form, problem = mixed(estimated, latent=True), estimated.problem
    traits, weights = np.ones((1, 1)), np.ones(1)
    if MEMBERSHIP in form.designs:
        traits = problem.unit_matrix(MEMBERSHIP)
        weights = (
            np.ones(traits.shape[1])
            if problem.objective.weights is None
            else problem.objective.weights
        )
    names = named(f"class{at + 1}" for at in range(len(form.classes)))
    function = Bound(_average_priors, form.classes)
    return Target.of(names, function, traits, weights / weights.sum(), lower=0.0, upper=1.0)


def pooled_test(estimated: Estimated) -> Test:
    form, optimum = mixed(estimated), estimated.optimum
    estimated.require_likelihood("The likelihood ratio test", "Fit without it to make this test.")
    if form.settings.latent or "loglik_pooled" not in optimum.measures:
        raise SpecificationError(
            "The test against the pooled model is for random effects or parameters with nothing "
            "fixed. Use dc.lr_test, or for classes fit.class_table()."
        )
    variation = form.terms.variation
    if any(term.spreads for term in variation.terms):
        raise SpecificationError(
            "With no spread its covariates are not identified, so there is no such test."
        )
    statistic = 2 * (optimum.loglik - optimum.measures["loglik_pooled"])
    return edge_aware(
        "Likelihood ratio test against the pooled model",
        statistic,
        variation.size - variation.plain,
        form.dimensions,
    )
