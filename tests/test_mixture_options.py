"""Mixtures with fixed values, other solvers, resampling and saving, against NumPy likelihoods."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from conftest import assert_same
from mixture_samples import GRID, NORMAL, PANEL, SETS, SHOPPERS, assert_maximises, by_group
from scipy import special, stats

import dcjax as dc

pytestmark = pytest.mark.slow
X, Y, CLASSED = (PANEL[name].to_numpy()[:, None] for name in ("x", "y", "classed"))
EFFECTS, CLASSES = dc.random_effects("logit", "id"), dc.latent_class("linear", 2, "id", starts=3)


@pytest.fixture(scope="module")
def effects():
    return dc.fit(EFFECTS, "b ~ x + z", PANEL)


@pytest.fixture(scope="module")
def classes():
    return dc.fit(CLASSES, "classed ~ x", PANEL)


def two_lines(a, b, s, c, d, t, share):
    logs = stats.norm.logpdf(CLASSED, np.array([a, c]) + X * [b, d], [s, t])
    return by_group(logs, [share, 1 - share])


def test_a_positive_parameter_varies_on_the_log_scale():
    model = dc.random_parameters("linear", {"sigma": "lognormal"}, "id", nodes=24)
    fit = dc.fit(model, "classed ~ x", PANEL)

    def logliks(a, b, sigma, spread):
        logs = stats.norm.logpdf(CLASSED, a + b * X, sigma * np.exp(spread * GRID))
        return by_group(logs, NORMAL)

    assert_maximises(fit, ["Intercept", "x", "sigma", "sd.sigma"], logliks)
    assert "the parameter is b exp(sd z)" in str(fit)
    with pytest.raises(dc.SpecificationError, match="must stay above 0"):
        dc.fit(dc.random_parameters("linear", "sigma", "id"), "classed ~ x", PANEL)


def test_a_scale_that_is_fixed_under_random_effects():
    fit = dc.fit(dc.random_effects("linear", "id"), "y ~ x", PANEL, fixed={"sigma": 1.2})
    assert_maximises(
        fit,
        ["Intercept", "x", "sigma_u"],
        lambda a, b, u: by_group(stats.norm.logpdf(Y, a + b * X + u * GRID, 1.2), NORMAL),
    )


def test_a_scale_that_is_fixed_in_one_class(classes):
    fit = dc.fit(CLASSES, "classed ~ x", PANEL, fixed={"class2.sigma": 0.6}, start=classes)
    names = [name for name in fit.params.index[:-1] if name != "class2.sigma"]
    assert_maximises(fit, names, lambda a, b, s, c, d, p: two_lines(a, b, s, c, d, 0.6, p))


def test_classes_start_from_the_plain_models_values(classes):
    plain = dc.fit("linear", "classed ~ x", PANEL)
    assert_same(dc.fit(CLASSES, "classed ~ x", PANEL, start=plain), classes, 1e-4)


def test_classes_that_start_in_the_wrong_order_end_in_the_right_one(classes):
    swap = {"class1": "class2", "class2": "class1"}
    start = classes.params.rename(lambda name: swap[name[:6]] + name[6:])
    assert_same(dc.fit(CLASSES, "classed ~ x", PANEL, start=dict(start)), classes, 1e-4)


def test_starts_are_compared_on_a_part_of_many_groups(classes, monkeypatch):
    monkeypatch.setattr("dcjax.heterogeneity.classes._ENOUGH_GROUPS", 70)
    fit = dc.fit(CLASSES, "classed ~ x", PANEL)
    assert_maximises(fit, list(fit.params.index[:-1]), two_lines)
    assert list(classes.class_table(np.arange(1, 3)).index) == [1, 2]


@pytest.mark.parametrize("method", ["bhhh", "lbfgs"])
def test_other_solvers_reach_the_same_maximum(effects, method):
    assert_same(dc.fit(EFFECTS, "b ~ x + z", PANEL, method=method), effects, 2e-3)


def test_the_chow_test_fits_each_part(effects):
    data = PANEL.assign(half=PANEL.id % 2)
    parts = [dc.fit(EFFECTS, "b ~ x + z", rows).loglik for _, rows in data.groupby("half")]
    test = dc.fit(EFFECTS, "b ~ x + z", data).chow_test("half")
    assert test.df == 4
    assert test.statistic == pytest.approx(2 * (sum(parts) - effects.loglik), abs=0.01)


def test_averages_given_the_outcomes(effects):
    a, b, c, u = effects.params[["Intercept", "x", "z", "sigma_u"]]
    chances = special.expit(a + b * X + c * PANEL[["z"]].to_numpy() + u * GRID)
    logs = pd.DataFrame(stats.bernoulli.logpmf(PANEL[["b"]], chances))
    joint = logs.groupby(PANEL.id.to_numpy()).transform("sum") + np.log(NORMAL)
    slopes = (special.softmax(joint, axis=1) * b * chances * (1 - chances)).sum(axis=1)
    found = effects.partial_effects("x", conditional=True)
    assert found.params["x"] == pytest.approx(slopes.mean(), rel=1e-4)
    assert found.se.isna().all()


def test_a_saved_mundlak_fit_of_ones_own_model_predicts_from_group_means(tmp_path):
    @dc.likelihood(outcome=dc.binary)
    def mine(y, index):
        return dc.special.log_ndtr((2 * y - 1) * index)

    fit = dc.fit(dc.random_effects(mine, "id", mundlak=True), "b ~ x", PANEL)
    fit.save(tmp_path / "fit")
    new, p = PANEL[::2], fit.params
    index = p.Intercept + p.x * new.x + p["group_mean(x)"] * new.groupby("id").x.transform("mean")
    expected = stats.norm.cdf(index / np.hypot(1, p.sigma_u))
    np.testing.assert_allclose(dc.load(tmp_path / "fit", mine).predict(new), expected, rtol=1e-7)


def test_group_means_are_over_the_rows_that_the_fit_uses():
    data = PANEL.assign(z=PANEL.z.mask(PANEL.z > 1))
    rows = data.dropna().assign(means=lambda rows: rows.groupby("id").x.transform("mean"))
    fit = dc.fit("linear", "y ~ x + z + group_mean(x)", data, panel="id")
    expected = np.linalg.lstsq(rows.assign(one=1)[["one", "x", "z", "means"]], rows.y)[0]
    np.testing.assert_allclose(fit.params[:4], expected, rtol=1e-7)


def test_a_likelihood_that_is_not_finite_names_the_group():
    @dc.likelihood(outcome=dc.continuous, z=dc.Column())
    def broken(y, index, z):
        return jnp.log(3.2 - z) - (y - index) ** 2

    ids = PANEL.id[PANEL.z > 3.2].unique()
    with pytest.raises(dc.NotFiniteError, match=rf"(?s)`id` = {min(ids)}.*starts with log"):
        dc.fit(dc.random_effects(broken, "id"), "y ~ x", PANEL)


def test_streamed_classes_with_weights_clusters_and_membership(tmp_path, monkeypatch):
    monkeypatch.setattr("dcjax.estimation.survey.PILOT_ROWS", 300)
    data = PANEL.sort_values("id")
    data.to_parquet(tmp_path / "panel.parquet", index=False)
    model = dc.latent_class("linear", 2, "id", membership="~ trait", starts=2)
    found, expected = (
        dc.fit(model, "classed ~ x", rows, weights="copies", cov=dc.cluster("firm"))
        for rows in (dc.stream(tmp_path / "panel.parquet", rows=600), data)
    )
    assert_same(found, expected, 1e-5)
    assert_same(found.class_shares(), expected.class_shares(), 1e-5)
    assert "300 by id" in str(found)


def test_drawn_shares_of_a_mixed_logit_have_about_the_errors_of_the_delta_method():
    model = dc.random_parameters(dc.model("conditional_logit", **SETS), "quality", "id", nodes=12)
    fit = dc.fit(model, "chosen ~ price + quality", SHOPPERS)
    drawn = fit.with_cov(dc.krinsky_robb(1_000)).margins()
    np.testing.assert_allclose(drawn.se, fit.margins().se, rtol=0.1)


def test_the_scale_of_sampling_weights_changes_nothing():
    model = dc.random_parameters("logit", "x", "id")
    small, large = (
        dc.fit(model, "b ~ x", PANEL.assign(w=PANEL.copies * scale), weights="w")
        for scale in (0.37, 1000)
    )
    assert_same(large, small, 1e-4)
    for name in ("draws", "simulation_error"):
        assert large.fit_measures()[name] == pytest.approx(small.fit_measures()[name], rel=1e-2)


def test_odds_ratios_need_utility_in_its_own_units():
    logit = dc.model("conditional_logit", **SETS)
    mixed = dc.random_parameters(logit, "quality", "id", nodes=12)
    for model in (logit, mixed):
        fit = dc.fit(model, "chosen ~ price + quality", SHOPPERS)
        assert fit.odds_ratios().params["price"] == pytest.approx(np.exp(fit.params["price"]))
    in_money = dc.model("conditional_logit", price="price", **SETS)
    with pytest.raises(dc.SpecificationError, match="not logarithms of odds"):
        dc.fit(in_money, "chosen ~ price + quality", SHOPPERS).odds_ratios()


def test_group_means_in_a_selected_equation_skip_the_rows_that_lack_the_column():
    data = PANEL.assign(
        trait=PANEL.trait.where(PANEL.b == 1) + PANEL.z, x=PANEL.x.mask(PANEL.z > 2)
    )
    rows = data[data.x.notna()]
    rows = rows.assign(means=rows.groupby("id").trait.transform("mean"))
    found, by_hand = (
        dc.fit(
            "heckman_two_step", {"outcome": f"y ~ {term}", "selection": "b ~ x"}, table, panel="id"
        )
        for term, table in (("group_mean(trait)", data), ("means", rows))
    )
    np.testing.assert_allclose(found.params, by_hand.params, rtol=1e-7)
