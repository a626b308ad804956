"""Every method reaches statsmodels' answer, and a failure to converge is an error."""

import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.formula.api as smf
from conftest import assert_same, make_people

import dcjax as dc

FORMULA = "y ~ x + age + I(age ** 2) + plan"


@pytest.mark.parametrize(
    ("method", "label"), [("newton", "Newton"), ("bhhh", "BHHH"), ("lbfgs", "L-BFGS")]
)
def test_methods_agree(people, method, label):
    fit = dc.fit("probit", FORMULA, people, method=method)
    assert_same(fit, smf.probit(FORMULA, people).fit(disp=0))
    assert fit.iterations.method.mode().item() == label


@pytest.mark.parametrize("age", [-20, 5])
def test_a_start_far_out_in_the_tails(people, age):
    assert_same(
        dc.fit("logit", FORMULA, people, start={"age": age}), smf.logit(FORMULA, people).fit(disp=0)
    )


def test_a_large_sample_is_approached_from_a_subsample():
    data = make_people(220_000)
    fit = dc.fit("logit", FORMULA, data)
    assert_same(fit, smf.logit(FORMULA, data).fit(disp=0))
    assert "BFGS" in set(fit.iterations.method)
    # A dummy that the subsample never sees must not mislead it.
    data["rare"] = data.index.isin(range(5_001, 5_040)) * 1
    assert_same(dc.fit("logit", "y ~ x + rare", data), smf.logit("y ~ x + rare", data).fit(disp=0))


def test_running_out_of_iterations_raises_with_the_last_iterate(people):
    with pytest.raises(dc.ConvergenceError, match="in 1 iteration") as failure:
        dc.fit("probit", FORMULA, people, max_iterations=1)
    resumed = dc.fit("probit", FORMULA, people, start=failure.value.params)
    assert resumed.iterations.loglik[0] == pytest.approx(failure.value.loglik)


def test_starts_from_another_fit_match_across_equation_names(people):
    plain = dc.fit("probit", "y ~ x + age", people)
    fit = dc.fit(
        "heteroscedastic_probit", {"mean": "y ~ x + age", "scale": "~ female"}, people, start=plain
    )
    assert fit.iterations.loglik[0] == pytest.approx(plain.loglik)


def test_a_fixed_coefficient_is_an_offset(people):
    fit = dc.fit("logit", "y ~ x + age", people, fixed={"x": 0.5})
    peer = smf.logit("y ~ age", people, offset=0.5 * people.x).fit(disp=0)
    assert (fit.params["x"], fit.se["x"]) == (0.5, 0)
    np.testing.assert_allclose(fit.params.drop("x"), peer.params)
    np.testing.assert_allclose(fit.se.drop("x"), peer.bse)
    assert "(fixed)" in str(fit)
    everything = dc.fit("logit", "y ~ x + age", people, fixed=dict(fit.params), cov="robust")
    assert everything.loglik == pytest.approx(peer.llf)


def test_many_parameters_go_to_lbfgs():
    groups = np.repeat(np.arange(6_000), 3)
    y = np.random.default_rng(0).normal(size=len(groups))
    data = {"g": groups, "y": y}

    def loglik(means, row):
        return -0.5 * (row["y"] - means[row["g"]]) ** 2

    fit = dc.mle(loglik, np.zeros(6_000), data)
    np.testing.assert_allclose(fit.params, y.reshape(-1, 3).mean(axis=1), atol=1e-6)
    assert fit.se.isna().all()
    with pytest.raises(dc.LimitError, match="lbfgs"):
        dc.mle(loglik, np.zeros(6_000), data, method="newton")


def test_a_kink_is_reported_and_not_returned(people):
    with pytest.raises(dc.ConvergenceError, match="smooth likelihood"):
        dc.mle(lambda m, row: -jnp.abs(row["wage"] - m), 0.0, people.head(101))


def test_log_and_progress_bar_appear_only_on_request(people, capsys):
    dc.fit("logit", "y ~ x", people)
    assert capsys.readouterr() == ("", "")
    dc.fit("logit", "y ~ x", people, verbose=True, progress=True)
    printed = capsys.readouterr()
    assert "Iteration   1: log-likelihood" in printed.out
    assert "Fitting" in printed.err


def test_a_negative_log_likelihood_is_recognised(people):
    @dc.likelihood(outcome=dc.binary)
    def loss(y, index):
        return -dc.special.log_expit((2 * y - 1) * index)

    with pytest.raises(dc.ConvergenceError, match="not its negative"):
        dc.fit(loss, "y ~ x", people)
