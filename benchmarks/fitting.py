"""From a data frame to standard errors: `python benchmarks/fitting.py [job]`.

glum has no build for Python 3.15, so `$DCJAX_GLUM_PYTHON` names an interpreter that has it.
"""

import functools
import os
import sys
import warnings

import numpy as np
from harness import Job, main
from samples import (
    HEALTH_COLUMNS,
    HEALTH_FORMULA,
    LARGE_COLUMNS,
    LARGE_FORMULA,
    health,
    large,
    with_constant,
)


def answer(estimates):
    return estimates.params, estimates.se


def dcjax_fit(model, formula, **options):
    import dcjax as dc

    return lambda data: answer(dc.fit(model, formula, data, **options))


def to_polars(data):
    import polars

    return polars.from_pandas(data)


def dcjax_mle():
    import dcjax as dc

    def loglik(beta, row):
        return dc.special.log_expit((2 * row["y"] - 1) * (row["x"] @ beta))

    return lambda data: answer(dc.mle(loglik, np.zeros(20), data))


def to_arrays(data):
    return {"y": data.y.to_numpy(), "x": np.ascontiguousarray(with_constant(data, LARGE_COLUMNS))}


def statsmodels_model(model, outcome, columns):
    from statsmodels.discrete import discrete_model

    # Arrays are faster than formulas, and the rank check is optional.
    build = functools.partial(getattr(discrete_model, model.title()), check_rank=False)
    return lambda data: build(data[outcome].to_numpy(), with_constant(data, columns)).fit(disp=0)


def statsmodels_fit(*specification):
    fit = statsmodels_model(*specification)
    return lambda data: ((result := fit(data)).params, result.bse)


def statsmodels_formula():
    from statsmodels.formula.api import probit

    return lambda data: ((result := probit(HEALTH_FORMULA, data).fit(disp=0)).params, result.bse)


def scikit_learn(model, solver):
    from sklearn import linear_model

    warnings.simplefilter("ignore", FutureWarning)
    # The loosest power of ten at which it comes within 0.01 standard errors of the maximum.
    options = {"solver": solver, "tol": 1e-7 if solver == "lbfgs" else 1e-5, "max_iter": 1000}
    if model == "logit":
        estimator = linear_model.LogisticRegression(C=np.inf, **options)
    else:
        estimator = linear_model.PoissonRegressor(alpha=0, **options)

    def run(data):
        estimator.fit(data[LARGE_COLUMNS].to_numpy(), data.y.to_numpy())
        return np.r_[estimator.intercept_, estimator.coef_.ravel()], None

    return run


def glum(model):
    from glum import GeneralizedLinearRegressor

    def run(data):
        family = "binomial" if model == "logit" else model
        estimator = GeneralizedLinearRegressor(family=family, alpha=0, gradient_tol=1e-5)
        estimator.fit(data[LARGE_COLUMNS].to_numpy(), data.y.to_numpy())
        return np.r_[estimator.intercept_, estimator.coef_], None

    return run


def large_job(model):
    contenders = {"dc.fit": lambda: dcjax_fit(model, LARGE_FORMULA)}
    if model == "logit":
        contenders |= {"dc.fit, polars": contenders["dc.fit"], "dc.mle": dcjax_mle}
    contenders["statsmodels"] = lambda: statsmodels_fit(model, "y", LARGE_COLUMNS)
    if model != "probit":
        contenders["scikit-learn, no errors"] = lambda: scikit_learn(model, "newton-cholesky")
        contenders["glum, no errors"] = lambda: glum(model)
    prepare = {"dc.fit, polars": to_polars, "dc.mle": to_arrays}
    title = f"{model.title()}, 2^20 x 20 (160 MB)"
    interpreters = {"glum, no errors": os.environ.get("DCJAX_GLUM_PYTHON", sys.executable)}
    data = functools.partial(large, model)
    return Job(title, data, contenders, repeats=2, prepare=prepare, interpreters=interpreters)


def dcjax_heteroscedastic():
    import jax.numpy as jnp

    import dcjax as dc

    @dc.likelihood(outcome=dc.binary, scale=dc.Index(intercept=False))
    def my_probit(y, mean, scale):
        return dc.special.log_ndtr((2 * y - 1) * mean / jnp.exp(scale))

    return dcjax_fit(my_probit, {"mean": HEALTH_FORMULA, "scale": "~ age + female"})


def statsmodels_heteroscedastic():
    from scipy.special import log_ndtr
    from statsmodels.base.model import GenericLikelihoodModel

    warnings.simplefilter("ignore")

    class Probit(GenericLikelihoodModel):
        def loglikeobs(self, params):
            mean, scale = self.exog[:, :6] @ params[:6], self.exog[:, 6:] @ params[6:]
            return log_ndtr((2 * self.endog - 1) * mean / np.exp(scale))

    def run(data):
        model = Probit(
            data.doctor.to_numpy(), with_constant(data, [*HEALTH_COLUMNS, "age", "female"])
        )
        result = model.fit(np.zeros(8), method="bfgs", maxiter=1000, disp=0)
        return result.params, result.bse

    return run


def fitted_by_dcjax(data):
    import dcjax as dc

    return dc.fit("probit", HEALTH_FORMULA, data)


def statsmodels_effects(result):
    effects = result.get_margeff(dummy=True)
    return effects.margeff, effects.margeff_se


JOBS = {
    "health": Job(
        "Probit, health panel",
        health,
        {
            "dc.fit": lambda: dcjax_fit("probit", HEALTH_FORMULA),
            "dc.fit, polars": lambda: dcjax_fit("probit", HEALTH_FORMULA),
            "statsmodels": lambda: statsmodels_fit("probit", "doctor", HEALTH_COLUMNS),
            "statsmodels, formula": statsmodels_formula,
        },
        prepare={"dc.fit, polars": to_polars},
    ),
    "effects": Job(
        "Its average effects",
        health,
        {
            "dcjax": lambda: lambda fit: answer(fit.partial_effects()),
            "statsmodels": lambda: statsmodels_effects,
        },
        prepare={
            "dcjax": fitted_by_dcjax,
            "statsmodels": lambda data: statsmodels_model("probit", "doctor", HEALTH_COLUMNS)(data),
        },
    ),
    "heteroscedastic": Job(
        "A user's heteroscedastic probit",
        health,
        {"dc.fit": dcjax_heteroscedastic, "statsmodels, BFGS": statsmodels_heteroscedastic},
        repeats=4,
        agreement=0.05,  # the peer's derivatives are numerical
    ),
    **{model: large_job(model) for model in ("logit", "probit", "poisson")},
}

if __name__ == "__main__":
    main(JOBS, __file__)
