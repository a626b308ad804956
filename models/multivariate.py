"""Several probits whose errors are jointly normal.

Reference: Greene, Econometric Analysis, 8th ed., section 17.9.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import dcjax as dc
from dcjax.special import log_bvn_cdf, log_mvn_cdf, log_ndtr, ndtr

_CELLS = ((0, 0), (0, 1), (1, 0), (1, 1))


def _cell(a: Any, b: Any, first: Array, second: Array, rho: Array) -> Array:
    """log P(first outcome = a, second outcome = b)."""
    p, q = 2 * a - 1, 2 * b - 1
    return log_bvn_cdf(p * first, q * second, p * q * rho)


@dc.register
@dc.likelihood(
    outcome=(dc.binary, dc.binary),
    rho=dc.Correlation(),
    second_if_0=dc.Given("second", 0),
    second_if_1=dc.Given("second", 1),
)
def bivariate_probit(y: Any, first: Array, second: Array, rho: Array) -> Array:
    """Two probits with errors of correlation rho. With constants alone, rho is tetrachoric.

    It is recursive if the first outcome is a regressor in the second equation.
    """
    return _cell(y[0], y[1], first, second, rho)


def _cells(first: Array, second_if_0: Array, second_if_1: Array, rho: Array) -> Array:
    a, b = np.array(_CELLS, dtype=float).T
    return _cell(a, b, first, jnp.where(a == 1, second_if_1, second_if_0), rho)


@bivariate_probit.prediction("probability", 0, 1, labels=_CELLS)
def joint(first: Array, second_if_0: Array, second_if_1: Array, rho: Array) -> Array:
    return jnp.exp(_cells(first, second_if_0, second_if_1, rho))


@bivariate_probit.prediction("marginal", 0, 1, labels=("first", "second"))
def marginal(first: Array, second_if_0: Array, second_if_1: Array, rho: Array) -> Array:
    return jnp.stack([ndtr(first), joint(first, second_if_0, second_if_1, rho)[1::2].sum()])


@bivariate_probit.prediction("conditional", 0, 1, labels=("first | second", "second | first"))
def conditional(first: Array, second_if_0: Array, second_if_1: Array, rho: Array) -> Array:
    """Each outcome's probability where the other is 1."""
    cells = _cells(first, second_if_0, second_if_1, rho)
    return jnp.exp(cells[3] - jnp.logaddexp(cells[3], cells[1:3]))


@bivariate_probit.prediction("structural", 0, 1)
def structural(second: Array) -> Array:
    """The second outcome's probability with the first imposed, as a treatment would be."""
    return ndtr(second)


def _latent_errors(key: Array, rho: Array) -> Array:
    matrix = rho if rho.ndim else jnp.array([[1, rho], [rho, 1]])
    return jnp.linalg.cholesky(matrix) @ jax.random.normal(key, matrix.shape[:1])


@bivariate_probit.sampler
def bivariate_sampler(
    key: Array, first: Array, second_if_0: Array, second_if_1: Array, rho: Array
) -> Any:
    u, v = _latent_errors(key, rho)
    return first + u > 0, jnp.where(first + u > 0, second_if_1, second_if_0) + v > 0


@dc.register
@dc.likelihood(
    outcome=(dc.binary, dc.binary), selected={"outcome": "selection"}, rho=dc.Correlation()
)
def probit_with_selection(y: Any, outcome: Array, selection: Array, rho: Array) -> Array:
    """A probit whose outcome is observed only where a second probit's is 1."""
    return jnp.where(y[1] == 1, _cell(y[0], 1, outcome, selection, rho), log_ndtr(-selection))


probit_with_selection.prediction("probability", 0, 1)(lambda outcome: ndtr(outcome))
probit_with_selection.prediction("selected", 0, 1)(lambda selection: ndtr(selection))


@probit_with_selection.prediction("conditional", 0, 1)
def given_selection(outcome: Array, selection: Array, rho: Array) -> Array:
    return jnp.exp(_cell(1, 1, outcome, selection, rho) - log_ndtr(selection))


@probit_with_selection.sampler
def selection_sampler(key: Array, outcome: Array, selection: Array, rho: Array) -> Any:
    u, v = _latent_errors(key, rho)
    return jnp.where(selection + v > 0, outcome + u > 0, jnp.nan), selection + v > 0


def _orthant(signs: Array, limits: Array, rho: Array, draws: Array) -> Array:
    return log_mvn_cdf(limits, rho * jnp.outer(signs, signs), draws)


@dc.register
def multivariate_probit(equations: Sequence[str], draws: int = 256) -> dc.Likelihood:
    """A probit for each name in `equations`, with a free correlation matrix, by GHK simulation."""
    names = list(equations)
    usable = all(name.isidentifier() for name in names) and not {"y", "key", "rho", "u"} & set(
        names
    )
    if isinstance(equations, str) or len(set(names)) < max(len(names), 2) or not usable:
        raise dc.SpecificationError(
            "`equations` lists two or more different plain names, other than y, u, key and rho."
        )

    def stacked(arguments: Any) -> Array:
        return jnp.stack([arguments[name] for name in names])

    def loglik(y: Any, rho: Array, u: Array, **indices: Array) -> Array:
        signs = 2 * jnp.stack(y) - 1
        return _orthant(signs, signs * stacked(indices), rho, u)

    def sampler(key: Array, rho: Array, **indices: Array) -> Array:
        return stacked(indices) + _latent_errors(key, rho) > 0

    def all_ones(rho: Array, u: Array, **indices: Array) -> Array:
        return jnp.exp(log_mvn_cdf(stacked(indices), rho, u))

    indices: dict[str, Any] = dict.fromkeys(names, dc.Index())
    model = dc.likelihood(
        outcome=(dc.binary,) * len(names),
        rho=dc.Correlation(size=len(names)),
        u=dc.Draws(draws, len(names) - 1),
        **indices,
    )(loglik)
    model.prediction("marginal", 0, 1, names)(lambda **given: ndtr(stacked(given)))
    model.prediction("all", 0, 1)(all_ones)
    model.sampler(sampler)
    return model


@dc.register
def panel_probit(
    group: str, time: str, periods: Sequence[float], draws: int = 256
) -> dc.Likelihood:
    """A probit with common slopes, whose errors correlate freely over `periods`, by GHK simulation.

    A group need not be seen in every period.
    """
    dates = tuple(map(float, periods))
    if len(set(dates)) < max(len(dates), 2):
        raise dc.SpecificationError(f"`periods` lists two or more different values of `{time}`.")

    @dc.likelihood(
        outcome=dc.binary,
        group=group,
        time=time,
        latent_variance=1.0,
        period=dc.Column(time),
        present=dc.Present(),
        rho=dc.Correlation(size=len(dates)),
        u=dc.Draws(draws, len(dates) - 1),
    )
    def model(y: Array, index: Array, period: Array, present: Array, rho: Array, u: Array) -> Array:
        seen = (jnp.array(dates)[:, None] == period) & present
        signs = jnp.where(seen.any(axis=1), seen @ (2 * y - 1), 1)
        return _orthant(signs, jnp.where(seen.any(axis=1), signs * (seen @ index), jnp.inf), rho, u)

    @model.sampler
    def sampler(key: Array, index: Array, period: Array, rho: Array) -> Array:
        # The rows of a group share a key, so each takes its own period of one joint draw.
        return index + (jnp.array(dates) == period) @ _latent_errors(key, rho) > 0

    model.requires("List each of its values in `periods`.")(
        lambda y, period: np.isin(period, dates)
    )
    model.prediction("probability", 0, 1)(lambda index: ndtr(index))
    return model
