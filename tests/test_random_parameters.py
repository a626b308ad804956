import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from conftest import assert_same
from mixture_samples import GRID, NORMAL, PANEL, SETS, SHOPPERS, assert_maximises, by_group
from scipy import special, stats

import dcjax as dc

CONDITIONAL = dc.model("conditional_logit", **SETS)
CHOICE = "chosen ~ 0 + price + quality"
HALTON = dc.random_parameters(CONDITIONAL, ["price", "quality"], "id", draws=100, sequence="halton")
SIGNED = {"price": "-lognormal", "quality": "normal"}
X, TRAIT, SLOPED, SKEWED = (PANEL[[name]].to_numpy() for name in ("x", "trait", "sloped", "skewed"))
EVEN = (np.arange(600) + 0.5) / 300 - 1


def normal_logliks(y, mean, sigma, weights):
    return by_group(stats.norm.logpdf(y, mean, sigma), weights)


@pytest.fixture(scope="module")
def halton():
    return dc.fit(HALTON, CHOICE, SHOPPERS)


@pytest.fixture(scope="module")
def signed():
    return dc.fit(dc.random_parameters(CONDITIONAL, SIGNED, "id"), CHOICE, SHOPPERS)


def test_halton_draws_give_xlogits_answer_in_any_row_order(halton):
    # xlogit 0.2.7: MixedLogit with panels and n_draws=100, by L-BFGS-B to a gradient of 1e-8.
    estimates, loglik = [-1.4755945, 0.8734014, 0.5777336, 0.8278999], -930.017797
    np.testing.assert_allclose(halton.params, estimates, atol=1e-5)
    assert halton.loglik == pytest.approx(loglik, abs=1e-5)
    assert_same(dc.fit(HALTON, CHOICE, SHOPPERS.sample(frac=1, random_state=0)), halton)


def shopper_logliks(price, quality, sd_price, sd_quality):
    line, weights = special.roots_hermitenorm(40)
    first, second = np.reshape(np.meshgrid(line, line), (2, -1))
    utility = SHOPPERS[["quality"]].to_numpy() * (quality + sd_quality * second)
    utility -= SHOPPERS[["price"]].to_numpy() * np.exp(price + sd_price * first)
    logs = special.log_softmax(utility.reshape(-1, 3, len(first)), axis=1).reshape(utility.shape)
    chosen, weights = SHOPPERS.chosen == 1, np.outer(weights, weights).ravel() / (2 * np.pi)
    return by_group(logs[chosen], weights, SHOPPERS.id[chosen])


def test_default_draws_come_near_the_exact_mixed_logit(signed):
    assert 0 < signed.fit_measures()["simulation_error"] <= 0.1
    assert_maximises(signed, list(signed.params.index), shopper_logliks, 0.02)


def test_a_saved_simulated_fit_has_the_same_draws(signed, tmp_path):
    signed.save(tmp_path / "fit.dcjax")
    loaded = dc.load(tmp_path / "fit.dcjax", data=SHOPPERS)
    pd.testing.assert_frame_equal(loaded.posterior(), signed.posterior())
    assert_same(
        dc.load(tmp_path / "fit.dcjax").willingness_to_pay("price"),
        signed.willingness_to_pay("price"),
    )


def test_mean_willingness_to_pay_is_that_of_a_normal_over_a_lognormal(signed):
    expected = signed.delta(lambda p: p["quality"] * np.e ** (p["sd.price"] ** 2 / 2 - p["price"]))
    found = signed.willingness_to_pay("price")
    np.testing.assert_allclose([found.params, found.se], [expected.params, expected.se], rtol=1e-8)


def test_a_normal_price_has_quantiles_of_willingness_to_pay_but_no_mean(halton):
    with pytest.raises(dc.SpecificationError, match=r"does not exist.*quantiles"):
        halton.willingness_to_pay("price")
    with pytest.raises(dc.SpecificationError, match="does not exist"):
        halton.welfare({"price": lambda price: price + 1}, price="price")
    first, second = np.random.default_rng(0).normal(size=(2, 2_000_000))

    def quantiles(price, quality, sd_price, sd_quality):
        ratios = -(quality + sd_quality * second) / (price + sd_price * first)
        return np.quantile(ratios, [0.25, 0.5, 0.75])

    found = halton.willingness_to_pay("price", quantiles=[0.25, 0.5, 0.75])
    assert list(found.params.index) == ["quality[25%]", "quality[50%]", "quality[75%]"]
    np.testing.assert_allclose(found.params, quantiles(*halton.params), atol=0.005)
    steps = np.linalg.cholesky(halton.cov).T / 2
    moves = [quantiles(*halton.params + step) - quantiles(*halton.params - step) for step in steps]
    np.testing.assert_allclose(found.se, np.linalg.norm(moves, axis=0), rtol=0.03)
    saved = halton.value_of_time("quality", "price", quantiles=[0.25]).params
    assert saved.item() == pytest.approx(-found.params["quality[75%]"])


def test_shares_are_averages_over_the_coefficients(signed):
    first, second = stats.norm.ppf(stats.qmc.Sobol(2, seed=1).random_base2(15)).T
    p, rows = signed.params, SHOPPERS.head(3)
    utility = np.outer(rows.quality, p["quality"] + p["sd.quality"] * second)
    utility -= np.outer(rows.price, np.exp(p["price"] + p["sd.price"] * first))
    np.testing.assert_allclose(signed.predict(rows), special.softmax(utility, 0).mean(1), atol=1e-4)
    assert signed.elasticities("price").params["price[0]", 0] < 0


def test_willingness_to_pay_space_with_a_fixed_price_is_the_same_model():
    fits = [
        dc.fit(dc.random_parameters(model, ["quality"], "id", nodes=16), CHOICE, SHOPPERS)
        for model in (CONDITIONAL, dc.model("conditional_logit", **SETS, price="price"))
    ]
    assert fits[0].loglik == pytest.approx(fits[1].loglik, abs=1e-5)
    assert_same(*(fit.willingness_to_pay("price") for fit in fits), 1e-4)


def test_an_error_component_is_a_random_coefficient_with_a_mean_of_zero():
    data = SHOPPERS.assign(dear=1 * (SHOPPERS.alt > 0))
    data["chosen"] = np.where(data.id % 2, data.chosen, data.alt == data.id % 4 // 2)
    model = dc.random_parameters(CONDITIONAL, group="id", components={"dear": [1, 2]}, nodes=48)
    fit = dc.fit(model, CHOICE, data)
    model = dc.random_parameters(CONDITIONAL, ["dear"], "id", nodes=48)
    other = dc.fit(model, CHOICE + " + dear", data, fixed={"dear": 0})
    np.testing.assert_allclose(fit.params, other.params.drop("dear"), atol=1e-4)
    assert fit.params["sd.dear"] > 1


def test_correlated_coefficients_and_their_means_agree_with_statsmodels():
    model = dc.random_parameters(
        "linear", ["Intercept", "x"], "id", correlated=True, means="~ trait", nodes=10
    )
    fit = dc.fit(model, "sloped ~ x", PANEL)
    theirs = smf.mixedlm("sloped ~ x * trait", PANEL, groups="id", re_formula="~ x").fit(
        reml=False, gtol=1e-8
    )
    assert fit.loglik == pytest.approx(theirs.llf, abs=1e-5)
    np.testing.assert_allclose(fit.params[theirs.fe_params.index], theirs.fe_params, atol=1e-5)
    cov = theirs.cov_re.to_numpy()
    root, spreads = np.linalg.cholesky(cov), np.sqrt(cov.diagonal())
    names = ["chol.x.Intercept", "chol.x.x", "sd.Intercept", "sd.x", "corr.Intercept.x"]
    expected = [*root[1], *spreads, cov[0, 1] / spreads.prod()]
    np.testing.assert_allclose(fit.params[names], expected, atol=1e-4)
    np.testing.assert_allclose(fit.predict(conditional=True), theirs.fittedvalues, atol=1e-4)
    slope = theirs.fe_params["trait"] + theirs.fe_params["x:trait"] * PANEL.x.mean()
    assert fit.partial_effects("trait").params.item() == pytest.approx(slope, abs=1e-5)


@pytest.mark.parametrize(
    ("distribution", "link", "nodes", "weights"),
    [
        ("uniform", lambda value: value, EVEN, np.full(600, 1 / 600)),
        ("triangular", lambda value: value, EVEN, (1 - np.abs(EVEN)) / 300),
        (
            "censored_normal",
            lambda value: value.clip(0),
            7 * EVEN,
            stats.norm.pdf(7 * EVEN) * 7 / 300,
        ),
    ],
)
def test_other_distributions_against_a_grid(distribution, link, nodes, weights):
    fit = dc.fit(dc.random_parameters("linear", {"x": distribution}, "id"), "skewed ~ x", PANEL)

    def logliks(constant, mean, sigma, spread):
        return normal_logliks(SKEWED, constant + link(mean + spread * nodes) * X, sigma, weights)

    assert_maximises(fit, ["Intercept", "x", "sigma", "sd.x"], logliks, 0.02)


def test_a_lognormal_whose_mean_and_spread_depend_on_a_covariate():
    model = dc.random_parameters(
        "linear", {"x": "lognormal"}, "id", means="~ trait", spreads="~ trait", nodes=32
    )
    fit = dc.fit(model, "skewed ~ x", PANEL)

    def logliks(constant, mean, sigma, spread, shift, widening):
        slopes = np.exp(mean + shift * TRAIT + spread * np.exp(widening * TRAIT) * GRID)
        return normal_logliks(SKEWED, constant + slopes * X, sigma, NORMAL)

    assert_maximises(fit, ["Intercept", "x", "sigma", "sd.x", "x:trait", "sd.x:trait"], logliks)


def test_without_a_panel_each_row_has_its_own_coefficient():
    model = dc.random_parameters("linear", ["x"], draws=128)
    fit = dc.fit(model, "sloped ~ x", PANEL)

    def logliks(constant, mean, sigma, spread):
        return stats.norm.logpdf(SLOPED, constant + mean * X, np.hypot(sigma, spread * X)).ravel()

    assert_maximises(fit, list(fit.params.index), logliks, 0.02)
    assert_same(dc.fit(model, "sloped ~ x", PANEL.iloc[::-1]), fit)


def test_a_users_model_recovers_its_parameters():
    @dc.likelihood(outcome=dc.count)
    def geometric(y, index):
        return y * dc.special.log_expit(index) + dc.special.log_expit(-index)

    random, ids = np.random.default_rng(4), np.repeat(np.arange(600), 8)
    x = random.normal(size=len(ids))
    index = random.normal(0.5, 0.6, 600)[ids] + random.normal(-0.4, 0.5, 600)[ids] * x
    data = {"id": ids, "x": x, "y": random.geometric(special.expit(-index)) - 1}
    fit = dc.fit(dc.random_parameters(geometric, ["Intercept", "x"], "id"), "y ~ x", data)
    assert ((fit.params - [0.5, -0.4, 0.6, 0.5]).abs() < 3 * fit.se).all() and fit.se.max() < 0.04


def test_a_mean_that_is_infinite_is_refused():
    fit = dc.fit(
        dc.random_parameters("poisson", {"x": "lognormal"}, "id", nodes=8), "count ~ x", PANEL
    )
    with pytest.raises(dc.SpecificationError, match="infinite"):
        fit.margins()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"distributions": ["prize"]}, "Did you mean `price`"),
        ({"distributions": {"price": "lognormal"}}, 'Use "-lognormal"'),
        ({"distributions": {"price": "gamma"}}, "triangular"),
        ({"distributions": ["price"], "means": "~ quality"}, "same on all rows"),
        ({"distributions": ["price"], "draws": 10**6}, "limit"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(dc.DcjaxError, match=message):
        dc.fit(dc.random_parameters(CONDITIONAL, group="id", **settings), CHOICE, SHOPPERS)


def test_reports_say_what_a_row_means_and_count_sets_and_groups(signed):
    assert "price: the coefficient is -exp(b + sd z)" in str(signed)
    foot = " ".join(str(dc.table([signed])).split())
    assert "Choice sets 1,200 Groups 200" in foot
