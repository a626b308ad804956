"""Count models against SciPy's distributions, statsmodels and mpmath."""

import functools
import itertools

import jax
import mpmath as mp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import REFERENCE, assert_same, needs_reference
from scipy import stats
from scipy.special import expit

import dcjax as dc

ROWS = 1000
NAMES = [
    "negbin2",
    "negbin1",
    "truncated_poisson",
    "truncated_negbin2",
    "hurdle_poisson",
    "hurdle_negbin2",
    "zero_inflated_poisson",
    "zero_inflated_negbin2",
]
GRID = np.arange(300.0)[:, None]


@functools.cache
def negbin_derivatives():
    """The value, then derivatives by alpha, alpha twice, index, index twice, and both."""

    def terms(y, *point):
        def with_scores(*point):
            value, scores = jax.value_and_grad(dc.special.log_negbin, (1, 2))(y, *point)
            return scores, (value, scores)

        hessian, (value, scores) = jax.jacfwd(with_scores, (0, 1), has_aux=True)(*point)
        return value, scores[1], hessian[1][1], scores[0], hessian[0][0], hessian[1][0]

    compiled = jax.jit(jax.vmap(terms))

    def evaluate(points):
        with jax.enable_x64(True):
            return np.array(compiled(*np.array(points, dtype=float).T)).T

    return evaluate


def exact_negbin(y, index, alpha):
    r, odds = 1 / alpha, alpha * mp.exp(index)
    orders = mp.loggamma(y + r) - mp.loggamma(r) - mp.loggamma(y + 1)
    return orders + y * mp.log(odds) - (y + r) * mp.log1p(odds)


def exact_derivatives(point, orders):
    """Differences of the textbook formula in mpmath, at 150 digits."""
    with mp.workdps(150):
        point, step = [mp.mpf(value) for value in point], mp.mpf(10) ** -35
        return [float(mp.diff(exact_negbin, point, order, h=step)) for order in orders]


def test_negative_binomial_keeps_its_digits_at_every_scale():
    counts, alphas = [0, 1, 2.5, 200, 1e6, 1e12], [1e-14, 1e-6, 0.02, 0.7, 1e8]
    points = list(itertools.product(counts, [-1.2, 5.2, 13.8, 27.6], alphas))
    points += [(0, -40, 0.5), (7, -40, 0.5), (3, 100, 0.5)]
    orders = [(0, 0, 0), (0, 0, 1), (0, 0, 2), (0, 1, 0), (0, 2, 0), (0, 1, 1)]
    expected = [exact_derivatives(point, orders) for point in points]
    np.testing.assert_allclose(negbin_derivatives()(points), expected, rtol=1e-11)


def test_negative_binomial_at_alpha_zero_is_poisson_with_the_limiting_derivatives():
    # From log P = log Poisson + sum_{j < y} log(1 + j alpha) - (y + 1 / alpha) log(1 + alpha m) + m
    # expanded in powers of alpha.
    y, m = np.array([0, 1, 7, 200, 3.0]), np.array([1e-9, 0.3, 50, 180, 2])
    first = ((y - m) ** 2 - y) / 2
    second = y * m**2 - 2 * m**3 / 3 - y * (y - 1) * (2 * y - 1) / 6
    found = negbin_derivatives()(np.c_[y, np.log(m), 0 * y])[:, :3]
    np.testing.assert_allclose(found.T, [stats.poisson.logpmf(y, m), first, second], rtol=1e-11)


def test_negative_binomial_has_a_third_derivative_and_one_by_the_count():
    function, point = dc.special.log_negbin, (0.0, 1.5, 0.4)
    with jax.enable_x64(True):
        third = jax.jit(jax.jacfwd(jax.jacfwd(jax.jacfwd(function, 2), 2), 2))(5.0, 1.5, 0.4)
        by_count = jax.jit(jax.grad(function))(*point)
    assert float(third) == pytest.approx(exact_derivatives((5, 1.5, 0.4), [(0, 0, 3)])[0], 1e-11)
    assert float(by_count) == pytest.approx(exact_derivatives(point, [(1, 0, 0)])[0], 1e-11)


@needs_reference
def test_negative_binomial_reference_table():
    table = pd.read_csv(REFERENCE / "hard-cases/special-functions.csv", dtype=str)
    rows = table.set_index("function").loc["nb2_logpmf"].map(float)
    found = negbin_derivatives()(np.c_[rows.a, np.log(rows.b), rows.c])[:, :3]
    np.testing.assert_allclose(found, rows[["value", "d1", "d2"]], rtol=1e-11)


def mass(name, y, b, x, z):
    """P(y) from SciPy's Poisson and negative binomial, with parameters in the order of a fit."""
    m = np.exp(b[0] + b[1] * x)
    if name.endswith("poisson"):
        base = functools.partial(stats.poisson.pmf, mu=m)
    else:
        size = 1 / b[-1] if name.endswith("2") else m / b[-1]
        base = functools.partial(stats.nbinom.pmf, n=size, p=size / (size + m))
    if name.startswith("zero"):
        chance = expit(b[2] + b[3] * z)
        return chance * (y == 0) + (1 - chance) * base(y)
    if name.startswith(("hurdle", "truncated")):
        chance = expit(b[2] + b[3] * z) if name.startswith("hurdle") else 1
        return np.where(y == 0, 1 - chance, chance * base(y) / (1 - base(0)))
    return base(y)


def formula(name):
    other = {"zero": "zero", "hurdle": "positive"}.get(name.split("_")[0])
    return {"count": "y ~ x", other: "~ z"} if other else "y ~ x"


@functools.cache
def fitted(name):
    """A fit to counts drawn by inverting SciPy's probabilities, its data and the true values."""
    random = np.random.default_rng(1)
    x, z = random.uniform(-1.5, 1.5, (2, ROWS))
    two_part = isinstance(formula(name), dict)
    truth = np.array([1.0, 0.5, *[-0.4, 0.8] * two_part, *[0.5] * ("negbin" in name)])
    y = (mass(name, GRID, truth, x, z).cumsum(axis=0) < random.random(ROWS)).sum(axis=0)
    data = pd.DataFrame({"y": y, "x": x, "z": z})
    return dc.fit(name, formula(name), data), data, truth


def scipy_scores(name, y, b, data):
    def loglik(b):
        return np.log(np.maximum(mass(name, y, b, data.x.values, data.z.values), 1e-300))

    return np.array([(loglik(b + h) - loglik(b - h)) / 2e-4 for h in 1e-4 * np.eye(len(b))])


@pytest.mark.parametrize("name", NAMES)
def test_fit_maximises_scipys_likelihood_and_recovers_the_truth(name):
    fit, data, truth = fitted(name)
    b, y = fit.params.to_numpy(), data.y.to_numpy()
    assert fit.loglik == pytest.approx(np.log(mass(name, y, b, data.x, data.z)).sum(), abs=1e-9)

    def score(b):
        return scipy_scores(name, y, b, data).sum(axis=1)

    np.testing.assert_allclose(fit.cov @ score(b) / fit.se, 0, atol=1e-6)
    hessian = np.array([(score(b + h) - score(b - h)) / 2e-4 for h in 1e-4 * np.eye(len(b))])
    np.testing.assert_allclose(fit.se, np.sqrt(np.linalg.inv(-hessian).diagonal()), rtol=1e-5)
    assert (abs(b - truth) < 3.5 * fit.se).all()
    assert len(fit.iterations) <= 8


@pytest.mark.parametrize("name", ["poisson", *NAMES])
def test_predictions_and_effects_match_sums_over_scipys_probabilities(name):
    fit, data, _ = fitted(name)
    data = data.head(20)

    def masses(dx=0.0, dz=0.0):
        return mass(name, GRID, fit.params.to_numpy(), data.x.values + dx, data.z.values + dz)

    mean = (GRID * masses()).sum(axis=0)
    np.testing.assert_allclose(fit.predict(data), mean, rtol=1e-11)
    variance = ((GRID - mean) ** 2 * masses()).sum(axis=0)
    np.testing.assert_allclose(fit.predict(data, "variance"), variance, rtol=1e-11)
    if not name.startswith("truncated"):
        np.testing.assert_allclose(fit.predict(data, "probability_zero"), masses()[0], rtol=1e-11)
    for variable, effect in fit.partial_effects(data=data).params.items():
        up, down = (masses(**{f"d{variable}": step}) for step in (1e-5, -1e-5))
        assert effect == pytest.approx((GRID * (up - down)).sum(axis=0).mean() / 2e-5, rel=1e-8)


@pytest.mark.parametrize("name", ["negbin2", "negbin1"])
def test_negative_binomials_match_statsmodels(name):
    fit, data, _ = fitted(name)
    model = smf.negativebinomial("y ~ x", data, loglike_method=f"nb{name[-1]}")
    assert_same(fit, model.fit([1, 0.5, 0.5], method="newton", tol=1e-12, disp=0), 1e-6)


@pytest.mark.parametrize("name", ["truncated_poisson", "hurdle_poisson", "zero_inflated_poisson"])
def test_expected_information_is_the_variance_of_scipys_scores(name):
    fit, data, _ = fitted(name)
    b, y = fit.params.to_numpy(), GRID[:45]
    scores, chances = scipy_scores(name, y, b, data), mass(name, y, b, data.x.values, data.z.values)
    information = np.einsum("ayn,byn,yn->ab", scores, scores, chances)
    expected = np.sqrt(np.linalg.inv(information).diagonal())
    np.testing.assert_allclose(fit.with_cov("expected").se, expected, rtol=1e-7)


def draws(name, size, *arguments):
    sampler = dc.model(name).draw.function
    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(0), size)
        given = [np.full(size, value, dtype=float) for value in arguments]
        return np.array(compiled_sampler(sampler)(keys, *given))


@functools.cache
def compiled_sampler(sampler):
    return jax.jit(jax.vmap(sampler))


def test_hurdle_draws_follow_scipys_probabilities():
    counts = np.bincount(draws("hurdle_negbin2", 20_000, 1.0, 0.4, 0.7).clip(0, 9).astype(int))
    chances = mass("hurdle_negbin2", np.arange(9), [1.0, 0, 0.4, 0, 0.7], 0, 0)
    assert stats.chisquare(counts, 20_000 * np.r_[chances, 1 - chances.sum()]).pvalue > 1e-3


def test_truncated_draws_hold_for_tiny_and_huge_means():
    assert (draws("truncated_poisson", 20_000, -30.0) == 1).all()
    ones = (draws("truncated_poisson", 20_000, 0.0) == 1).sum()
    assert stats.binomtest(ones, 20_000, 1 / (np.e - 1)).pvalue > 1e-3
    counts = np.bincount(draws("truncated_poisson", 20_000, np.log(12)).clip(4, 22).astype(int))
    chances = np.diff([0, *stats.poisson.cdf(range(4, 22), 12), 1])  # P(0) is only 6e-6
    assert stats.chisquare(counts[4:], 20_000 * chances).pvalue > 1e-3
    for mean in (1e5, 1e13):
        y = draws("truncated_poisson", 20_000, np.log(mean))
        assert stats.kstest((y - mean) / np.sqrt(mean), "norm").pvalue > 1e-3
        # In float32 the last digits of a large count would all be 0.
        assert stats.chisquare(np.bincount((y % 8).astype(int), minlength=8)).pvalue > 1e-3


def test_alpha_fixed_at_zero_gives_the_poisson_fit():
    data = fitted("negbin2")[1]
    fit = dc.fit("negbin2", "y ~ x", data, fixed={"alpha": 0})
    peer = smf.poisson("y ~ x", data).fit(disp=0)
    assert fit.loglik == pytest.approx(peer.llf, abs=1e-9)
    np.testing.assert_allclose(fit.se[:2], peer.bse, rtol=1e-7)


@pytest.mark.parametrize("name", ["negbin2", "zero_inflated_negbin2"])
def test_counts_in_the_billions_take_few_steps(name):
    random, data = np.random.default_rng(2), fitted(name)[1]
    y = random.poisson(1e9 * np.exp(0.5 * data.x) * random.gamma(2, 0.5, ROWS))
    kept = (random.random(ROWS) > 0.3) | (name == "negbin2")
    fit = dc.fit(name, formula(name), data.assign(y=y * kept))
    assert len(fit.iterations) <= 8
    assert abs(fit.params["alpha"] - 0.5) < 3.5 * fit.se["alpha"]


def test_without_excess_zeros_the_inflated_model_reduces_to_poisson():
    name = "zero_inflated_poisson"
    data = fitted(name)[1]
    data = data.assign(y=np.random.default_rng(3).binomial(4, expit(0.3 * data.x)))
    with pytest.warns(dc.DcjaxWarning, match="`zero.Intercept` goes to -infinity"):
        fit = dc.fit(name, formula(name), data)
    peer = smf.poisson("y ~ x", data).fit(disp=0)
    np.testing.assert_allclose(fit.params[:2], peer.params, rtol=1e-7)
    np.testing.assert_allclose(fit.se[:2], peer.bse, rtol=1e-6)


def test_a_zero_is_harmless_where_the_count_part_is_extreme():
    # Either way the zero comes from the logit, whose log probability is -log 2 with slope 1 / 2.
    with jax.enable_x64(True):
        for name, count, sign in [
            ("hurdle_poisson", 800.0, -1),
            ("zero_inflated_poisson", 40.0, 1),
        ]:
            function = jax.jit(jax.value_and_grad(dc.model(name).function, (1, 2)))
            value, slopes = function(0.0, count, 0.0)
            np.testing.assert_allclose([value, *slopes], [-np.log(2), 0, sign / 2], rtol=1e-14)


@pytest.mark.parametrize("name", NAMES[1:])
def test_fractions_are_refused_where_the_distribution_matters(people, name):
    with pytest.raises(dc.DataError, match=r"`income`.*whole numbers"):
        dc.fit(name, "income ~ x", people)


@pytest.mark.parametrize("name", ["truncated_poisson", "truncated_negbin2"])
def test_truncated_models_refuse_zeros(people, name):
    with pytest.raises(dc.DataError, match=r"`visits`.*Drop the zeros"):
        dc.fit(name, "visits ~ x", people)


@pytest.mark.parametrize("alternative", ["negbin2", "negbin1"])
@pytest.mark.parametrize("weighting", [None, "sampling", "frequency"])
def test_overdispersion_test_is_the_auxiliary_regression_in_statsmodels(
    people, alternative, weighting
):
    data = people.set_index("firm")  # labels that repeat
    data.iloc[::17, data.columns.get_loc("x")] = np.nan
    data["visits"] = data.visits.where(np.arange(len(data)) % 19 > 0)
    data["copies"] -= 1  # a weight of zero drops the row
    options = {"weights": "copies", "weight_type": weighting} if weighting else {}
    test = dc.fit("poisson", "visits ~ x", data, **options).overdispersion_test(alternative)

    used = data.dropna().reset_index()
    if weighting == "frequency":
        used = used.loc[used.index.repeat(used.copies)].reset_index()
    used = used[used.copies > 0] if weighting else used
    weights = used.copies if weighting == "sampling" else np.ones(len(used))
    family = sm.families.Poisson()
    m = smf.glm("visits ~ x", used, family=family, var_weights=weights).fit(tol=1e-13).mu
    excess = ((used.visits.to_numpy() - m) ** 2 - used.visits.to_numpy()) / m
    x = m if alternative == "negbin2" else np.ones(len(m))
    peer = sm.WLS(excess, x, weights).fit(cov_type="HC0")
    assert test.alpha == pytest.approx(peer.params[0], rel=1e-8)
    assert test.statistic == pytest.approx(peer.tvalues[0], rel=1e-8)
    assert test.p_value == pytest.approx(stats.norm.sf(peer.tvalues[0]), rel=1e-6)


def test_overdispersion_test_names_its_alternatives():
    with pytest.raises(dc.SpecificationError, match=r"negbin2.*negbin1.*'nb2'"):
        fitted("poisson")[0].overdispersion_test("nb2")
