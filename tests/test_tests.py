"""Hypothesis tests, against statsmodels, SciPy or the textbook formula in NumPy."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import make_people
from scipy import stats
from user_models import negbin2

import dcjax as dc

DATA = make_people()
WIDE, NARROW = "y ~ x + plan + age + I(age ** 2)", "y ~ x + plan"
PEER, NARROW_PEER = (smf.logit(formula, DATA).fit(disp=0) for formula in (WIDE, NARROW))
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": DATA.firm, "use_correction": False}}


def agrees(test, statistic, df):
    assert (test.statistic, test.df) == pytest.approx((float(statistic), df), rel=1e-6)
    assert test.p_value == pytest.approx(stats.chi2.sf(statistic, df), rel=1e-5)


@pytest.mark.parametrize(
    ("ours", "theirs", "df"),
    [
        ("age = 0, I(age**2) = 0", "age = 0, I(age ** 2) = 0", 2),
        (["x", "age = 0", "2 * x = 0"], "x = 0, age = 0", 2),
        ("plan[T.b] = plan[T.c] = x / 2", "plan[T.b] = 0.5 * x, plan[T.c] = 0.5 * x", 2),
        ("plan", "plan[T.b] = 0, plan[T.c] = 0", 2),
        ("-(x - 3 * `age`) + 1e-1 == -0.5", "3 * age - x = -0.6", 1),
    ],
)
def test_wald_from_text(ours, theirs, df):
    agrees(
        dc.fit("logit", WIDE, DATA).wald(ours), PEER.wald_test(theirs, scalar=True).statistic, df
    )


def test_wald_from_a_function_and_on_effects():
    fit = dc.fit("logit", WIDE, DATA)
    (a, b), cov = PEER.params[["x", "age"]], PEER.cov_params().loc[["x", "age"], ["x", "age"]]
    agrees(
        fit.wald(lambda p: p["x"] * p["age"] - 0.1), (a * b - 0.1) ** 2 / ([b, a] @ cov @ [b, a]), 1
    )
    effects = dc.fit("logit", "y ~ x + income", DATA).partial_effects()
    peer = smf.logit("y ~ x + income", DATA).fit(disp=0).get_margeff()
    contrast = np.array([1, -1])
    agrees(
        effects.wald("x = income"),
        (contrast @ peer.margeff) ** 2 / (contrast @ peer.margeff_cov @ contrast),
        1,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("agee = 0", "Did you mean `age`"),
        ("x * age = 1", "must be linear"),
        ("x = 0, x = 1", "contradict"),
        ("x > 0", "equalities"),
        ("x =", "could not be read"),
        ("plan[T.b]", "may be fixed"),
    ],
)
def test_wald_refusals(text, message):
    with pytest.raises(dc.SpecificationError, match=message):
        dc.fit("logit", WIDE, DATA, fixed={"plan[T.b]": 0.1}).wald(text)


def test_likelihood_ratio_in_either_order_and_however_nested():
    wide, statistic = dc.fit("logit", WIDE, DATA), 2 * (PEER.llf - NARROW_PEER.llf)
    shuffled = dc.fit("logit", NARROW, DATA.sample(frac=1, random_state=0).reset_index(drop=True))
    agrees(dc.lr_test(shuffled, wide), statistic, 2)
    agrees(dc.lr_test(wide, wide.refit(fixed={"age": 0, "I(age ** 2)": 0})), statistic, 2)
    summed = "y ~ I(x + age) + plan"
    agrees(
        dc.lr_test(dc.fit("logit", summed, DATA), wide),
        2 * (PEER.llf - smf.logit(summed, DATA).fit(disp=0).llf),
        2,
    )


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: dc.fit("logit", NARROW, DATA[1:]), "599 rows"),
        (lambda: dc.fit("logit", NARROW, DATA.assign(x=DATA.x[::-1].to_numpy())), "differ in `x`"),
        (lambda: dc.fit("logit", "female ~ x", DATA), "outcomes or weights differ"),
        (lambda: dc.fit("logit", "y ~ income", DATA), "dc.vuong_test"),
        (lambda: dc.fit("probit", WIDE, DATA), "dc.vuong_test"),
        (lambda: dc.fit("logit", NARROW, DATA, cov="robust"), "robust.*fit.wald"),
        (lambda: dc.fit("logit", NARROW, DATA, weights="w"), "sampling weights"),
        (lambda: dc.fit("poisson", "income ~ x", DATA, cov="observed"), "pseudo-likelihood"),
    ],
)
def test_likelihood_ratio_refusals(other, message):
    with pytest.raises(dc.DcjaxError, match=message):
        dc.lr_test(other(), dc.fit("logit", WIDE, DATA))


def test_no_likelihood_ratio_for_the_number_of_classes():
    data = {"z": np.random.default_rng(0).normal(size=300) + 5 * (np.arange(300) % 2)}

    def mixture(p, row):
        return jnp.log(p["share"] @ jnp.exp(dc.special.log_normal_pdf(row["z"] - p["mean"])))

    one = dc.mle(lambda mean, row: dc.special.log_normal_pdf(row["z"] - mean), 0.0, data)
    two = dc.mle(mixture, {"share": dc.Simplex(2), "mean": [0.0, 4.0]}, data)
    with pytest.raises(dc.SpecificationError, match="number of classes"):
        dc.lr_test(one, two)


def test_a_null_on_the_boundary_gets_the_mixture():
    poisson, wider = dc.fit("poisson", "visits ~ x", DATA), dc.fit(negbin2, "visits ~ x", DATA)
    peers = [
        model("visits ~ x", DATA).fit(disp=0, method="newton")
        for model in (smf.poisson, smf.negativebinomial)
    ]
    y, mean = DATA.visits, peers[0].predict()
    # The outer product form of the score test for alpha = 0.
    scores = np.column_stack([y - mean, (y - mean) * DATA.x, ((y - mean) ** 2 - y) / 2])
    lagrange = scores.sum(axis=0) @ np.linalg.solve(scores.T @ scores, scores.sum(axis=0))
    for test, statistic in [
        (dc.lr_test(poisson, wider), 2 * (peers[1].llf - peers[0].llf)),
        (wider.wald("alpha = 0"), peers[1].tvalues["alpha"] ** 2),
        (dc.lm_test(poisson, model=negbin2), lagrange),
    ]:
        assert test.statistic == pytest.approx(statistic, rel=1e-3)
        assert test.p_value == pytest.approx(stats.chi2.sf(test.statistic, 1) / 2)
    under = dc.fit("poisson", "copies ~ x", DATA)
    assert dc.lm_test(under, model=negbin2).p_value == 1


def test_lagrange_multiplier_plain_and_robust():
    narrow = dc.fit("logit", NARROW, DATA)
    added = np.column_stack([DATA.age, DATA.age**2])
    agrees(dc.lm_test(narrow, WIDE), NARROW_PEER.score_test(added)[0].item(), 2)
    # Wooldridge's robust form: the added columns, less their weighted projection on the others.
    p, x = NARROW_PEER.predict(), NARROW_PEER.model.exog
    residual = added - x @ np.linalg.solve((x.T * p * (1 - p)) @ x, (x.T * p * (1 - p)) @ added)
    scores = pd.DataFrame(residual * (DATA.y - p).to_numpy()[:, None])
    for cov, sums, factor in [
        ("robust", scores, 1),
        (dc.cluster("firm"), scores.groupby(DATA.firm).sum(), 40 / 39),
    ]:
        statistic = sums.sum() @ np.linalg.solve(factor * sums.T @ sums, sums.sum())
        agrees(dc.lm_test(narrow.with_cov(cov), WIDE), statistic, 2)
    with pytest.raises(dc.DataError, match="cannot use all"):
        dc.lm_test(dc.fit("logit", NARROW, DATA.assign(age=DATA.age.mask(DATA.x > 2))), WIDE)
    with pytest.raises(dc.SpecificationError, match="must add parameters"):
        dc.lm_test(narrow)


@pytest.mark.parametrize("right", ["x + age", "x + age + female"])
def test_chow_equals_the_test_of_full_interaction(right):
    fit, pooled = dc.fit("logit", f"y ~ {right}", DATA), smf.logit(f"y ~ {right}", DATA).fit(disp=0)
    both = smf.logit("y ~ (x + age) * female", DATA).fit(disp=0, **CLUSTERED)
    extra = [name for name in both.params.index if name not in pooled.params]
    agrees(fit.chow_test("female"), 2 * (both.llf - pooled.llf), len(extra))
    robust = both.wald_test(", ".join(f"{name} = 0" for name in extra), scalar=True).statistic
    agrees(fit.with_cov(dc.cluster("firm")).chow_test("female"), robust * 39 / 40, len(extra))


def test_hausman_classical_and_robust():
    wide, narrow = (
        dc.fit("linear", "wage ~ x + age + female", DATA),
        dc.fit("linear", "wage ~ x + female", DATA),
    )
    names = ["x", "female"]
    x, z = (sm.add_constant(DATA[columns]) for columns in (["x", "age", "female"], names))
    peers = [sm.OLS(DATA.wage, design).fit() for design in (x, z)]
    gap = (peers[0].params - peers[1].params)[names]
    terms = [
        (d @ np.linalg.inv(d.T @ d)).set_axis(d.columns, axis=1).mul(p.resid, axis=0)[names]
        for d, p in zip((x, z), peers, strict=True)
    ]
    difference = terms[0] - terms[1]
    agrees(
        dc.hausman_test(wide, narrow, robust=True),
        gap @ np.linalg.solve(difference.T @ difference, gap),
        2,
    )
    with pytest.raises(dc.SpecificationError, match="robust=True"):
        dc.hausman_test(wide.with_cov("robust"), narrow)

    variance = (PEER.cov_params() - NARROW_PEER.cov_params()).loc["x", "x"]
    classical = dc.hausman_test(dc.fit("logit", WIDE, DATA), dc.fit("logit", NARROW, DATA), "x")
    agrees(classical, (PEER.params - NARROW_PEER.params)["x"] ** 2 / variance, 1)


def test_vuong():
    peers = [smf.probit("y ~ x", DATA).fit(disp=0), smf.logit("y ~ age + plan", DATA).fit(disp=0)]
    gaps = np.subtract(*(peer.model.loglikeobs(peer.params) for peer in peers))
    fits = dc.fit("probit", "y ~ x", DATA), dc.fit("logit", "y ~ age + plan", DATA)
    for correction, bonus in [(None, 0), ("aic", 2), ("bic", np.log(600))]:
        z = (gaps.sum() + bonus) / gaps.std() / np.sqrt(600)
        test = dc.vuong_test(*fits, correction=correction)
        assert (test.statistic, test.p_value) == pytest.approx((z, 2 * stats.norm.sf(abs(z))))
    wider = dc.fit("heteroscedastic_probit", {"mean": "y ~ x", "scale": "~ female"}, DATA)
    for nested in (wider, dc.fit("probit", "y ~ poly(x, 2)", DATA)):
        with pytest.raises(dc.SpecificationError, match="nested"):
            dc.vuong_test(fits[0], nested)


def test_information_matrix_test_is_lancasters_regression():
    fit, peer = (
        dc.fit("logit", "y ~ x + female", DATA),
        smf.logit("y ~ x + female", DATA).fit(disp=0),
    )
    p, x, error = peer.predict(), peer.model.exog, peer.resid_response.to_numpy()
    # The square of a dummy is the dummy, so one of the six indicators is redundant.
    pairs = [(0, 0), (0, 1), (0, 2), (1, 1), (1, 2)]
    columns = np.column_stack(
        [x * error[:, None], *((error**2 - p * (1 - p)) * x[:, i] * x[:, j] for i, j in pairs)]
    )
    agrees(
        fit.information_matrix_test(replicates=0), 600 - sm.OLS(np.ones(600), columns).fit().ssr, 5
    )
    assert fit.information_matrix_test(39).p_value > 0.05
    spread = DATA.assign(wage=DATA.wage * np.exp(DATA.x))
    assert dc.fit("linear", "wage ~ x", spread).information_matrix_test(39).p_value == 1 / 40


@pytest.mark.parametrize(("statistic", "power"), [("pearson", 1), ("g2", 0)])
def test_independence(statistic, power):
    counts = pd.crosstab(DATA.plan, DATA.y, DATA.copies, aggfunc="sum")
    peer = stats.chi2_contingency(counts, correction=False, lambda_=power)
    test = dc.independence_test(
        DATA, "plan", "y", statistic=statistic, weights="copies", weight_type="frequency"
    )
    agrees(test, peer.statistic, 2)
    np.testing.assert_allclose(test.expected, peer.expected_freq)


def test_independence_with_sampling_weights_is_the_robust_test_of_a_covariance():
    # In a two by two table, Rao and Scott's statistic is the squared covariance over its variance.
    a, b = (DATA[name] - np.average(DATA[name], weights=DATA.w) for name in ("female", "y"))
    covariance = np.average(a * b, weights=DATA.w)
    variance = np.sum((DATA.w / DATA.w.sum() * (a * b - covariance)) ** 2)
    test = dc.independence_test(DATA.assign(w=1e4 * DATA.w), "female", "y", weights="w")
    agrees(test, covariance**2 / variance, 1)
