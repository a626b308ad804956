"""Fits with no regular maximum. Limits are statsmodels' fits of the rows or columns that remain."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import user_models
from conftest import assert_same, make_people

import dcjax as dc

BINARY = ["logit", "probit", "cloglog", "gompertz"]


def assert_limits(fit, peer, names):
    np.testing.assert_allclose(fit.params[names], peer.params[names], atol=1e-6)
    np.testing.assert_allclose(fit.se[names], peer.bse[names], rtol=1e-5)


@pytest.mark.parametrize("model", BINARY)
def test_complete_separation_names_just_the_variables_behind_it(people, model):
    data = people.assign(y=(people.age + 20 * people.x > 45) * 1)
    with pytest.raises(dc.SeparationError, match="`x` and `age` together predict"):
        dc.fit(model, "y ~ income + x + plan + age + female", data)
    with pytest.raises(dc.SeparationError, match="`female` alone predicts"):
        dc.fit(model, "y ~ x + female", people.assign(y=people.female))


def test_complete_separation_in_a_users_function(people):
    def loglik(p, row):
        index = p["a"] + p["b"] * row["x"] + p["c"] * row["age"]
        return dc.special.log_expit((2 * row["y"] - 1) * index)

    with pytest.raises(dc.SeparationError, match="`b` alone"):
        dc.mle(loglik, dict.fromkeys("abc", 0.0), people.assign(y=people.x > 0))


@pytest.mark.parametrize("model", BINARY)
@pytest.mark.parametrize("event", [0, 1])
def test_a_dummy_that_predicts_its_rows(people, model, event):
    data = people.assign(flag=(people.index < 9) * 1, y=people.y.mask(people.index < 9, event))
    with pytest.warns(dc.SeparationWarning, match=r"`flag` goes to .infinity.*9 rows \(0, 1, 2"):
        fit = dc.fit(model, "y ~ flag + x + age", data, cov="robust")
    assert fit.params["flag"] == (np.inf if event else -np.inf)
    assert fit.tidy().set_index("term").loc["flag"].iloc[1:].isna().all()
    if model == "logit":
        assert_limits(fit, smf.logit("y ~ x + age", data[9:]).fit(disp=0, cov_type="HC0"), ["x"])
    rest = dc.fit(model, "y ~ x + age", data[9:], cov="robust")
    np.testing.assert_allclose(fit.params.drop("flag"), rest.params, atol=1e-7)
    np.testing.assert_allclose(fit.se.drop("flag"), rest.se, rtol=1e-6)
    np.testing.assert_allclose(fit.predict()[:9], event, atol=1e-8)
    effects = fit.partial_effects()
    assert np.isnan([effects.params["flag"], effects.se["flag"]]).all()
    assert effects.params["x"] == pytest.approx(rest.partial_effects().params["x"] * 591 / 600)


def test_when_the_base_level_separates_the_other_levels_still_compare(people):
    data = people.assign(y=people.y.mask(people.plan == "a", 0))
    with pytest.warns(
        dc.SeparationWarning, match=r"`Intercept` goes to -inf.*`plan\[T.b\]` goes to \+inf"
    ):
        fit = dc.fit("logit", "y ~ x + plan", data)
    peer = smf.logit("y ~ x + plan", data[data.plan != "a"]).fit(disp=0)
    assert_limits(fit, peer, ["x"])
    gap = fit.delta(lambda p: {"plan[T.c]": p["plan[T.c]"] - p["plan[T.b]"], "b": p["plan[T.b]"]})
    assert_limits(gap, peer, ["plan[T.c]"])
    assert np.isnan(gap.params["b"])


def test_a_slope_within_separated_rows_is_not_determined(people):
    data = people.assign(y=people.y.mask(people.female == 1, 1))
    with pytest.warns(dc.SeparationWarning, match="`female:x` is not determined"):
        fit = dc.fit("logit", "y ~ female * x", data)
    assert fit.params["female"] == np.inf
    assert_limits(fit, smf.logit("y ~ x", data[data.female == 0]).fit(disp=0), ["Intercept", "x"])


def test_separation_in_a_users_count_function(people):
    def loglik(p, row):
        index = p["Intercept"] + p["x"] * row["x"] + p["flag"] * row["flag"]
        return row["visits"] * index - jnp.exp(index)

    data = people.assign(flag=(people.visits == 0) & (people.age < 25))
    with pytest.warns(dc.SeparationWarning, match=f"`flag` goes to -inf.* {data.flag.sum()} rows"):
        fit = dc.mle(loglik, dict.fromkeys(["Intercept", "x", "flag"], 0.0), data)
    assert_limits(fit, smf.poisson("visits ~ x", data[~data.flag]).fit(disp=0), ["Intercept", "x"])


def test_separation_of_a_few_rows_among_very_many():
    data = make_people(250_000)
    data["flag"] = ((data.y == 1) & (data.index % 40_000 == 2_001)) * 1
    with pytest.warns(dc.SeparationWarning, match="`flag` goes to"):
        fit = dc.fit("logit", "y ~ x + flag", data)
    assert_limits(fit, smf.logit("y ~ x", data[data.flag == 0]).fit(disp=0), ["Intercept", "x"])


def test_separation_in_ordered_multinomial_and_censored_models(people):
    top = people.index < 10
    data = people.assign(
        flag=top * 1,
        grade=np.where(top, 2, np.digitize(people.wage, [0, 1.5])),
        plan=people.plan.mask(top & (people.plan == "c"), "a"),
        wage=people.wage.clip(lower=0) * ~top,
    )
    for model, outcome, name, limit in [
        (user_models.ordered_probit, "grade", "flag", np.inf),
        ("multinomial_logit", "plan", "c.flag", -np.inf),
        (user_models.tobit, "wage", "flag", -np.inf),
    ]:
        with pytest.warns(dc.SeparationWarning, match=f"`{name}` goes to"):
            fit = dc.fit(model, f"{outcome} ~ x + flag", data)
        assert fit.params[name] == limit
        assert np.isfinite(fit.se.drop(name)).all()


def test_a_steep_fit_is_no_false_alarm():
    x = np.linspace(-1, 1, 400)
    y = (x > 0) * 1
    y[[199, 200]] = 1, 0
    data = pd.DataFrame({"x": x, "y": y})
    with np.errstate(all="ignore"):
        peer = smf.logit("y ~ x", data).fit(disp=0, maxiter=100)
    assert_same(dc.fit("logit", "y ~ x", data), peer, 1e-6)


@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_the_last_of_collinear_columns_is_omitted(people, precision):
    data = people.assign(total=people.x + people.income).astype(
        dict.fromkeys(["x", "income", "total"], precision)
    )
    with pytest.warns(dc.IdentificationWarning, match="`total` is collinear with `x` and `income`"):
        fit = dc.fit("logit", "y ~ x + income + total + age", data)
    assert_same(fit, smf.logit("y ~ x + income + age", data).fit(disp=0))
    assert list(fit.partial_effects().params.index) == ["x", "income", "age"]


def test_a_new_row_that_breaks_a_collinearity_cannot_be_predicted(people):
    data = people[(people.plan != "c") | (people.female == 0)]
    with pytest.warns(dc.IdentificationWarning, match="zero on every row"):
        fit = dc.fit("logit", "y ~ plan * female", data)
    new = pd.DataFrame({"plan": ["c", "c"], "female": [0, 1]})
    with pytest.warns(dc.IdentificationWarning, match="cannot predict row 1"):
        np.testing.assert_allclose(fit.predict(new), [data.y[data.plan == "c"].mean(), np.nan])
    assert list(fit.partial_effects().params.isna()) == [False, True, True]


def test_collinearity_that_fails_on_one_row_of_many_is_none():
    data = make_people(30_000)
    data["almost"] = data.x + (data.index == 12_346)
    assert_same(
        dc.fit("poisson", "income ~ x + almost", data, cov="observed"),
        smf.poisson("income ~ x + almost", data).fit(disp=0),
        1e-5,
    )


@pytest.mark.parametrize(
    ("shift", "unit", "degree"), [(1.7e9, 86_400, 2), (2_000, 1, 3), (0, 1e5, 3)]
)
def test_badly_scaled_columns_simply_fit(people, shift, unit, degree):
    formula = "y ~ " + " + ".join(f"I(t ** {power})" for power in range(1, degree + 1))
    plain = people.assign(t=people.age - 45)
    fit = dc.fit("logit", formula, plain.assign(t=shift + unit * plain.t))
    peer = smf.logit(formula, plain).fit(disp=0)
    assert fit.loglik == pytest.approx(peer.llf, abs=1e-6)
    assert fit.se.iloc[-1] * unit**degree == pytest.approx(peer.bse.iloc[-1], rel=1e-6)
    effect, expected = fit.partial_effects(), dc.fit("logit", formula, plain).partial_effects()
    np.testing.assert_allclose(
        unit * effect.tidy().iloc[0, 1:3], expected.tidy().iloc[0, 1:3], rtol=1e-5
    )


@pytest.mark.parametrize("level", [lambda p: p["a"] + p["b"], lambda p: p["a"] * jnp.exp(p["b"])])
def test_a_flat_direction_is_named_and_the_rest_are_valid(people, level):
    def loglik(p, row):
        return dc.special.log_expit((2 * row["y"] - 1) * (level(p) + p["x"] * row["x"]))

    with pytest.warns(dc.IdentificationWarning, match="`a` and `b` are not identified"):
        fit = dc.mle(loglik, {"a": 1.0, "b": 0.0, "x": 0.0}, people)
    peer = smf.logit("y ~ x", people).fit(disp=0)
    assert fit.params[["a", "b"]].isna().all() and fit.se[["a", "b"]].isna().all()
    assert_limits(fit, peer, ["x"])
    assert_limits(fit.delta(lambda p: {"Intercept": level(p)}), peer, ["Intercept"])


def test_a_parameter_that_is_never_used_is_named(people):
    with pytest.warns(dc.IdentificationWarning, match="`spare` is not identified"):
        fit = dc.mle(
            lambda p, row: -((row["x"] - p["m"]) ** 2), {"m": 0.0, "spare": dc.Positive()}, people
        )
    assert fit.params["m"] == pytest.approx(people.x.mean())


def test_a_probit_with_a_free_scale_is_not_identified(people):
    @dc.likelihood(outcome=dc.binary, sigma=dc.Positive())
    def scaled(y, index, sigma):
        return dc.special.log_ndtr((2 * y - 1) * index / sigma)

    with pytest.warns(dc.IdentificationWarning, match="`Intercept`, `x` and `sigma` are not"):
        fit = dc.fit(scaled, "y ~ x", people)
    expected = smf.probit("y ~ x", people).fit(disp=0).get_margeff()
    np.testing.assert_allclose(
        fit.partial_effects().tidy().iloc[0, 1:3].astype(float),
        [*expected.margeff, *expected.margeff_se],
        rtol=1e-5,
    )


@pytest.mark.parametrize("power", [2, 3])
def test_a_start_on_a_saddle_is_left(people, power):
    # At 0 the gradient vanishes. With the cube, so does the Hessian.
    fit = dc.mle(lambda root, row: -((row["income"] - root**power) ** 2), 0.0, people)
    assert fit.params.item() ** power == pytest.approx(people.income.mean())


def underdispersed(people, seed):
    return people.assign(visits=np.random.default_rng(seed).binomial(6, 0.5, len(people)))


def test_rounding_error_at_a_boundary_never_passes_for_a_maximum(people):
    # The textbook formula is all noise near alpha = 0, which can make the slope exactly 0.
    for seed in range(40):
        with pytest.raises((dc.DcjaxWarning, dc.BoundaryError), match="`alpha`"):
            dc.fit(user_models.negbin2, "visits ~ x", underdispersed(people, seed))


def test_a_dispersion_at_zero_gives_the_reduced_models_errors(people):
    data = underdispersed(people, 0)
    with pytest.warns(dc.BoundaryWarning, match="`alpha` is at 0"):
        fit = dc.fit(user_models.negbin2, "visits ~ x", data)
    assert fit.params["alpha"] == 0 and np.isnan(fit.se["alpha"])
    assert_limits(fit, smf.poisson("visits ~ x", data).fit(disp=0), ["Intercept", "x"])
    assert np.isnan(fit.delta(lambda p: 2 * p["alpha"]).se.item())


def test_a_start_near_a_boundary_that_is_not_the_maximum_is_left(people):
    def loglik(p, row):
        variance = 0.1 + p["extra"]
        return -(row["x"] ** 2) / variance / 2 - jnp.log(variance) / 2

    fit = dc.mle(loglik, {"extra": dc.Positive()}, people, start_from={"extra": 1e-30})
    assert fit.params["extra"] == pytest.approx((people.x**2).mean() - 0.1)


def test_two_variances_that_only_add_up_are_not_mistaken_for_a_boundary(people):
    def loglik(p, row):
        variance = p["a"] + p["b"]
        return -(row["x"] ** 2) / variance / 2 - jnp.log(variance) / 2

    with pytest.warns(dc.IdentificationWarning, match="`a` and `b` are not identified"):
        dc.mle(loglik, {"a": dc.Positive(20.0), "b": dc.Positive(50.0)}, people)


def test_no_excess_zeros_are_not_called_separation(people):
    data = people.assign(visits=np.random.default_rng(0).binomial(4, 0.4, len(people)))
    with pytest.warns(dc.SeparationWarning, match="`zero.Intercept` goes to -inf.*simpler model"):
        fit = dc.fit("zero_inflated_poisson", {"count": "visits ~ x", "zero": "1"}, data)
    assert not any("perfectly" in note or "separation" in note for note in fit.notes)
    peer = smf.poisson("visits ~ x", data).fit(disp=0)
    np.testing.assert_allclose(fit.params[:2], peer.params, atol=1e-6)


def test_a_share_at_zero(people):
    with pytest.warns(dc.BoundaryWarning, match="`share1` is at 0"):
        fit = dc.mle(
            lambda p, row: jnp.log(p["share"][row["copies"]]), {"share": dc.Simplex(4)}, people
        )
    shares = np.bincount(people.copies) / len(people)
    np.testing.assert_allclose(fit.params, shares, atol=1e-9)
    np.testing.assert_allclose(
        fit.se[1:], np.sqrt(shares * (1 - shares) / len(people))[1:], rtol=1e-6
    )


def test_a_correlation_at_one_withholds_every_error(people):
    def loglik(p, row):
        return -((row["income"] + 1 - p["rho"]) ** 2) - (row["x"] - p["mean"]) ** 2

    with pytest.warns(dc.BoundaryWarning, match="`rho` is at 1.*all are withheld"):
        fit = dc.mle(loglik, {"mean": 0.0, "rho": dc.Correlation()}, people, cov="robust")
    assert fit.params["rho"] == 1 and fit.se.isna().all()


def test_a_perfect_linear_fit_has_no_maximum(people):
    with pytest.raises(dc.BoundaryError, match="`sigma` goes to 0"):
        dc.fit(
            "linear", "wage ~ x + age", people.assign(wage=0.1 + 0.3 * people.x - people.age / 7)
        )


@pytest.mark.parametrize("formula", ["exact ~ x", "exact ~ x + age"])
def test_an_exact_fit_is_a_boundary_even_where_sigma_underflows(people, formula):
    with pytest.raises(dc.BoundaryError, match="`sigma` goes to 0"):
        dc.fit("linear", formula, people.assign(exact=1 + 2 * people.x))
