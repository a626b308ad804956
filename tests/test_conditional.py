"""Conditional estimators, and the tests that choose between them, pooling and random effects."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from panel_samples import COLUMNS, changing, dummies, make_panel
from scipy import optimize, stats
from scipy.special import expit, logsumexp

import dcjax as dc
from dcjax_models.conditional import _logit

PANEL = make_panel()
LOGIT = dc.model("conditional_fe_logit", group="id")


@pytest.fixture(scope="module")
def logit():
    return dc.fit(LOGIT, "y ~ x + d", PANEL.sample(frac=1, random_state=0))


def test_logit_agrees_with_clogit(logit):
    # R, survival 3.8-12: clogit(y ~ x + d + strata(id), eps = 1e-13) on PANEL.
    np.testing.assert_allclose(logit.params, [0.88175419364, -0.0055323047843], atol=1e-8)
    np.testing.assert_allclose(logit.se, [0.14268129908, 0.24036359352], rtol=1e-7)
    assert logit.loglik == pytest.approx(-148.86942533, abs=1e-8)
    assert logit.notes == [
        "10 groups of `id` (80 rows) left out, because the outcome never changes."
    ]


@pytest.mark.parametrize(("periods", "events"), [(6, 1), (6, 4), (1200, 3), (1200, 700)])
@pytest.mark.parametrize("spread", [1, 40])
def test_the_recursion_holds_for_long_panels_and_extreme_indices(periods, events, spread):
    random = np.random.default_rng(0)
    index, y = 500 + spread * random.normal(size=periods), random.permutation(periods) < events
    # The logarithm of the sum over all sequences with each number of events.
    sums = np.append(0, np.full(events, -np.inf))
    for each in index:
        sums[1:] = np.logaddexp(sums[1:], sums[:-1] + each)
    with jax.enable_x64(True):
        padded = (
            np.append(y, [1.0, 0.0]),
            np.append(index, [0, 0]),
            np.arange(periods + 2) < periods,
        )
        found = float(jax.jit(_logit)(*padded))
    assert found == pytest.approx(index @ y - sums[-1], rel=1e-10, abs=1e-8)


def test_groups_of_different_sizes_maximise_the_sum_over_sequences():
    data = changing(PANEL.sample(frac=0.6, random_state=0))

    def loglik(beta):
        total = 0.0
        for _, rows in data.groupby("id"):
            index = rows[COLUMNS].to_numpy() @ beta
            sums = [sum(each) for each in itertools.combinations(index, rows.y.sum())]
            total += index @ rows.y - logsumexp(sums)
        return total

    fit = dc.fit(LOGIT, "y ~ x + d", data)
    assert fit.loglik == pytest.approx(loglik(fit.params), abs=1e-9)
    np.testing.assert_allclose(optimize.approx_fprime(fit.params, loglik), 0, atol=1e-4)


def test_group_constants_match_each_groups_number_of_events(logit):
    chances = expit(PANEL[COLUMNS] @ logit.params + PANEL.id.map(logit.group_effects()))
    np.testing.assert_allclose((chances - PANEL.y).groupby(PANEL.id).sum(), 0, atol=1e-7)


def test_poisson_equals_the_model_with_dummies():
    data = PANEL[PANEL.groupby("id")["count"].transform("sum") > 0]
    design = np.hstack([data[COLUMNS], dummies(data, ["id"])])
    dense = sm.GLM(data["count"].to_numpy(), design, sm.families.Poisson()).fit(tol=1e-13)
    fit = dc.fit(dc.model("conditional_fe_poisson", group="id"), "count ~ x + d", PANEL)
    np.testing.assert_allclose(fit.params, dense.params[:2], atol=1e-8)
    np.testing.assert_allclose(fit.se, dense.bse[:2], rtol=1e-6)
    totals = data.groupby("id")["count"].sum()
    assert fit.loglik == pytest.approx(dense.llf - stats.poisson.logpmf(totals, totals).sum())


def test_exponential_maximises_the_density_of_the_shares():
    # Each duration times its hazard is standard exponential, so their shares are Dirichlet(1).
    def loglik(beta):
        index = (PANEL[COLUMNS].to_numpy() @ beta).reshape(-1, 8)
        shares = PANEL.spell.to_numpy().reshape(-1, 8)
        shares = shares / shares.sum(axis=1, keepdims=True)
        return np.sum(np.log(5040) + index.sum(axis=1) - 8 * logsumexp(index, axis=1, b=shares))

    model = dc.model("conditional_fe_exponential", group="id")
    fit = dc.fit(model, "spell ~ x + d", PANEL)
    assert fit.loglik == pytest.approx(loglik(fit.params), abs=1e-9)
    np.testing.assert_allclose(optimize.approx_fprime(fit.params, loglik), 0, atol=1e-4)
    assert ((fit.params - [1, -0.5]).abs() < 3 * fit.se).all()
    with pytest.raises(dc.DataError, match="above zero"):
        dc.fit(model, "count ~ x + d", PANEL)


def test_ordered_logit_is_the_minimum_distance_between_its_thresholds():
    # With two rows, the conditional logit at a threshold is a plain logit on differences.
    data, slopes, shares = make_panel(groups=900, periods=2), [], []
    for level in (0, 1):
        changes = data.assign(y=1 * (data.grade > level)).groupby("id")[["y", *COLUMNS]].diff()
        changes = changes.set_index(data.id).dropna().query("y != 0")
        found = sm.Logit(changes.y > 0, changes[COLUMNS]).fit(disp=0)
        slopes += list(found.params)
        influence = found.model.score_obs(found.params) @ found.cov_params().to_numpy()
        shares.append(pd.DataFrame(influence, changes.index))
    shares, same = pd.concat(shares, axis=1).fillna(0).to_numpy(), np.tile(np.eye(2), (2, 1))
    weight = np.linalg.inv(shares.T @ shares)
    covariance = np.linalg.inv(same.T @ weight @ same)
    beta = covariance @ same.T @ weight @ slopes
    gaps = slopes - same @ beta

    fit = dc.fit(dc.model("fe_ordered_logit", group="id"), "grade ~ x + d", data)
    np.testing.assert_allclose(fit.params, beta, atol=1e-7)
    np.testing.assert_allclose(fit.cov, covariance, rtol=1e-6)
    test = fit.tests["equal_slopes"]
    assert (test.statistic, test.df) == (pytest.approx(gaps @ weight @ gaps, rel=1e-5), 2)
    assert ((fit.params - [1, -0.5]).abs() < 3 * fit.se).all()
    with pytest.raises(dc.DataError, match="enough groups change sides"):
        dc.fit(dc.model("fe_ordered_logit", group="id"), "grade ~ x + d", data.head(40))


def test_what_the_conditional_likelihood_does_not_identify_is_refused(logit):
    for method in (logit.predict, logit.partial_effects, logit.margins):
        with pytest.raises(dc.SpecificationError, match=r"identifies none\. Use dc\.fixed_effects"):
            method()
    with pytest.warns(dc.IdentificationWarning, match="`female` does not vary within `id`"):
        assert list(dc.fit(LOGIT, "y ~ x + female", PANEL).params.index) == ["x"]
    with pytest.raises(dc.SpecificationError, match="depends on an earlier outcome"):
        dc.fit(LOGIT, "y ~ x + lag(y)", PANEL, time="t")
    with pytest.raises(dc.DataError, match="No group is left"):
        dc.fit(LOGIT, "female ~ x + d", PANEL)


def test_hausman_compares_the_conditional_logit_with_the_pooled_one(logit):
    data = PANEL.sample(frac=1, random_state=0)
    expected = sm.Logit(data.y, sm.add_constant(data[COLUMNS])).fit(disp=0)
    gap, variance = (
        logit.params - expected.params[1:],
        logit.cov - expected.cov_params().iloc[1:, 1:],
    )
    pooled = dc.fit("logit", "y ~ x + d", data)
    test = dc.hausman_test(logit, pooled)
    assert (test.statistic, test.df) == (pytest.approx(gap @ np.linalg.solve(variance, gap)), 2)
    assert dc.hausman_test(logit, pooled, robust=True).p_value < 0.01


def test_mundlak_on_a_pooled_fit_is_a_clustered_wald_test_of_the_group_means():
    means = PANEL.groupby("id").x.transform("mean").rename("mean")
    expected = sm.Logit(PANEL.y, sm.add_constant(PANEL[["x"]].join(means))).fit(
        disp=0, cov_type="cluster", cov_kwds={"groups": PANEL.id, "use_correction": False}
    )
    test = dc.mundlak_test(dc.fit("logit", "y ~ x", PANEL, panel="id"))
    assert test.df == 1
    assert test.statistic == pytest.approx(expected.tvalues["mean"] ** 2 * 59 / 60, rel=1e-6)


def test_mundlak_keeps_what_the_fit_holds_fixed():
    means = PANEL.groupby("id")[["x", "d"]].transform("mean").add_prefix("mean_")
    expected = sm.Logit(PANEL.y, sm.add_constant(PANEL[["x"]].join(means)), offset=PANEL.d / 2).fit(
        disp=0, cov_type="cluster", cov_kwds={"groups": PANEL.id, "use_correction": False}
    )
    wald = expected.wald_test("mean_x = 0, mean_d = 0", scalar=True).statistic
    test = dc.mundlak_test(dc.fit("logit", "y ~ x + d", PANEL, panel="id", fixed={"d": 0.5}))
    assert test.statistic == pytest.approx(wald * 59 / 60, rel=1e-6)


def test_mundlak_rejects_random_effects_only_if_they_are_related_to_a_regressor(logit):
    model = dc.random_effects("logit", "id")
    assert dc.mundlak_test(dc.fit(model, "y ~ x", PANEL)).p_value < 0.001
    assert dc.mundlak_test(dc.fit(model, "y ~ d", PANEL)).p_value > 0.05
    with pytest.raises(dc.SpecificationError, match="already removes"):
        dc.mundlak_test(logit)
    with pytest.raises(dc.SpecificationError, match="needs groups"):
        dc.mundlak_test(dc.fit("logit", "y ~ x + d", PANEL))


def test_the_ordered_logit_ignores_the_scale_of_sampling_weights():
    model, data = dc.model("fe_ordered_logit", group="id"), make_panel(200)
    data = data[data.groupby("id").grade.transform("nunique") > 1].head(160 * 8)
    weights = 0.5 + np.arange(len(data)) // 8 % 2  # they sum to the rows, as counts would
    first, second = (
        dc.fit(model, "grade ~ x + d", data.assign(w=weights * scale), weights="w")
        for scale in (1, 4)
    )
    np.testing.assert_allclose(first.params, second.params, rtol=1e-7)
