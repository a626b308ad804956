"""Models of several equations, against likelihoods and covariances written out with SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.tools.numdiff import approx_fprime

import dcjax as dc

norm = stats.norm


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(5)
    x, z, u, own = random.normal(size=(4, 1500))
    e = 0.5 * u + 0.75**0.5 * own
    d = (0.2 + 0.3 * x + z + u > 0).astype(int)
    b = (-0.3 + 0.5 * x + 0.7 * d + e > 0).astype(int)
    columns = {"x": x, "z": z, "d": d, "b": b, "y": 1 + x + 2 * d + 1.5 * e}
    return pd.DataFrame({**columns, "spent": z + u, "firm": np.arange(1500) // 5})


def bivariate(a, b, rho):
    return stats.multivariate_normal(cov=[[1, rho], [rho, 1]]).cdf(np.column_stack([a, b]))


def assert_recovers(fit, truth):
    assert (np.abs(fit.params - truth) < 3.5 * fit.se).all()


def test_recursive_bivariate_probit(data):
    fit = dc.fit("bivariate_probit", {"first": "d ~ x + z", "second": "b ~ x + d"}, data)
    assert_recovers(fit, [0.2, 0.3, 1, -0.3, 0.5, 0.7, 0.5])
    g, rows = fit.params.to_numpy(), data.head(20)
    first, second = g[0] + g[1] * rows.x + g[2] * rows.z, g[3] + g[4] * rows.x
    both, only = bivariate(first, second + g[5], g[6]), bivariate(-first, second, -g[6])
    cells = fit.predict(rows)
    np.testing.assert_allclose(cells.iloc[:, [1, 3]].T, [only, both], atol=1e-5)
    np.testing.assert_allclose(cells.sum(axis=1), 1)
    np.testing.assert_allclose(fit.predict(rows, "marginal")["second"], both + only, atol=1e-5)
    given = fit.predict(rows, "conditional")["second | first"]
    np.testing.assert_allclose(given, both / norm.cdf(first), atol=1e-4)
    index = g[3] + g[4] * data.x
    effect = fit.partial_effects("d", prediction="structural").params["d"]
    assert effect == pytest.approx(np.mean(norm.cdf(index + g[5]) - norm.cdf(index)))
    with pytest.raises(dc.SpecificationError, match="not coherent"):
        dc.fit("bivariate_probit", {"first": "d ~ b", "second": "b ~ d"}, data)


def test_probit_with_selection(data):
    seen = data.assign(b=data.b.where(data.d == 1))
    fit = dc.fit("probit_with_selection", {"outcome": "b ~ x", "selection": "d ~ x + z"}, seen)
    assert fit.nobs == len(data)
    assert_recovers(fit, [0.4, 0.5, 0.2, 0.3, 1, 0.5])
    g = fit.params.to_numpy()
    chosen = g[2] + g[3] * data.x + g[4] * data.z
    both = bivariate(g[0] + g[1] * data.x, chosen, g[5])
    each = np.where(data.d == 0, norm.cdf(-chosen), np.where(data.b, both, norm.cdf(chosen) - both))
    assert fit.loglik == pytest.approx(np.log(each).sum(), abs=1e-3)


def test_endogenous_treatment(data):
    formula = {"treatment": "d ~ x + z", "outcome": "y ~ x + d"}
    fit = dc.fit("endogenous_treatment", formula, data)
    assert_recovers(fit, [0.2, 0.3, 1, 1, 1, 2, 1.5, 0.5])
    *g, sigma, rho = fit.params
    e = (data.y - g[3] - g[4] * data.x - g[5] * data.d) / sigma
    chance = norm.cdf(g[0] + g[1] * data.x + g[2] * data.z, -rho * e, np.sqrt(1 - rho**2))
    each = norm.pdf(e) / sigma * np.where(data.d, chance, 1 - chance)
    assert fit.loglik == pytest.approx(np.log(each).sum())


@pytest.mark.parametrize("name", ["heckman", "heckman_two_step"])
def test_unselected_rows_need_no_outcome_or_regressors(data, name):
    formula = {"outcome": "y ~ spent", "selection": "d ~ x + z"}
    data = data.assign(spent=data.x**2 + data.x)
    hidden = data.assign(y=data.y.where(data.d == 1), spent=data.spent.where(data.d == 1))
    whole, fit = dc.fit(name, formula, data), dc.fit(name, formula, hidden)
    assert fit.nobs == len(data)
    np.testing.assert_allclose([fit.params, fit.se], [whole.params, whole.se], rtol=1e-6)


def test_simulated_probit_of_two_equations_is_the_bivariate_probit(data):
    formula = {"first": "d ~ x + z", "second": "b ~ x"}
    exact = dc.fit("bivariate_probit", formula, data)
    fit = dc.fit(dc.model("multivariate_probit", equations=list(formula), draws=128), formula, data)
    assert np.abs((fit.params.to_numpy() - exact.params) / exact.se).max() < 0.05
    np.testing.assert_allclose(fit.se, exact.se, rtol=0.01)


def test_panel_probit_with_missing_periods():
    random = np.random.default_rng(2)
    cov = np.array([[1, 0.6, 0.2], [0.6, 1, 0.4], [0.2, 0.4, 1]])
    x = random.normal(size=(800, 3))
    y = 0.3 + 0.8 * x + random.multivariate_normal(np.zeros(3), cov, 800) > 0
    people, years = np.indices(x.shape)
    data = pd.DataFrame({"y": y.ravel(), "x": x.ravel(), "id": people.ravel(), "t": years.ravel()})
    model = dc.model("panel_probit", group="id", time="t", periods=[0, 1, 2], draws=64)
    assert_recovers(
        dc.fit(model, "y ~ x", data.sample(frac=0.85, random_state=0)), [0.3, 0.8, 0.6, 0.2, 0.4]
    )


def test_control_function_against_the_stacked_sandwich(data):
    first = dc.fit("ols", "spent ~ x + z", data)
    fit = dc.two_step(first, "probit", "b ~ x + spent + v", generated={"v": "residual"})
    z = np.column_stack([np.ones(len(data)), data.x, data.z])

    def moments(theta):
        v, sign = data.spent.to_numpy() - z @ theta[:3], 2 * data.b.to_numpy() - 1
        x = np.column_stack([z[:, :2], data.spent, v])
        hazard = sign * norm.pdf(x @ theta[3:]) / norm.cdf(sign * (x @ theta[3:]))
        return np.column_stack([z * v[:, None], x * hazard[:, None]])

    theta = np.r_[first.params, fit.params]
    np.testing.assert_allclose(moments(theta).mean(axis=0), 0, atol=1e-9)
    jacobian = approx_fprime(theta, lambda t: moments(t).sum(axis=0), centered=True)
    shares = np.linalg.solve(jacobian, moments(theta).T)[3:]
    np.testing.assert_allclose(fit.se, np.linalg.norm(shares, axis=1), rtol=1e-6)
    clustered = np.linalg.norm(shares.reshape(4, 300, 5).sum(axis=2), axis=1) * (300 / 299) ** 0.5
    np.testing.assert_allclose(fit.with_cov(dc.cluster("firm")).se, clustered, rtol=1e-6)
    index = fit.params @ np.array([z[:, 0], data.x, data.spent, data.spent - z @ theta[:3]])
    effect = fit.partial_effects("spent").params["spent"]
    assert effect == pytest.approx(norm.pdf(index).mean() * fit.params["spent"])
    with pytest.raises(dc.SpecificationError):
        fit.with_cov("observed")


def test_a_higher_maximum_is_found_in_large_sorted_data():
    x, z, u, e = np.random.default_rng(0).normal(size=(4, 20_000))
    skewed = np.exp(0.3 * x + 0.7 * (e - u / 2))
    data = pd.DataFrame({"x": x, "z": z, "s": 0.3 + 0.5 * x + 0.3 * z + u > 0, "y": skewed})
    formula = {"outcome": "y ~ x", "selection": "s ~ x + z"}
    with pytest.warns(dc.DcjaxWarning, match="A higher one"):
        fit = dc.fit("heckman", formula, data.sort_values("s"))
    higher = dc.fit("heckman", formula, data, start={"rho": 0.99, "sigma": 2.0})
    assert fit.higher_maximum("rho").attrs["loglik"] == pytest.approx(higher.loglik)
