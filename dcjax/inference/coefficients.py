"""Coefficients on other scales: odds and incidence ratios, and standardised ones."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dcjax.diagnosis.rank import upper_factor
from dcjax.engine import run
from dcjax.engine.tracing import Bound
from dcjax.errors import SpecificationError
from dcjax.estimation.inputs import PRESENT
from dcjax.estimation.predictor import Predictor
from dcjax.estimation.signature import offset_of
from dcjax.heterogeneity.form import Mixed
from dcjax.heterogeneity.variation import DISTRIBUTIONS
from dcjax.inference.estimated import Estimated
from dcjax.inference.measures import variance
from dcjax.inference.predictions import predictor_for
from dcjax.inference.quantities import Quantities, Target, named


def _slopes(estimated: Estimated) -> tuple[str, np.ndarray, np.ndarray]:
    """The first index, its reported slopes, and the places of those in the plain model."""
    problem = estimated.problem
    form = problem.formulas()
    slot, span = next(iter(problem.layout))
    places = {at: at for at in range(span.start, span.stop)}
    if isinstance(form, Mixed):
        slot, span = next(iter(form.terms.plain.layout))
        linked = [r.mean for r in form.terms.random if DISTRIBUTIONS[r.distribution].link]
        columns = [at for at in range(span.start, span.stop) if at not in linked]
        places = {int(row[at]): at for row in form.classes.positions for at in columns}
    shown = [at for at in sorted(places) if problem.sources[at] and not problem.omitted[at]]
    if not shown:
        raise SpecificationError("The model has no slopes.")
    return slot.argument, np.array(shown), np.array([places[at] for at in shown])


def _spreads(estimated: Estimated, index: str, shown: np.ndarray) -> np.ndarray:
    spreads = np.sqrt(
        [variance(estimated, column).item() for column in estimated.problem.matrix(index)]
    )
    return spreads[shown % len(spreads)]


def _at_each(function: Any, working: Any, units: Any) -> Any:
    return jax.vmap(function, (None, 0))(working, units)


def _is_log_linear(estimated: Estimated, predictor: Predictor, index: str, odds: bool) -> bool:
    """Whether adding to the index multiplies the odds, or the mean, by its exponential."""
    shifts = np.array([-1.0, 0.0, 0.7])
    function, rows = predictor.function, (2,) if predictor.by_set else ()
    units = {name: np.full((3, *rows, *d.shape), 0.01) for name, d in predictor.designs.items()}
    if index not in units or (odds and not predictor.name.startswith("probability")):
        return False
    units[index], units[offset_of(index)] = 0 * units[index], shifts[:, None]
    if predictor.by_set:  # the first of two alternatives moves, and stands for any set
        if not (odds and estimated.problem.formulas().model.plain.iia):
            return False
        function, units[PRESENT] = function.function(rows), np.ones((3, 2))
        units[offset_of(index)] = np.outer(shifts, [1, 0])[..., None]
    values = run.call(Bound(_at_each, function), estimated.optimum.working, units)
    values = values[:, :1] if predictor.by_set else values
    with np.errstate(all="ignore"):
        if odds:
            form = estimated.problem.formulas()
            base = dict(form.signature.bases).get(index, 0)
            against = values[:, base] if predictor.labels else 1 - values[:, 0]
            values = np.delete(values, base, axis=1) if predictor.labels else values
            ratios = np.log(values.sum(axis=1) / against)
        else:
            ratios = np.log(values[:, 0])
    return bool(np.ptp(ratios - shifts) < 1e-6)


def _exponentiated(working: Any, positions: Any, units: Any) -> Any:
    return jnp.exp(working[positions] * units)


def ratios(estimated: Estimated, odds: bool, per_sd: bool) -> Quantities:
    problem = estimated.problem
    index, shown, columns = _slopes(estimated)
    form, given = problem.formulas(), None
    if isinstance(form, Mixed):  # in which a ratio holds within a group
        given = "class1" if len(form.classes) > 1 else "typical"
    chosen = "probability" if odds and "probability" in problem.predictors else None
    declared = problem.formulas().model.ratios == ("odds" if odds else "incidence")
    if not (
        declared or _is_log_linear(estimated, predictor_for(estimated, chosen, given), index, odds)
    ):
        raise SpecificationError(
            f"The coefficients of `{problem.title}` are not logarithms of "
            f"{'odds' if odds else 'incidence'} ratios. Use fit.partial_effects()."
        )
    units = _spreads(estimated, index, columns) if per_sd else np.ones(len(shown))
    names = named(problem.layout.names[at] for at in shown)
    found = estimated.estimate(Target.of(names, Bound(_exponentiated), shown, units, lower=0.0))
    # The test that a ratio is 1 is the test that its coefficient is 0.
    coefficients = estimated.parameters()
    positions = coefficients.target.index.get_indexer(names)
    errors = np.linalg.norm(coefficients.root[positions], axis=1)
    statistics = coefficients.values[positions] / np.where(errors > 0, errors, np.nan)
    return replace(found, statistics=statistics)


def _standardised(latent: float, working: Any, positions: Any, units: Any, root: Any) -> Any:
    return (
        working[positions] * units / jnp.sqrt(latent + jnp.sum((working[: len(root)] @ root) ** 2))
    )


def standardised(estimated: Estimated, per_sd: bool) -> Quantities:
    problem = estimated.problem
    latent = problem.formulas().model.latent_variance
    if latent is None:
        raise SpecificationError(
            f"`{problem.title}` has no latent regression with a known error variance. Declare "
            "one with dc.likelihood(latent_variance=...)."
        )
    index, shown, _ = _slopes(estimated)
    matrix = problem.matrix(index)
    weights = None if problem.weights is None else problem.weights.values
    centred = matrix - np.average(matrix, axis=1, weights=weights, keepdims=True)
    rooted = centred if weights is None else centred * np.sqrt(weights / weights.mean())
    # A root of the regressors' covariance, which keeps the digits that squaring would lose.
    root = upper_factor(rooted.T).T * np.sqrt(problem.nobs / (problem.nobs - 1) / len(rooted.T))
    units = np.linalg.norm(root, axis=1)[shown] if per_sd else np.ones(len(shown))
    names = named(problem.layout.names[at] for at in shown)
    return estimated.estimate(Target.of(names, Bound(_standardised, latent), shown, units, root))
