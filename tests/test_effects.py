"""Predictions and effects.

Expected values are differences of statsmodels' predictions on altered frames, and expected errors
apply the delta method to them by central differences.
"""

import formulaic
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import make_people
from scipy.special import expit
from user_models import ordered_logit

import dcjax as dc

DATA = make_people()
RICH = "y ~ x + age + I(age ** 2) + np.log(income) + female * x + plan + plan:age"


class Peer:
    """A logit's predictions through formulaic's own design matrix."""

    def __init__(self, formula, data=DATA):
        y, self.design = formulaic.model_matrix(formula, data)
        result = sm.Logit(y.to_numpy(), self.design.to_numpy()).fit(disp=0)
        self.beta, self.cov, self.data = (
            np.asarray(result.params),
            np.asarray(result.cov_params()),
            data,
        )

    def at(self, **changes):
        design = self.design.model_spec.get_model_matrix(self.data.assign(**changes)).to_numpy()
        return lambda beta: expit(design @ beta)

    def slope(self, name, step=1e-5, **at):
        value = at.pop(name, self.data[name])
        up, down = self.at(**{name: value + step}, **at), self.at(**{name: value - step}, **at)
        return lambda beta: (up(beta) - down(beta)) / (2 * step)

    def difference(self, name, before, after, **at):
        up, down = self.at(**{name: after}, **at), self.at(**{name: before}, **at)
        return lambda beta: up(beta) - down(beta)

    def check(self, estimates, term, function, rows=slice(None), rtol=1e-6):
        def mean(beta):
            return np.asarray(function(beta))[rows].mean()

        steps = 1e-3 * np.linalg.cholesky(self.cov).T
        error = np.linalg.norm([mean(self.beta + s) - mean(self.beta - s) for s in steps]) / 2e-3
        assert estimates.params[term] == pytest.approx(mean(self.beta), rel=rtol)
        assert estimates.se[term] == pytest.approx(error, rel=100 * rtol)


@pytest.fixture(scope="module")
def rich():
    return dc.fit("logit", RICH, DATA), Peer(RICH)


def test_average_effects_go_through_every_term(rich):
    fit, peer = rich
    effects = fit.partial_effects()
    assert list(effects.params.index) == ["x", "age", "income", "female", "plan[T.b]", "plan[T.c]"]
    for name in ("x", "age", "income"):
        peer.check(effects, name, peer.slope(name))
    peer.check(effects, "female", peer.difference("female", 0, 1))
    peer.check(effects, "plan[T.c]", peer.difference("plan", "a", "c"))
    peer.check(fit.partial_effects("female", discrete=False), "female", peer.slope("female"))
    peer.check(
        fit.partial_effects({"age": (30, 40)}), "age[30 -> 40]", peer.difference("age", 30, 40)
    )


def test_effects_at_chosen_values_and_by_group(rich):
    fit, peer = rich
    effects = fit.partial_effects(["age", "female"], at={"age": [30, 60], "plan": "b"})
    peer.check(effects, ("age", 60), peer.slope("age", age=60, plan="b"))
    peer.check(effects, ("female", 30), peer.difference("female", 0, 1, age=30, plan="b"))
    assert list(effects.tidy().columns[:3]) == ["term", "age", "estimate"]
    by = fit.partial_effects("income", by=["plan", "female"])
    peer.check(
        by, ("income", "c", 1), peer.slope("income"), (DATA.plan == "c") & (DATA.female == 1)
    )
    other = DATA[DATA.age > 50]
    peer.check(fit.partial_effects("x", data=other), "x", peer.slope("x"), DATA.age > 50)
    peer.check(fit.margins(at={"female": [0, 1]}), ("probability", 1), peer.at(female=1))


def test_at_the_means_a_square_is_the_square_of_the_mean(rich):
    fit, peer = rich
    means, shares = DATA.mean(numeric_only=True), DATA.plan.value_counts(normalize=True)

    def probability(age):
        rows = pd.DataFrame({**means, "age": age, "plan": shares.index})
        row = shares.to_numpy() @ peer.design.model_spec.get_model_matrix(rows).to_numpy()
        return lambda beta: expit(row @ beta)[None]

    def slope(age):
        return lambda b: (probability(age + 1e-4)(b) - probability(age - 1e-4)(b)) / 2e-4

    peer.check(fit.partial_effects(at="means"), "age", slope(means.age))
    peer.check(fit.partial_effects("age", at={"age": 30}, others="means"), "age", slope(30))


def test_elasticities_and_semi_elasticities(rich):
    fit, peer = rich
    slope, level, income = peer.slope("income"), peer.at(), DATA.income
    peer.check(
        fit.partial_effects("income", kind="eyex"), "income", lambda b: slope(b) * income / level(b)
    )
    peer.check(fit.partial_effects("income", kind="dyex"), "income", lambda b: slope(b) * income)
    relative = fit.partial_effects(["income", "female"], kind="eydx")
    peer.check(relative, "income", lambda b: slope(b) / level(b))
    women, men = peer.at(female=1), peer.at(female=0)
    peer.check(relative, "female", lambda b: np.log(women(b) / men(b)))


def test_interaction_effects_are_cross_derivatives_and_differences(rich):
    fit, peer = rich

    def gap(a, b, scale=1.0):
        return lambda beta: (a(beta) - b(beta)) / scale

    mixed = gap(peer.slope("x", female=1), peer.slope("x", female=0))
    peer.check(fit.interaction_effects("x", "female"), "x:female", mixed)
    double = gap(
        peer.difference("female", 0, 1, plan="b"), peer.difference("female", 0, 1, plan="a")
    )
    peer.check(fit.interaction_effects("female", "plan"), "female:plan[T.b]", double)
    for name in ("x", "age"):
        up, down = (peer.slope("age", 1e-2, **{name: DATA[name] + step}) for step in (1e-3, -1e-3))
        peer.check(
            fit.interaction_effects("age", name), f"age:{name}", gap(up, down, 2e-3), rtol=1e-5
        )


def test_effects_for_each_row(rich):
    fit, peer = rich
    rows = fit.partial_effects(per_row=True)
    np.testing.assert_allclose(rows["age"], peer.slope("age")(peer.beta), atol=1e-9)
    np.testing.assert_allclose(rows.mean(), fit.partial_effects().params)
    errors = fit.partial_effects("age", per_row=True, intervals=True)["std_error", "age"]
    assert errors[7] == pytest.approx(fit.partial_effects("age", data=DATA.loc[[7]]).se.item())


def kink(values):
    return np.where(values > 1, np.sqrt(values), values) + np.tanh(values)


@pytest.mark.parametrize(
    "term",
    [
        "bs(income, df=5, extrapolation='extend')",
        "0 + bs(np.log(income), df=5, degree=2, include_intercept=True, extrapolation='extend')",
        "cr(income, df=4, constraints='center')",
        "poly(income, 3):x",
        "I(center(income) ** 2) + scale(income)",
        "I(np.maximum(income - 1.5, 0) * (plan == 'b')) + I(x / income)",
        "I(income.clip(upper=2) ** 2)",
        "kink(income)",
    ],
)
def test_slopes_through_splines_and_transforms(term):
    formula = f"y ~ {term} + x"
    formulaic.transforms.TRANSFORMS["kink"] = kink  # for the peer; dcjax finds it in this module
    try:
        peer = Peer(formula)
        expected = peer.slope("income", 1e-6)
    finally:
        del formulaic.transforms.TRANSFORMS["kink"]
    peer.check(dc.fit("logit", formula, DATA).partial_effects("income"), "income", expected)


def test_a_spline_has_a_slope_at_its_bounds():
    strict = dc.fit("logit", "y ~ bs(age, df=4)", DATA).partial_effects()
    peer = Peer("y ~ bs(age, df=4, extrapolation='extend')")
    peer.check(strict, "age", peer.slope("age"))


def test_a_step_is_reported_as_a_jump_and_not_as_a_zero_slope():
    fit = dc.fit("logit", "y ~ x + I(age > 40)", DATA)
    peer = Peer("y ~ x + old", DATA.assign(old=1.0 * (DATA.age > 40)))
    assert list(fit.partial_effects().params.index) == ["x", "I(age > 40)"]
    peer.check(fit.partial_effects(), "I(age > 40)", peer.difference("old", 0, 1))


def test_generated_controls_can_be_held():
    data = DATA.assign(fitted=0.3 * DATA.income)
    peer = Peer("y ~ x + residual", data.assign(residual=data.x - data.fitted))
    fit = dc.fit("logit", "y ~ x + I(x - fitted)", data)
    held = fit.partial_effects(hold="I(x-fitted)")
    assert list(held.params.index) == ["x"]
    peer.check(held, "x", peer.slope("x"))
    # At the means a held control is averaged over, and not set to its mean.
    column = dc.fit("logit", "y ~ x + residual", peer.data)
    peer.check(
        column.partial_effects(at="means", hold=["residual"]), "x", peer.slope("x", x=data.x.mean())
    )


def test_prediction_intervals_on_new_data(rich):
    fit, peer = rich[0], smf.logit(RICH, DATA).fit(disp=0)
    new = make_people(20, seed=1).set_axis(list("abcdefghijklmnopqrst"))
    found, expected = (
        fit.predict(new, intervals=True, level=0.9),
        peer.get_prediction(new).summary_frame(alpha=0.1),
    )
    assert found.index.equals(new.index)
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    np.testing.assert_allclose(
        fit.predict(new, "index"), peer.predict(new, which="linear"), atol=1e-8
    )


def test_an_outcome_with_levels_gets_a_column_and_effects_for_each():
    data = DATA.assign(grade=pd.cut(DATA.wage, [-9, 0, 1.5, 9], labels=["low", "mid", "high"]))
    fit = dc.fit(ordered_logit, "grade ~ x", data)
    slope, cuts = fit.params["x"], fit.params[["cut1", "cut2"]].to_numpy()
    below = expit(cuts - slope * data[["x"]].to_numpy())
    assert list(fit.predict().columns) == ["low", "mid", "high"]
    np.testing.assert_allclose(fit.predict(), np.diff(below, prepend=0, append=1))
    expected = -slope * np.diff(below * (1 - below), prepend=0, append=0).mean(axis=0)
    np.testing.assert_allclose(fit.partial_effects().params["x"], expected)


def test_delta_method_for_a_ratio(rich):
    fit = rich[0]
    a, b = fit.params[["x", "female"]]
    gradient = np.array([1 / b, -a / b**2])
    ratio = fit.delta(lambda p: {"ratio": p["x"] / p["female"]})
    assert ratio.params["ratio"] == pytest.approx(a / b)
    cov = fit.cov.loc[["x", "female"], ["x", "female"]].to_numpy()
    assert ratio.se["ratio"] == pytest.approx(np.sqrt(gradient @ cov @ gradient))
    with pytest.raises(dc.SpecificationError, match="Did you mean `female`"):
        fit.delta(lambda p: p["femal"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variables": "agee"}, "Did you mean `age`"),
        ({"at": {"plan": "z"}}, "no such level"),
        ({"at": {"age": "old"}}, "numeric"),
        ({"at": "median"}, "choices are"),
        ({"kind": "elastic"}, "choices are"),
        ({"hold": "nothing"}, "to hold"),
        ({"prediction": "mean"}, "no prediction `mean`"),
    ],
)
def test_invalid_requests_are_refused(rich, options, message):
    with pytest.raises(dc.DcjaxError, match=message):
        rich[0].partial_effects(**options)


def test_effects_are_refused_when_the_likelihood_is_no_probability():
    @dc.likelihood(outcome=dc.binary)
    def shifted(y, index):
        return dc.special.log_expit((2 * y - 1) * index) - 1

    with pytest.raises(dc.DefinitionError, match=r"sums to 0\.3678"):
        dc.fit(shifted, "y ~ x", DATA).partial_effects()
