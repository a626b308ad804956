"""The scikit-learn estimators. Expected values are scikit-learn's own, or statsmodels'."""

import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.miscmodels.ordinal_model import OrderedModel

import dcjax as dc
from dcjax.sklearn import Classifier, Regressor

COLUMNS = ["x", "age", "female"]
EXACT = {"solver": "newton-cholesky", "tol": 1e-13}


def unpenalised_logit():
    # The name of the penalty changed in scikit-learn 1.10.
    none = {"alpha": 0} if "alpha" in LogisticRegression().get_params() else {"C": np.inf}
    return LogisticRegression(**none, **EXACT)


@pytest.mark.parametrize(
    ("ours", "theirs", "outcome", "scoring"),
    [
        (Classifier(), unpenalised_logit(), "y", "neg_log_loss"),
        (Classifier(), unpenalised_logit(), "y", None),
        (Classifier("multinomial_logit"), unpenalised_logit(), "plan", "neg_log_loss"),
        (Regressor("poisson"), PoissonRegressor(alpha=0, **EXACT), "visits", "r2"),
        (Regressor("ols"), LinearRegression(), "wage", None),
    ],
)
def test_a_pipeline_scores_as_with_scikit_learns_model(people, ours, theirs, outcome, scoring):
    scores = [
        cross_val_score(
            make_pipeline(StandardScaler(), last),
            people[COLUMNS],
            people[outcome],
            scoring=scoring,
            cv=3,
            error_score="raise",
        )
        for last in (ours, theirs)
    ]
    np.testing.assert_allclose(*scores, rtol=1e-8)


def test_any_two_labels_and_sample_weights(people):
    X, y = people[COLUMNS], np.where(people.y, "stayed", "left")
    ours = Classifier().fit(X, y, sample_weight=people.w)
    theirs = unpenalised_logit().fit(X, y, sample_weight=people.w)
    np.testing.assert_allclose(ours.fit_.params[COLUMNS], theirs.coef_[0], rtol=1e-8)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), rtol=1e-8)
    assert ours.predict(X).tolist() == theirs.predict(X).tolist()
    assert ours.feature_names_in_.tolist() == COLUMNS


@pytest.mark.parametrize(
    "frame", [pl.from_pandas, lambda X: X.set_axis(["y", "y_", "a b"], axis=1)]
)
def test_other_frames_and_awkward_names(people, frame):
    X = people[COLUMNS]
    found = Regressor("ols").fit(frame(X), people.wage).predict(frame(X))
    np.testing.assert_allclose(found, LinearRegression().fit(X, people.wage).predict(X), rtol=1e-9)


def test_a_search_chooses_among_formulas_and_likelihoods_of_ones_own(people):
    @dc.likelihood(outcome=dc.binary)
    def own(y, index):
        return dc.special.log_expit((2 * y - 1) * index)

    grid = {"model": [own], "formula": ["y ~ age", "y ~ x + plan"]}
    search = GridSearchCV(Classifier(), grid, scoring="neg_log_loss", cv=2, error_score="raise")
    search.fit(people.drop(columns="y"), people.y)
    expected = smf.logit("y ~ x + plan", people).fit(disp=0).predict()
    np.testing.assert_allclose(search.predict_proba(people)[:, 1], expected, rtol=1e-8)


def test_ordered_labels_keep_their_order_in_the_model_and_are_sorted_outside_it(people):
    y = pd.qcut(people.wage, 3, labels=["low", "middle", "high"])
    ours = Classifier("ordered_logit").fit(people[COLUMNS], y)
    model = OrderedModel(y, people[COLUMNS], distr="logit")
    expected = model.fit(method="newton", disp=0).predict()
    assert ours.classes_.tolist() == ["high", "low", "middle"]
    # statsmodels differentiates numerically.
    np.testing.assert_allclose(ours.predict_proba(people), expected[:, [2, 0, 1]], atol=1e-6)


def test_a_choice_model_predicts_one_row_of_each_set():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"trip": np.repeat(range(90), 3), "cost": random.normal(size=270)})
    utility = (random.gumbel(size=270) - X.cost).groupby(X.trip)
    y = utility.rank(ascending=False) == 1

    @dc.likelihood(outcome=dc.chosen, group=dc.ChoiceSets("trip"), utility=dc.Index(within=True))
    def own(y, utility):
        return jnp.sum(y * jax.nn.log_softmax(utility))

    slope = ConditionalLogit(y.astype(int), X[["cost"]], groups=X.trip).fit(method="newton", disp=0)
    model = dc.model("conditional_logit", situation="trip")
    assert Classifier(model).fit(X, y).fit_.params["cost"] == pytest.approx(
        slope.params["cost"], rel=1e-6
    )
    # With one attribute and a negative slope, the likeliest is the cheapest.
    found = cross_val_predict(Classifier(own), X, y, groups=X.trip, cv=GroupKFold(2))
    assert found.tolist() == (X.cost.groupby(X.trip).rank() == 1).tolist()


def test_under_selection_the_score_is_on_the_rows_that_are_seen(people):
    wage, formulas = people.wage.where(people.y == 1), {"outcome": "w ~ x", "selection": "y ~ age"}
    ours = Regressor("heckman_two_step", formulas).fit(people, wage)
    b, seen = ours.fit_.params, people[people.y == 1]
    expected = r2_score(seen.wage, b["outcome.Intercept"] + b["outcome.x"] * seen.x)
    assert ours.score(people, wage) == pytest.approx(expected, rel=1e-12)


def test_a_fitted_estimator_survives_pickling(people):
    ours = pickle.loads(pickle.dumps(Classifier().fit(people[COLUMNS], people.y)))
    expected = unpenalised_logit().fit(people[COLUMNS], people.y).predict_proba(people[COLUMNS])
    np.testing.assert_allclose(ours.predict_proba(people), expected, rtol=1e-8)


def test_a_missing_regressor_has_no_probability_and_no_class(people):
    ours, gap = Classifier().fit(people[COLUMNS], people.y), people.assign(x=people.x.drop(7))
    assert np.flatnonzero(np.isnan(ours.predict_proba(gap)[:, 1])).tolist() == [7]
    with pytest.raises(dc.DataError, match="no prediction for row 7"):
        ours.predict(gap)


@pytest.mark.parametrize(
    ("estimator", "outcome", "message"),
    [
        (Regressor("ols", "log(income) ~ x"), "income", "Transform `y` yourself"),
        (Regressor("ols", "~ x"), "wage", "Name `y` on the left"),
        (Classifier("logit"), "plan", "3 classes, and this model is for two"),
        (Regressor("multinomial_logit"), "copies", "use a Classifier"),
        (Classifier("logit", prediction="index"), "y", "not a probability"),
    ],
)
def test_mistakes_are_explained(people, estimator, outcome, message):
    with pytest.raises(dc.DcjaxError, match=message):
        estimator.fit(people[COLUMNS], people[outcome]).predict(people)


def test_predicting_needs_a_fit(people):
    with pytest.raises(NotFittedError):
        Regressor().predict(people)


def test_importing_dcjax_does_not_import_scikit_learn():
    code = "import sys, dcjax; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
