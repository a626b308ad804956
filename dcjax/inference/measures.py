"""The constant-only model, the overall test, and measures of fit."""

from __future__ import annotations

import contextlib
import math
from typing import NamedTuple

import numpy as np

from dcjax.errors import SpecificationError
from dcjax.estimation.problem import Problem
from dcjax.estimation.starts import working_start
from dcjax.heterogeneity.form import Mixed
from dcjax.inference import classification
from dcjax.inference.classification import Scored
from dcjax.inference.estimated import Estimated
from dcjax.inference.predictions import fitted
from dcjax.inference.test_result import Test
from dcjax.inference.wald import zero_test
from dcjax.solvers.climb import Subspace, newton
from dcjax.solvers.progress import Log


class Null(NamedTuple):
    loglik: float
    df: int  # parameters that it has fewer


def _null_basis(problem: Problem, others: bool = True) -> np.ndarray:
    """Each index's constant, where its columns can make one, and the parameters of no index."""
    indexed = np.isin(np.arange(len(problem.fixed)), list(problem.sources))
    columns = [np.eye(len(indexed))[:, problem.layout.free(problem.held) & ~indexed & others]]
    ones = sum(problem.constants.values(), np.zeros(len(indexed)))
    if problem.sets is not None:
        constants = np.array([problem.sources.get(at) == () for at in range(len(indexed))])
        columns.append(np.eye(len(indexed))[:, constants & ~problem.held & (ones == 0)])
    for span, root in problem.roots:
        # The best fit of a design to a column of ones has a mean square of 1 only if it is exact.
        if abs(np.sum((root @ ones[span]) ** 2) - 1) < 1e-7:
            columns.append(np.zeros((len(indexed), 1)))
            columns[-1][span, 0] = ones[span]
    return np.hstack(columns)


def null_model(estimated: Estimated) -> Null | None:
    """With offsets and fixed values kept, and every slope at zero. None if there is none."""
    found = estimated.remembered("null", _fit_null)
    return found and Null(*found)


def _fit_null(estimated: Estimated) -> Null | None:
    problem = estimated.problem
    if problem.form is None or not problem.maximises or estimated.optimum.corrected:
        return None
    # With constants alone, nests and covariances of choices are not identified: it is a logit.
    # Nor need a mixture be, so its null is the plain model's.
    model, mixed = problem.form.model, isinstance(problem.form, Mixed)
    simpler = model.precursor if problem.sets is not None else None
    if mixed or simpler:
        problem = problem.altered(
            (simpler or [model.plain])[0], start=None, fixed=None, panel=problem.derived.group
        )
    basis, default = _null_basis(problem, others=problem.sets is None), problem.starts[0]
    if problem.sets is not None:
        default = working_start(
            problem.layout,
            problem.layout.each("start"),
            None,
            (problem.fixed, problem.fixed_values),
        )
    origin = default.copy()
    origin[[at for at in problem.sources if not problem.fixed[at]]] = 0
    for span, root in problem.roots:  # each constant starts where its index's mean did
        columns = basis[:, basis[span].any(axis=0)]
        origin = (
            origin
            + columns @ np.linalg.lstsq(root @ columns[span], root @ (default - origin)[span])[0]
        )
    with np.errstate(all="ignore"):
        climb = newton(Subspace(problem.objective, origin, basis), Log(200))
    if climb is None or climb.solution.model.decrement > 1e-6:
        return None
    return Null(climb.value, estimated.size - estimated.optimum.absorbed - basis.shape[1])


def overall_test(estimated: Estimated) -> Test:
    """That every slope is zero: by likelihood ratio or, where that is not valid, by Wald."""
    problem, root = estimated.problem, estimated.covariance.root
    problem.formulas()
    plain = not isinstance(problem.form, Mixed)
    if plain and not estimated.misspecified and (null := null_model(estimated)) and null.df:
        statistic = 2 * (estimated.optimum.loglik - null.loglik)
        return Test.chi_squared("Likelihood ratio test", statistic, null.df)
    # In the basis in which designs are orthonormal, the slopes are what is not a constant.
    free, whole = problem.layout.free(problem.held), problem.basis(problem.held)
    constants = np.linalg.solve(whole[free], _null_basis(problem)[free])
    if isinstance(problem.form, Mixed) and problem.form.signed:
        raise SpecificationError("A coefficient that has only one sign cannot be tested against 0.")
    contrasts = np.linalg.qr(constants, mode="complete")[0][:, constants.shape[1] :].T
    if not len(contrasts) or root is None or estimated.optimum.weak is not None:
        raise SpecificationError("The model has no slopes with valid errors to test.")
    stacked: np.ndarray = np.column_stack([estimated.optimum.working, root])
    both = contrasts @ np.linalg.solve(whole[free], stacked[free])
    return zero_test(both[:, 0], both[:, 1:], estimated.covariance.df)


def fit_measures(estimated: Estimated) -> dict[str, float]:
    problem, loglik, k = estimated.problem, estimated.optimum.loglik, estimated.size
    n = problem.observations
    measures = {"nobs": n, "parameters": k}
    if problem.maximises:
        measures["loglik"] = loglik
    if problem.form and problem.form.model.selection:
        measures |= estimated.remembered("groups", _of_groups)
    measures |= estimated.optimum.measures
    # Information criteria count a parameter against a true likelihood.
    true = problem.maximises and not problem.sampled and not problem.pseudo
    if true:
        aic, bic = -2 * loglik + 2 * k, -2 * loglik + k * math.log(n)
        measures |= {"aic": aic, "bic": bic, "aic_per_obs": aic / n, "bic_per_obs": bic / n}
        measures["bic_raftery"] = -2 * loglik - (n - k) * math.log(n)
    if problem.form is None:
        return measures
    with contextlib.suppress(SpecificationError):
        test = overall_test(estimated)
        name = "wald" if test.name.startswith("Wald") else "lr"
        measures |= {
            f"{name}_{'f' if test.residual_df else 'chi2'}": test.statistic,
            f"{name}_df": test.df or 0,
            f"{name}_pvalue": test.p_value,
        }
    if null := null_model(estimated):
        measures["loglik_null"] = null.loglik
        if true:
            measures["bic_prime"] = -2 * (loglik - null.loglik) + null.df * math.log(n)
        if has_pseudo_r2(estimated):
            # This undoes the scale of sampling weights.
            per_unit = n / estimated.remembered("weight", lambda _: n * problem.mean_weight)
            measures |= _pseudo_r2(loglik * per_unit, null.loglik * per_unit, k, n)
    if problem.sets is not None:
        measures = estimated.remembered("measures", _of_choices) | measures
    elif problem.formulas().model.group is None and len(problem.outcomes) == 1:
        measures = estimated.remembered("measures", _from_predictions) | measures
    return measures


def _of_groups(estimated: Estimated) -> dict[str, float]:
    census = estimated.problem.census
    return {"groups_used": census.units, "groups_dropped": census.whole_units - census.units}


def has_pseudo_r2(estimated: Estimated) -> bool:
    """A density's logarithm depends on the units of the outcome, so its ratios mean nothing."""
    problem = estimated.problem
    counts = all(kind.name == "count" for kind in problem.formulas().model.outcomes)
    return problem.maximises and (problem.discrete or (counts and not problem.pseudo))


def _pseudo_r2(loglik: float, null: float, k: int, n: float) -> dict[str, float]:
    ratio = 2 * (loglik - null)
    cox_snell = -math.expm1(-ratio / n)
    return {
        "mcfadden": 1 - loglik / null,
        "mcfadden_adj": 1 - (loglik - k) / null,
        "estrella": 1 - (loglik / null) ** (-2 * null / n),
        "cox_snell": cox_snell,
        "nagelkerke": cox_snell / -math.expm1(2 * null / n),
        "veall_zimmermann": ratio / (ratio + n) * (n - 2 * null) / (-2 * null),
    }


def variance(estimated: Estimated, columns: np.ndarray) -> np.ndarray:
    """The covariance of values by row under the fit's weights, with n - 1 as the divisor."""
    problem = estimated.problem
    weights = None if problem.weights is None else problem.weights.values
    return (
        np.atleast_2d(np.cov(columns, aweights=weights, ddof=0)) * problem.nobs / (problem.nobs - 1)
    )


def _of_choices(estimated: Estimated) -> dict[str, float]:
    problem = estimated.problem
    if "probability" not in problem.predictors:
        return {}
    sets, picked, weights = classification.choices_made(estimated)
    chances = fitted(estimated, "probability")[0]
    likeliest = classification.likeliest(sets, chances)
    measures = {
        "count_r2": np.average(likeliest[picked], weights=weights),
        "ben_akiva_lerman": np.average(chances[picked], weights=weights),
    }
    if problem.outcomes[0].levels is None:  # a ranking has more to explain than its first choice
        return measures
    zero = -weights @ np.log(np.bincount(sets)[sets[picked]])
    return measures | {"loglik_zero": zero, "rho2_zero": 1 - estimated.optimum.loglik / zero}


def _from_predictions(estimated: Estimated) -> dict[str, float]:
    problem, model = estimated.problem, estimated.problem.formulas().model
    measures: dict[str, float] = {}
    if model.latent_variance is not None and not estimated.optimum.reported:
        explained = variance(estimated, fitted(estimated, next(iter(model.indices)))).item()
        total = explained + model.latent_variance
        measures |= {"var_ystar": total, "mckelvey_zavoina": explained / total}
    y = problem.outcomes[0].values
    if not problem.discrete and "mean" in problem.predictors and np.isfinite(y).all():
        weights = None if problem.weights is None else problem.weights.values
        errors = np.average((y - fitted(estimated, "mean")[0]) ** 2, weights=weights)
        spread = np.average((y - np.average(y, weights=weights)) ** 2, weights=weights)
        return measures | {"r2": 1 - errors / spread}
    if not problem.discrete or "probability" not in problem.predictors:
        return measures
    scored = Scored.of(estimated)
    table = classification.prediction_table(scored, None)
    commonest = table.table.sum(axis=1).max() / scored.weights.sum()
    chosen = np.take_along_axis(scored.probabilities, scored.outcomes[None], axis=0)[0]
    if problem.maximises and not problem.sampled and not model.wrapper:
        measures["deviance"] = -2 * estimated.optimum.loglik
    measures |= {
        "count_r2": table.correct,
        "count_r2_adj": (table.correct - commonest) / (1 - commonest),
        "ben_akiva_lerman": scored.mean(chosen),
    }
    if len(scored.levels) == 2:
        p = scored.probabilities[1]
        measures["efron"] = 1 - scored.mean((y - p) ** 2) / scored.mean((y - scored.mean(y)) ** 2)
        measures["cramer"] = scored.mean(p, y == 1) - scored.mean(p, y == 0)
        measures["roc_area"] = classification.roc_area(classification.roc(scored))
    return measures
