"""Every registered model goes through every step, or refuses it with the statistical reason."""

import contextlib

import jax
import numpy as np
import pandas as pd
import pytest

import dcjax as dc


def make_data(rows=900):
    random = np.random.default_rng(3)
    x, z, e, v, u = random.normal(size=(5, rows))
    index, trials = 0.2 + 0.6 * x - 0.3 * z, random.integers(40, 60, rows)
    latent, chosen = index + e, 0.3 + 0.4 * x + z + 0.4 * e + 0.9 * v > 0
    count = random.poisson(np.exp(0.8 + index / 2) * random.gamma(3, 1 / 3, rows))
    successes = random.binomial(trials, 1 / (1 + np.exp(-index / 2)))
    grade = np.digitize(latent, [-0.7, 0.2, 1.2])
    columns = {
        "x": x,
        "z": z,
        "bounded": random.uniform(-1, 1, rows),
        "y": latent,
        "b": latent > 0,
        "s": chosen,
        "third": x + u > 0,
        "seen": np.where(chosen, latent, np.nan),
        "b_seen": np.where(chosen, latent > 0, np.nan),
        "grade": grade,
        "inflated_grade": grade * (0.6 + z + u > 0),
        "count": count,
        "inflated": count * (0.6 + z + u > 0),
        "positive": np.where(count > 0, count, np.nan),
        "above": np.where(latent > 0, latent, np.nan),
        "censored": latent.clip(0),
        "low": np.floor(latent),
        "high": np.floor(latent) + 1,
        "output": index + e / 2 - np.abs(u),
        "time": np.exp(index) * random.weibull(1.3, rows),
        "trials": trials,
        "successes": successes,
        "share": successes / trials,
        "id": np.arange(rows) // 3,
        "wave": np.arange(rows) % 3,
    }
    return pd.DataFrame(columns).astype({"b": int, "s": int, "third": int})


DATA = make_data()
SETTINGS = {
    "2sls": {"endogenous": "x", "instruments": "third + bounded"},
    "binomial": {"trials": "trials"},
    "multivariate": {"equations": ["one", "two", "three"], "draws": 32},
    "panel": {"group": "id", "time": "wave", "periods": [0, 1, 2], "draws": 32},
}
# The first key that the model's name starts with applies.
FORMULAS = {
    "binomial": "successes ~ x",
    "bivariate": {"first": "s ~ x + z", "second": "b ~ x"},
    "endogenous": {"treatment": "s ~ x + z", "outcome": "y ~ x + s"},
    "fractional": "share ~ x",
    "generalized": {"mean": "grade ~ x", "threshold": "~ z"},
    "heckman": {"outcome": "seen ~ x", "selection": "s ~ x + z"},
    "heteroscedastic_ordered": {"mean": "grade ~ x", "scale": "~ z"},
    "heteroscedastic": {"mean": "b ~ x", "scale": "~ z"},
    "hurdle": {"count": "inflated ~ x", "positive": "~ z"},
    "interval": "low + high ~ x",
    "linear_probability": "b ~ I(x > 0) + bounded",
    "multivariate": {"one": "b ~ x", "two": "s ~ z", "three": "third ~ x"},
    "ordered": "grade ~ x",
    "probit_with": {"outcome": "b_seen ~ x", "selection": "s ~ x + z"},
    "stochastic": "output ~ x + z",
    "tobit": "censored ~ x",
    "truncated_regression": "above ~ x",
    "truncated": "positive ~ x",
    "zero_inflated_ordered": {"mean": "inflated_grade ~ x", "participation": "~ z"},
    "zero_inflated": {"count": "inflated ~ x", "zero": "~ z"},
    ("2sls", "linear", "ols"): "y ~ x",
    ("exponential", "weibull"): "time ~ x",
    ("negbin", "poisson"): "count ~ x",
    "": "b ~ x + z",
}
NO_DISTRIBUTION = [
    "2sls",
    "binomial_logit_wls",
    "heckman_two",
    "klein",
    "linear_p",
    "maximum",
    "ols",
]


@pytest.fixture(autouse=True)
def quick_compiling():
    """These fits are small, so nearly all their time would go on optimising the compiled code."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def lookup(table, name):
    return next((value for key, value in table.items() if name.startswith(key)), {})


def refused(name, models, reason):
    if name.startswith(tuple(models)):
        return pytest.raises(dc.SpecificationError, match=reason)
    return contextlib.nullcontext()


@pytest.mark.parametrize("name", dc.list_models())
def test_every_step_works_or_is_refused(name, tmp_path):
    model = dc.model(name, **lookup(SETTINGS, name))
    fit = dc.fit(model, lookup(FORMULAS, name), DATA)
    assert np.isfinite(fit.params).all() and name in str(fit)

    with refused(name, ["maximum"], "no standard errors"):
        clustered = fit.with_cov(dc.cluster("id"))
        # The models are right and the rows independent, so all estimates of the errors are near.
        ratio = (clustered.se / fit.se).dropna()
        assert len(ratio) >= len(fit.params) - 1 and ratio.between(0.55, 1.8).all(), ratio
    with refused(name, ["maximum"], "predict"):
        effects = fit.partial_effects("x")
        assert np.isfinite(effects.params).all() and effects.params.abs().max() > 0.01
        assert (effects.se > 0).any() != (name == "klein_spady")
    with refused(name, [*NO_DISTRIBUTION, "interval"], "distribution|sampler"):
        # Fitted again on its own simulation, the model must recover the first estimates.
        drawn = pd.DataFrame(fit.simulate(seed=1))
        again = dc.fit(model, lookup(FORMULAS, name), DATA.assign(**drawn))
        assert ((again.params - fit.params).abs() < 4.5 * again.se).all()

    fit.save(tmp_path / "fit.dcjax")
    loaded = dc.load(tmp_path / "fit.dcjax")
    assert str(loaded) == str(fit)
    with refused(name, ["maximum", "klein"], "predict|data"):
        np.testing.assert_allclose(loaded.predict(DATA.head(6)), fit.predict(DATA.head(6)))


@pytest.mark.parametrize(
    "name",
    ["cloglog", "gompertz", "negbin1", "hurdle_poisson", "ordered_logit", "bivariate_probit"],
)
def test_probabilities_sum_to_one(name):
    assert dc.check(name, rows=600).findings["probabilities"].startswith("sum to one")
