"""Messages for people who write a likelihood, `dc.check`, and the registry."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm
from user_models import my_probit, negbin2, ordered_probit

import dcjax as dc

SINGLE = jnp.array([0.1, 0.2])
WEAK_SINGLE = jnp.log(2 * jnp.pi)


def branching(y, index):
    if y == 1:
        return -index
    return index


def looping(y, index):
    return jax.lax.while_loop(lambda value: value > y, lambda value: value - 1, index)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (branching, r"jnp.where.*\n  test_authoring.py, line \d+: if y == 1:"),
        (lambda y, index: -np.exp(index), "NumPy"),
        (lambda y, index: -math.exp(index), "jnp.log for math.log"),
        (lambda y, index: index * SINGLE[0], "float32 constant"),
        (lambda y, index: index - WEAK_SINGLE / 2, "float32 constant"),
        (lambda y, index: jnp.stack([y, index]), r"shape \(2,\), but it must return one number"),
        (lambda y, index: None, "returns nothing"),
        (lambda y, index: jnp.stack([y, index])[2], "index 2 is out of bounds"),
        (lambda y, index: index + undefined, "NameError"),  # noqa: F821
        (looping, "while_loop"),
    ],
)
def test_a_mistake_gets_a_short_message(people, function, message):
    with pytest.raises(dc.DefinitionError, match=message) as failure:
        dc.fit(dc.likelihood(outcome=dc.binary)(function), "y ~ x", people)
    assert len(str(failure.value)) < 500
    assert failure.value.__cause__ is None and (
        failure.value.__suppress_context__ or not failure.value.__context__
    )


def test_the_log_of_zero_is_traced_to_rows_and_values(people):
    data = people.assign(income=people.income.mask(people.index.isin([4, 17]), 0))
    with pytest.raises(
        dc.NotFiniteError, match=r"2 rows \(4 and 17\).*m = 0.5.\nIt starts with log\(0\)"
    ):
        dc.mle(lambda p, row: -((jnp.log(row["income"]) - p["m"]) ** 2), {"m": 0.5}, data)


def test_an_invalid_branch_under_where_is_traced(people):
    def loglik(p, row):
        return jnp.where(row["x"] > -2.5, jnp.sqrt(p["m"] + row["x"]), 0) - p["m"] / 4

    rows = (people.x < -2.5).sum()
    with pytest.raises(
        dc.NotFiniteError, match=rf"(?s)A derivative.* {rows} rows.*sqrt.*jnp.where discards"
    ):
        dc.mle(loglik, {"m": 2.5}, people)


def test_a_likelihood_undefined_at_zero_still_needs_no_start(people):
    @dc.likelihood(outcome=dc.count)
    def identity_link(y, mean):
        return y * jnp.log(mean) - mean

    fit = dc.fit(identity_link, "visits ~ 0 + plan", people)
    np.testing.assert_allclose(fit.params, people.groupby("plan").visits.mean())


@pytest.mark.parametrize("model", [my_probit, ordered_probit, negbin2])
def test_check_passes_a_sound_definition(model):
    report = dc.check(model, rows=1_000)
    assert report.passed and "not rejected" in report.findings["recovery"]


@pytest.mark.parametrize(
    ("outcome", "function"),
    [
        (dc.binary, lambda y, index: norm.logcdf(y * index)),
        (dc.count, lambda y, index: y * index - jnp.exp(index)),
        (dc.continuous, lambda y, index: -0.5 * (y - index) ** 2),
    ],
)
def test_check_finds_probabilities_that_do_not_sum_to_one(outcome, function):
    with pytest.raises(dc.DefinitionError, match="do not sum to one"):
        dc.check(dc.likelihood(outcome=outcome)(function), rows=200)


def test_check_finds_a_sampler_that_disagrees():
    model = dc.likelihood(outcome=dc.continuous, sigma=dc.Positive())(
        lambda y, m, sigma: norm.logpdf(y, m, sigma)
    )
    model.sampler(lambda key, m, sigma: m + 2 * sigma * jax.random.normal(key))
    with pytest.raises(dc.DefinitionError, match=r"does not recover.*`sigma` is"):
        dc.check(model, rows=500)


def test_check_points_out_fragile_tails():
    naive = dc.likelihood(outcome=dc.binary)(
        lambda y, m: jnp.log(y * norm.cdf(m) + (1 - y) * (1 - norm.cdf(m)))
    )
    assert "tails" in dc.check(naive).findings["derivatives"]


def test_mistakes_in_a_definition():
    with pytest.raises(dc.DefinitionError, match="Did you mean `sigma`"):
        dc.likelihood(outcome=dc.continuous, sgima=dc.Positive())(lambda y, mean, sigma: 0)
    with pytest.raises(dc.DefinitionError, match="with the brackets"):
        dc.likelihood(outcome=dc.continuous, sigma=dc.Positive)(lambda y, mean, sigma: 0)
    with pytest.raises(dc.DefinitionError, match="takes `index`"):
        my_probit.prediction("mean")(lambda index: index)


def test_registering_a_model_with_settings(people, monkeypatch):
    monkeypatch.setattr(
        "dcjax.definition.registry._models", dict(dc.definition.registry._installed())
    )

    @dc.register
    def stretched_logit(by=1.0):
        return dc.likelihood(outcome=dc.binary)(lambda y, index: dc.model("logit")(y, by * index))

    assert "stretched_logit" in dc.list_models()
    plain, doubled = (
        dc.fit(m, "y ~ x", people) for m in ("stretched_logit", dc.model("stretched_logit", by=2))
    )
    np.testing.assert_allclose(plain.params, 2 * doubled.params)
    with pytest.raises(dc.SpecificationError, match="settings `by`"):
        dc.model("stretched_logit", times=2)
    with pytest.raises(dc.SpecificationError, match="Did you mean `probit`"):
        dc.model("probti")
    stretched_logit.__name__ = "logit"
    with pytest.raises(dc.DefinitionError, match="already registered"):
        dc.register(stretched_logit)


def test_a_model_with_selection_passes_its_checks():
    assert dc.check("heckman", rows=1_000).findings["derivatives"].startswith("finite")
