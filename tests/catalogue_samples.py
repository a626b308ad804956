"""Data, settings and a formula that suit each registered model."""

import numpy as np
import pandas as pd


def make_data(rows=900, seed=3, slopes=0.6):
    random = np.random.default_rng(seed)
    x, z, e, v, u = random.normal(size=(5, rows))
    index, trials = 0.2 + slopes * x - 0.3 * z, random.integers(40, 60, rows)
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
    # Each id is also a choice set of three, in which the errors of the last two are correlated.
    shocks = random.normal(size=(rows // 3, 3)) @ [[1, 0, 0], [0, 1, 0.5], [0, 0, 0.87]]
    columns["place"] = 1 + (-(index.reshape(-1, 3) * 2 + shocks)).argsort().argsort().ravel()
    columns["picked"] = columns["place"] == 1
    return pd.DataFrame(columns).astype({"b": int, "s": int, "third": int, "picked": int})


DATA = make_data()
SETS = {"situation": "id", "alternative": "wave"}
SETTINGS = {
    ("conditional_logit", "rank_ordered"): SETS,
    ("conditional_fe", "fe_"): {"group": "id"},
    "cross_nested": SETS | {"nests": {"a": [0, 1], "b": [1, 2]}, "common": True},
    "nested": SETS | {"nests": {"a": [0], "b": [1, 2]}},
    "multinomial_probit": SETS | {"draws": 32},
    "2sls": {"endogenous": "x", "instruments": "third + bounded"},
    "binomial": {"trials": "trials"},
    "multivariate": {"equations": ["one", "two", "three"], "draws": 32},
    "panel": {"group": "id", "time": "wave", "periods": [0, 1, 2], "draws": 32},
}
# The first key that the model's name starts with applies.
FORMULAS = {
    "binomial": "successes ~ x",
    "bivariate": {"first": "s ~ x + z", "second": "b ~ x"},
    ("conditional_logit", "cross_nested", "multinomial_probit", "nested"): "picked ~ x + z",
    ("fe_ordered", "multinomial_logit"): "grade ~ x",
    "rank_ordered": "place ~ x + z",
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
    ("conditional_fe_exponential", "exponential", "weibull"): "time ~ x",
    ("conditional_fe_poisson", "negbin", "poisson"): "count ~ x",
    "": "b ~ x + z",
}


def lookup(table, name):
    return next((value for key, value in table.items() if name.startswith(key)), {})
