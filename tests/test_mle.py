"""`dc.mle` in its three forms, and the kinds of parameter. Expected values are closed forms."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from conftest import assert_same
from scipy import optimize, special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from user_models import ordered_probit

import dcjax as dc


def normal(params, row):
    z = (row["wage"] - params["mu"]) / params["sigma"]
    return -0.5 * z**2 - jnp.log(params["sigma"]) - 0.5 * jnp.log(2 * jnp.pi)


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
def test_a_normal_sample_on_any_scale(people, scale):
    data = people.assign(wage=people.wage * scale, unused=np.nan)
    fit = dc.mle(normal, {"sigma": dc.Positive(1.0), "mu": 0.0}, data)
    n, sd = len(data), data.wage.std(ddof=0)
    assert list(fit.params.index) == ["sigma", "mu"]
    np.testing.assert_allclose(fit.params, [sd, data.wage.mean()], rtol=1e-9)
    np.testing.assert_allclose(fit.se, [sd / np.sqrt(2 * n), sd / np.sqrt(n)], rtol=1e-7)
    assert fit.loglik == pytest.approx(stats.norm.logpdf(data.wage, data.wage.mean(), sd).sum())
    margin = np.exp(stats.norm.ppf(0.975) / np.sqrt(2 * n))
    np.testing.assert_allclose(fit.conf_int().loc["sigma"], [sd / margin, sd * margin], rtol=1e-7)


def test_a_matrix_in_a_dict_of_arrays_with_effects(people):
    def index(beta, row):
        return row["x"] @ beta

    matrix = np.column_stack([np.ones(len(people)), people.x, people.female])
    fit = dc.mle(
        lambda beta, row: dc.special.log_expit((2 * row["y"] - 1) * index(beta, row)),
        jnp.zeros(3),
        {"y": people.y.to_numpy(), "x": matrix},
        predict=lambda beta, row: dc.special.expit(index(beta, row)),
    )
    matrix[:] = 0
    peer = smf.logit("y ~ x + female", people).fit(disp=0)
    np.testing.assert_allclose(fit.params, peer.params)
    np.testing.assert_allclose(fit.predict(), peer.predict())
    effects, expected = fit.partial_effects(["x[1]", "x[2]"]), peer.get_margeff(dummy=True)
    np.testing.assert_allclose(effects.params, expected.margeff)
    np.testing.assert_allclose(effects.se, expected.margeff_se, rtol=1e-6)


def test_any_pytree_and_integer_columns_as_indices(people):
    class Params(NamedTuple):
        means: list
        rest: dict

    def loglik(p, row):
        return normal({"mu": p.means[row["female"]], "sigma": p.rest["sigma"]}, row)

    fit = dc.mle(loglik, Params([0.0, 0.0], {"sigma": dc.Positive()}), people)
    assert list(fit.params.index) == ["means[0]", "means[1]", "rest.sigma"]
    np.testing.assert_allclose(fit.params[:2], people.groupby("female").wage.mean())
    assert fit.delta(lambda p: p["means"].sum()).params.item() == pytest.approx(
        fit.params[:2].sum()
    )


def test_a_cubic_in_the_calendar_year_needs_no_formula_to_rescale_it(people):
    def loglik(b, row):
        index = b[0] + b[1] * row["year"] + b[2] * row["year"] ** 2 + b[3] * row["year"] ** 3
        return row["visits"] * index - jnp.exp(index)

    fit = dc.mle(loglik, np.zeros(4), people)
    peer = smf.poisson("visits ~ t + I(t**2) + I(t**3)", people.assign(t=people.year - 2012)).fit(
        disp=0
    )
    assert fit.params.iloc[3] == pytest.approx(peer.params.iloc[3], rel=1e-5)
    assert fit.se.iloc[3] == pytest.approx(peer.bse.iloc[3], rel=1e-5)


def exact_groups(p, rows):
    return rows["visits"] @ jax.nn.log_softmax(p["x"] * rows["x"])


def padded_groups(p, rows, present):
    return jnp.sum(
        rows["visits"] * jax.nn.log_softmax(p["x"] * rows["x"], where=present), where=present
    )


@pytest.mark.parametrize(("loglik", "rows"), [(exact_groups, 50), (padded_groups, 600)])
def test_groups_of_uneven_size_in_any_order(people, loglik, rows):
    data = people.head(rows)
    fit = dc.mle(loglik, {"x": 0.0}, data, group="firm")
    # Conditioning on each group's total gives the slope and error of a Poisson with dummies.
    useful = data[data.groupby("firm").visits.transform("sum") > 0]
    peer = smf.poisson("visits ~ x + C(firm)", useful).fit(disp=0)
    np.testing.assert_allclose([fit.params["x"], fit.se["x"]], [peer.params["x"], peer.bse["x"]])
    # The independent unit is the group.
    p = data.groupby("firm").x.transform(lambda x: special.softmax(fit.params["x"] * x))
    total = data.groupby("firm").visits.transform("sum")
    scores = ((data.visits - total * p) * data.x).groupby(data.firm).sum()
    assert fit.with_cov("robust").se["x"] == pytest.approx(
        fit.se["x"] ** 2 * np.linalg.norm(scores)
    )


@pytest.mark.parametrize("option", [{"weights": "w"}, {"cov": dc.cluster("year")}])
def test_weights_and_clusters_may_not_cut_through_a_group(people, option):
    with pytest.raises(dc.DataError, match="varies within `firm` = 0, 1"):
        dc.mle(padded_groups, {"x": 0.0}, people, group="firm", **option)


def garch(p, data):
    def step(variance, shock):
        return p["omega"] + p["alpha"] * shock**2 + p["beta"] * variance, variance

    _, variances = jax.lax.scan(step, jnp.var(data["r"]), data["r"])
    return -0.5 * (jnp.log(2 * jnp.pi * variances) + data["r"] ** 2 / variances)


def test_a_recursion_over_the_whole_sample():
    random, r, variance = np.random.default_rng(0), np.empty(1500), 1.0
    for t in range(len(r)):
        r[t] = np.sqrt(variance) * random.normal()
        variance = 0.1 + 0.15 * r[t] ** 2 + 0.75 * variance

    def contributions(p):
        from scipy.signal import lfilter

        variances = lfilter([1], [1, -p[2]], np.r_[r.var(), p[0] + p[1] * r[:-1] ** 2])
        return stats.norm.logpdf(r, scale=np.sqrt(variances))

    options = {"xatol": 1e-9, "fatol": 1e-12}
    best = optimize.minimize(
        lambda p: -contributions(p).sum(), [0.1, 0.1, 0.8], method="Nelder-Mead", options=options
    ).x
    start = {"omega": dc.Positive(0.5), "alpha": dc.Interval(0, 1), "beta": dc.Interval(0, 1)}
    data = pd.DataFrame({"r": r, "day": range(len(r))}).sample(frac=1, random_state=0)
    fit = dc.mle(garch, start, data, whole_sample=True, time="day", cov="opg")
    np.testing.assert_allclose(fit.params, best, rtol=1e-5)
    scores = (
        np.array([contributions(best + s) - contributions(best - s) for s in 1e-6 * np.eye(3)])
        / 2e-6
    )
    np.testing.assert_allclose(fit.cov, np.linalg.inv(scores @ scores.T), rtol=1e-4)
    with pytest.raises(dc.DataError, match=r"cannot leave.*row 5"):
        dc.mle(garch, start, data.assign(r=data.r.mask(data.day == 5)), whole_sample=True)


def test_shares_on_a_simplex(people):
    def fit(**options):
        return dc.mle(
            lambda p, row: jnp.log(p["share"][row["copies"] - 1]),
            {"share": dc.Simplex(3)},
            people,
            **options,
        )

    shares = people.copies.value_counts(normalize=True).sort_index().to_numpy()
    np.testing.assert_allclose(fit().params[["share1", "share2", "share3"]], shares)
    np.testing.assert_allclose(fit().se, np.sqrt(shares * (1 - shares) / len(people)), rtol=1e-7)
    np.testing.assert_allclose(
        fit(fixed={"share1": 0.5}).params, [0.5, *(shares[1:] / shares[1:].sum() / 2)]
    )


def test_a_correlation_matrix():
    truth = np.array([[1, 0.9, -0.5], [0.9, 1, -0.3], [-0.5, -0.3, 1]])
    draws = np.random.default_rng(0).multivariate_normal(np.zeros(3), truth, 200)
    draws -= draws.mean(axis=0)

    def loglik(p, row):
        cov = p["rho"] * jnp.outer(p["sd"], p["sd"])
        return jax.scipy.stats.multivariate_normal.logpdf(row["z"], jnp.zeros(3), cov)

    fit = dc.mle(
        loglik, {"rho": dc.Correlation(size=3), "sd": dc.Positive(np.ones(3))}, {"z": draws}
    )
    rho = np.corrcoef(draws.T)[np.tril_indices(3, -1)]
    names = ["rho[1,0]", "rho[2,0]", "rho[2,1]"]
    np.testing.assert_allclose(fit.params[names], rho)
    np.testing.assert_allclose(fit.se[names], (1 - rho**2) / np.sqrt(200), rtol=1e-6)
    fisher = np.tanh(np.arctanh(rho) + stats.norm.ppf(0.975) / np.sqrt(200))
    np.testing.assert_allclose(fit.conf_int().conf_high[names], fisher, rtol=1e-6)


def test_ordered_cut_points_can_be_fixed_anywhere(people):
    data = people.assign(grade=np.digitize(people.wage, [-0.5, 0.5, 1.5, 2.5]))
    fit = dc.fit(ordered_probit, "grade ~ x", data)
    peer = OrderedModel(data.grade, data[["x"]]).fit(method="newton", disp=0)
    cuts = peer.model.transform_threshold_params(peer.params)[1:-1]
    np.testing.assert_allclose(fit.params, [peer.params["x"], *cuts], atol=1e-6)
    for names in (["cut2"], ["cut1", "cut4"], ["cut3", "x"]):
        held = dc.fit(ordered_probit, "grade ~ x", data, fixed=dict(fit.params[names]))
        np.testing.assert_allclose(held.params, fit.params, atol=1e-8)
    with pytest.raises(dc.SpecificationError, match="increasing"):
        dc.fit(ordered_probit, "grade ~ x", data, fixed={"cut1": 1, "cut3": 0})


def test_a_vector_index_has_coefficients_for_each_level(people):
    fit = dc.fit("multinomial_logit", "plan ~ x + y", people)
    peer = smf.mnlogit(
        "code ~ x + y", people.assign(code=pd.factorize(people.plan, sort=True)[0])
    ).fit(disp=0)
    assert list(fit.params.index[2:4]) == ["b.y", "c.Intercept"]
    np.testing.assert_allclose(fit.params, peer.params.T.stack(), atol=1e-9)
    np.testing.assert_allclose(fit.se, peer.bse.T.stack(), rtol=1e-7)
    np.testing.assert_allclose(
        fit.partial_effects("x").params, peer.get_margeff().margeff[0], atol=1e-10
    )


def test_a_column_as_an_argument(people):
    @dc.likelihood(outcome=dc.count, time=dc.Column("income"))
    def rate(y, index, time):
        return y * (index + jnp.log(time)) - time * jnp.exp(index)

    peer = smf.poisson("visits ~ x", people, exposure=people.income).fit(disp=0)
    assert_same(dc.fit(rate, "visits ~ x", people), peer)


@pytest.mark.parametrize(
    "make",
    [
        lambda: dc.Positive(0.0),
        lambda: dc.Interval(0, 1, 2),
        lambda: dc.Ordered([1.0, 0.0]),
        lambda: dc.Simplex([0.5, 0.6]),
        lambda: dc.Correlation(-0.9, size=3),
    ],
)
def test_a_start_out_of_range_is_refused(make):
    with pytest.raises(dc.DefinitionError, match="cannot start"):
        make()
