"""Durations against SciPy's Weibull distribution and a Poisson regression in statsmodels."""

import functools

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from conftest import assert_same
from scipy import stats

import dcjax as dc


def distribution(b, x):
    """SciPy's Weibull with the hazard shape t^(shape - 1) exp(b0 + b1 x)."""
    shape = b[2] if len(b) > 2 else 1
    return stats.weibull_min(shape, scale=np.exp(-(b[0] + b[1] * x) / shape))


TRUTH = {"weibull": [-2.0, 0.7, 1.6], "exponential": [-1.0, 0.7]}


@functools.cache
def spells(name):
    random = np.random.default_rng(0)
    x, limit = random.normal(size=1000), random.uniform(0, 8, 1000)
    full = distribution(TRUTH[name], x).rvs(random_state=random)
    return pd.DataFrame({"x": x, "full": full, "t": np.minimum(full, limit), "died": full < limit})


@pytest.mark.parametrize("name", TRUTH)
@pytest.mark.parametrize("event", [None, "died"])
def test_fit_maximises_scipys_likelihood_and_recovers_the_truth(name, event):
    data = spells(name) if event else spells(name).assign(t=spells(name).full, died=True)
    fit = dc.fit(dc.model(name, event=event), "t ~ x", data)
    b = fit.params.to_numpy()
    steps = 1e-4 * np.eye(len(b))

    def loglik(b):
        each = distribution(b, data.x)
        return np.where(data.died, each.logpdf(data.t), each.logsf(data.t)).sum()

    def score(b):
        return np.array([(loglik(b + h) - loglik(b - h)) / 2e-4 for h in steps])

    assert fit.loglik == pytest.approx(loglik(b), abs=1e-9)
    np.testing.assert_allclose(fit.cov @ score(b) / fit.se, 0, atol=1e-6)
    hessian = np.array([(score(b + h) - score(b - h)) / 2e-4 for h in steps])
    np.testing.assert_allclose(fit.se, np.sqrt(np.linalg.inv(-hessian).diagonal()), rtol=1e-6)
    assert (abs(b - TRUTH[name]) < 3.5 * fit.se).all()


@pytest.mark.parametrize("name", TRUTH)
@pytest.mark.parametrize("form", ["hazard", "time"])
def test_both_forms_give_scipys_mean_median_and_effect(name, form):
    data = spells(name)
    b = dc.fit(dc.model(name, event="died"), "t ~ x", data).params.to_numpy()
    fit = dc.fit(dc.model(name, event="died", form=form), "t ~ x", data)
    new = data[["x"]]
    np.testing.assert_allclose(fit.predict(new), distribution(b, data.x).mean(), rtol=1e-8)
    median = distribution(b, data.x).median()
    np.testing.assert_allclose(fit.predict(new, "median"), median, rtol=1e-8)
    slope = (distribution(b, data.x + 1e-5).mean() - distribution(b, data.x - 1e-5).mean()) / 2e-5
    assert fit.partial_effects().params.to_dict() == pytest.approx({"x": slope.mean()}, rel=1e-8)
    if form == "time":
        np.testing.assert_allclose(fit.params[:2], -b[:2] / fit.params.get("shape", 1), rtol=1e-8)


def test_exponential_is_a_poisson_regression_of_events_on_exposure():
    data = spells("exponential").astype(float)
    peer = smf.poisson("died ~ x", data, exposure=data.t).fit(disp=0)
    assert_same(dc.fit(dc.model("exponential", event="died"), "t ~ x", data), peer)


def test_expected_information_of_the_exponential_is_the_cross_product():
    data = spells("exponential")
    design = np.c_[np.ones(len(data)), data.x]
    fit = dc.fit("exponential", "full ~ x", data, cov="expected")
    np.testing.assert_allclose(fit.cov, np.linalg.inv(design.T @ design), rtol=1e-8)


@pytest.mark.parametrize("unit", [1e-6, 1e9])
def test_the_unit_of_time_changes_only_the_intercept(unit):
    model, data = dc.model("weibull", event="died"), spells("weibull")
    b = dc.fit(model, "t ~ x", data).params
    fit = dc.fit(model, "t ~ x", data.assign(t=data.t * unit))
    np.testing.assert_allclose(fit.params, b - [b["shape"] * np.log(unit), 0, 0], rtol=1e-8)
    assert len(fit.iterations) <= 15


def test_the_time_form_passes_its_checks():
    findings = dc.check(dc.model("weibull", form="time"), rows=1000).findings
    assert findings["probabilities"].startswith("sum to one")
    assert findings["recovery"].startswith("true values not rejected")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"t": lambda d: d.t.round()}, r"`t`.*must be positive"),
        ({"died": lambda d: d.died + 1}, r"`died`.*0 where it was censored"),
        ({"died": 0}, "Every spell is censored"),
    ],
)
def test_invalid_spells_are_refused(change, message):
    with pytest.raises(dc.DataError, match=message):
        dc.fit(dc.model("weibull", event="died"), "t ~ x", spells("weibull").assign(**change))


@pytest.mark.parametrize("name", TRUTH)
def test_invalid_settings_name_the_remedy(name):
    with pytest.raises(dc.SpecificationError, match="name of a 0/1 column"):
        dc.model(name, event=np.ones(3))
    with pytest.raises(dc.SpecificationError, match=r'"hazard".*"time".*aft'):
        dc.model(name, form="aft")
