"""The bootstrap, Krinsky-Robb, profile intervals and random regressors."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import make_people
from scipy import optimize, special, stats

import dcjax as dc
from dcjax.engine import run

DATA = make_people()
FORMULA = "y ~ x + female"
PEER = smf.logit(FORMULA, DATA).fit(disp=0)
X = PEER.model.exog


def average_slope(beta, x=X):
    p = special.expit(x @ beta)
    return (p * (1 - p) * beta[1]).mean()


@pytest.mark.parametrize("cluster", [None, "firm"])
def test_replicates_are_statsmodels_fits_of_the_same_resamples(cluster):
    fit = dc.fit("logit", FORMULA, DATA, cov=dc.bootstrap(20, cluster), seed=5)
    random, codes = np.random.default_rng(5), DATA[cluster] if cluster else DATA.index
    size, expected = codes.max() + 1, []
    for _ in range(20):
        rows = np.repeat(
            DATA.index, np.bincount(random.integers(size, size=size), minlength=size)[codes]
        )
        expected.append(sm.Logit(DATA.y[rows], X[rows]).fit(disp=0).params)
    np.testing.assert_allclose((fit.draws - np.array(expected)) / PEER.bse, 0, atol=1e-3)
    np.testing.assert_allclose(fit.se, np.std(expected, axis=0, ddof=1), rtol=1e-3)
    slopes = [average_slope(beta) for beta in fit.draws.to_numpy()]
    np.testing.assert_allclose(fit.partial_effects("x").draws["x"], slopes)


def test_the_bootstrap_is_seeded_and_compiles_once():
    fit = dc.fit("logit", FORMULA, DATA)
    first = fit.with_cov(dc.bootstrap(199, "firm"))
    compilations = run._compile.cache_info().misses
    assert first.draws.equals(fit.with_cov(dc.bootstrap(199, "firm")).draws)
    assert not first.se.equals(fit.with_cov(dc.bootstrap(50, "year", seed=1)).se)
    assert run._compile.cache_info().misses == compilations
    np.testing.assert_allclose(first.conf_int().T, np.sort(first.draws, axis=0)[[4, 194]])


def test_frequency_weights_resample_the_rows_they_stand_for():
    cells = DATA.groupby(["y", "female"]).size().reset_index(name="n")
    fit = dc.fit(
        "logit", "y ~ female", cells, weights="n", weight_type="frequency", cov=dc.bootstrap(400)
    )
    # Woolf's error of a log odds ratio, within three errors of simulation.
    assert fit.se["female"] == pytest.approx(np.sqrt((1 / cells.n).sum()), rel=3 / np.sqrt(800))


@pytest.mark.parametrize("model", ["logit", "linear"])
def test_replicates_that_lose_or_separate_a_rare_dummy_are_counted(model):
    rare = np.r_[np.flatnonzero(DATA.y)[:1], np.flatnonzero(1 - DATA.y)[:2]]
    fit = dc.fit(model, "y ~ x + rare", DATA.assign(rare=DATA.index.isin(rare)))
    random = np.random.default_rng(0)
    drawn = (
        np.array(
            [np.bincount(random.integers(600, size=600), minlength=600)[rare] for _ in range(40)]
        )
        > 0
    )
    fine = drawn[:, 0] & drawn[:, 1:].any(axis=1) if model == "logit" else drawn.any(axis=1)
    with pytest.warns(
        dc.DcjaxWarning, match=f"{40 - fine.sum()} of 40 bootstrap replicates failed"
    ):
        assert len(fit.with_cov(dc.bootstrap(40)).draws) == fine.sum()


def test_groups_are_resampled_whole():
    fit = dc.mle(
        lambda m, rows, present: -(present * (rows["x"] - m) ** 2).sum(), 0.0, DATA, group="firm"
    )
    random, totals = (
        np.random.default_rng(0),
        DATA.groupby("firm").x.agg(["sum", "size"]).to_numpy(),
    )
    expected = [np.divide(*totals[random.integers(40, size=40)].sum(axis=0)) for _ in range(10)]
    np.testing.assert_allclose(fit.with_cov(dc.bootstrap(10)).draws["params"], expected, atol=1e-6)


def test_krinsky_robb_draws_from_the_fits_covariance():
    clustered = dc.fit("logit", FORMULA, DATA, cov=dc.cluster("firm"))
    fit = clustered.with_cov(dc.krinsky_robb(5_000))
    np.testing.assert_allclose(fit.se, clustered.se, rtol=3 / np.sqrt(10_000))
    draws = fit.draws.to_numpy()
    assert fit.partial_effects("x").se["x"] == pytest.approx(
        np.std([average_slope(b) for b in draws], ddof=1)
    )
    ratio = fit.delta(lambda p: p["x"] / p["female"]).conf_int(0.9).iloc[0]
    np.testing.assert_allclose(
        ratio, stats.mstats.mquantiles(draws[:, 1] / draws[:, 2], [0.05, 0.95], 0, 0)
    )
    small = dc.fit("linear", "wage ~ 1", DATA.head(2), cov=dc.krinsky_robb())
    assert small.draws["sigma"].min() > 0


def profile_limits(loglik_at, estimate, reach):
    def excess(value):
        return 2 * (PEER.llf - loglik_at(value)) - stats.chi2.ppf(0.95, 1)

    return [optimize.brentq(excess, estimate, end, xtol=1e-12) for end in reach]


def test_profile_intervals_for_a_coefficient_a_ratio_and_an_effect():
    fit, beta = dc.fit("logit", FORMULA, DATA), PEER.params.to_numpy()

    def with_slope(value):
        return sm.Logit(DATA.y, X[:, [0, 2]], offset=value * X[:, 1]).fit(disp=0).llf

    np.testing.assert_allclose(
        fit.conf_int(method="profile").loc["x"],
        profile_limits(with_slope, beta[1], (0, 2)),
        rtol=1e-6,
    )
    curve = fit.profile("x")
    np.testing.assert_allclose(
        curve.loglik, [with_slope(value) for value in curve.value], atol=1e-7
    )

    def with_ratio(value):
        return (
            sm.Logit(DATA.y, np.column_stack([X[:, 0], X[:, 1] + value * X[:, 2]])).fit(disp=0).llf
        )

    ratio = fit.delta(lambda p: p["female"] / p["x"]).conf_int(method="profile").iloc[0]
    np.testing.assert_allclose(
        ratio, profile_limits(with_ratio, beta[2] / beta[1], (-9, 9)), rtol=1e-5
    )

    def with_effect(value):
        constraint = {"type": "eq", "fun": lambda b: average_slope(b) - value}
        return -optimize.minimize(
            lambda b: -PEER.model.loglike(b), beta, constraints=constraint, tol=1e-12
        ).fun

    effect = fit.partial_effects("x").conf_int(method="profile").iloc[0]
    np.testing.assert_allclose(
        effect, profile_limits(with_effect, average_slope(beta), (0.02, 0.22)), rtol=1e-5
    )


def test_a_ratio_whose_denominator_may_be_zero_has_an_unbounded_profile_interval():
    fit = dc.fit("logit", "y ~ x + w", DATA)
    assert fit.tidy().p_value.iloc[-1] > 0.05
    assert (
        np.isinf(fit.delta(lambda p: p["x"] / p["w"]).conf_int(method="profile")).sum(axis=None)
        == 1
    )


def test_a_profile_interval_may_end_on_the_boundary():
    def loglik(p, row):
        return dc.special.log_normal_pdf(row["z"] - p["mean"])

    fit = dc.mle(loglik, {"mean": dc.Positive()}, {"z": np.array([-0.5, 0.1, 0.4, 1.2])})
    np.testing.assert_allclose(
        fit.conf_int(method="profile").iloc[0], [0, 0.3 + stats.norm.ppf(0.975) / 2], atol=1e-6
    )


def test_random_regressors_add_their_sampling_variation():
    fit, beta, cov = (
        dc.fit("logit", FORMULA, DATA),
        PEER.params.to_numpy(),
        PEER.cov_params().to_numpy(),
    )
    p = PEER.predict()
    gradient = optimize.approx_fprime(beta, average_slope, 1e-7)
    own = (p * (1 - p) * beta[1] - average_slope(beta)) / 600
    assert fit.partial_effects("x", unconditional=True).se["x"] == pytest.approx(
        np.sqrt(gradient @ cov @ gradient + own @ own), rel=1e-5
    )
    sums = pd.Series(own + PEER.model.score_obs(beta) @ cov @ gradient).groupby(DATA.firm).sum()
    clustered = fit.with_cov(dc.cluster("firm")).partial_effects("x", unconditional=True)
    assert clustered.se["x"] == pytest.approx(np.sqrt(sums @ sums * 40 / 39), rel=1e-5)
    # A logit's mean prediction is the share of events, whose error is known.
    share = fit.with_cov(dc.bootstrap(800)).margins(unconditional=True).se.item()
    assert share == pytest.approx(DATA.y.std() / np.sqrt(600), rel=3 / np.sqrt(1_600))


def test_invalid_resampling_is_refused():
    with pytest.raises(dc.SpecificationError, match=r"dc\.bootstrap"):
        dc.fit("logit", FORMULA, DATA, cov="robust").conf_int(method="profile")
    with pytest.raises(dc.SpecificationError, match="cannot be resampled"):
        dc.mle(
            lambda m, data: -((data["x"] - m) ** 2),
            0.0,
            DATA,
            whole_sample=True,
            cov=dc.bootstrap(),
        )
    with pytest.raises(dc.SpecificationError, match="own rows"):
        dc.fit("logit", FORMULA, DATA).partial_effects(at="means", unconditional=True)
