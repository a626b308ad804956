"""Likelihoods as a user would write them, to show that the core needs nothing from a model."""

import jax.numpy as jnp
from jax.scipy.special import gammaln

import dcjax as dc
from dcjax.special import log_expit_diff, log_ndtr, log_ndtr_diff, log_normal_pdf


@dc.likelihood(outcome=dc.binary, scale=dc.Index(intercept=False))
def my_probit(y, mean, scale):
    return dc.special.log_ndtr((2 * y - 1) * mean / jnp.exp(scale))


def _ordered(log_interval):
    @dc.likelihood(outcome=dc.ordinal, index=dc.Index(intercept=False), cut=dc.Ordered())
    def ordered(y, index, cut):
        limits = jnp.concatenate([jnp.array([-jnp.inf]), cut, jnp.array([jnp.inf])])
        return log_interval(limits[y] - index, limits[y + 1] - index)

    return ordered


ordered_logit, ordered_probit = _ordered(log_expit_diff), _ordered(log_ndtr_diff)


@dc.likelihood(outcome=dc.continuous, sigma=dc.Positive())
def tobit(y, index, sigma):
    z = (y - index) / sigma
    return jnp.where(y > 0, log_normal_pdf(z) - jnp.log(sigma), log_ndtr(z))


@dc.likelihood(outcome=dc.count, alpha=dc.Positive())
def negbin2(y, index, alpha):
    # The textbook form, which loses its digits as alpha goes to 0.
    size, log_total = 1 / alpha, jnp.log1p(alpha * jnp.exp(index))
    constant = gammaln(y + size) - gammaln(size) - gammaln(y + 1)
    return constant - size * log_total + y * (index + jnp.log(alpha) - log_total)
