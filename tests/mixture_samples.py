"""Panels for the tests of mixtures, and a check of a fit against a likelihood in NumPy."""

import numpy as np
import pandas as pd
from scipy import special, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

SETS = {"situation": "set", "alternative": "alt"}


def panel(groups=300):
    """Unbalanced and shuffled, with an outcome for each kind of heterogeneity."""
    random = np.random.RandomState(0)  # its stream never changes, so peers' figures stay valid
    ids = np.repeat(np.arange(groups), random.randint(2, 9, groups))
    u, v, trait = random.normal(size=(3, groups))[:, ids]
    x, z, e = random.normal(size=(3, len(ids)))
    second = random.uniform(size=groups)[ids] < special.expit(trait - 0.8)
    columns = {
        "id": ids,
        "year": 2000 + np.arange(len(ids)) - np.searchsorted(ids, ids),
        "firm": ids // 6,
        "copies": random.randint(1, 4, groups)[ids],
        "trait": trait,
        "x": x,
        "z": z,
        "y": 1 + 0.5 * x - 0.3 * z + 0.8 * u + e,
        "b": 1 * (0.2 + x - 0.5 * z + 1.3 * u + random.logistic(size=len(ids)) > 0),
        "count": random.poisson(np.exp(0.2 + 0.4 * x + 0.6 * u)),
        "sloped": 1 + 0.6 * u + (0.8 + 0.3 * trait + 0.4 * u + 0.5 * v) * x + e,
        "skewed": np.exp(0.5 * v) * x + e,
        "classed": np.where(second, 2 - x + e / 2, x + e),
    }
    return pd.DataFrame(columns).sample(frac=1, random_state=random)


def shoppers(people=200, each=6):
    """Choices among three, with a lognormal dislike of price and a normal taste for quality."""
    random = np.random.RandomState(1)
    price, quality = random.uniform(0, 3, (2, people, each, 3))
    dislike, taste = random.normal(size=(2, people, 1, 1))
    utility = (1 + 0.8 * taste) * quality - np.exp(0.3 + 0.7 * dislike) * price
    chosen = (utility + random.gumbel(size=price.shape)).argmax(axis=2)[..., None] == np.arange(3)
    rows = np.arange(price.size)
    columns = {"price": price, "quality": quality, "chosen": chosen * 1}
    places = {"id": rows // (3 * each), "set": rows // 3, "alt": rows % 3}
    return pd.DataFrame(places | {name: column.ravel() for name, column in columns.items()})


PANEL, SHOPPERS = panel(), shoppers()
GRID = np.linspace(-7, 7, 281)
NORMAL = stats.norm.pdf(GRID) / stats.norm.pdf(GRID).sum()


def by_group(logs, weights, ids=PANEL.id):
    """Each group's log-likelihood, from each row's at each node."""
    return special.logsumexp(pd.DataFrame(logs).groupby(np.asarray(ids)).sum(), axis=1, b=weights)


def assert_maximises(fit, names, logliks, tolerance=1e-3):
    """The value, the maximum, and the errors from numerical derivatives. Groups are the units."""
    at, errors = fit.params[names].to_numpy(), fit.se[names].to_numpy()

    def each(step):
        return logliks(*(at + step * errors))

    zero = np.zeros(len(at))
    scores = approx_fprime(zero, each, 1e-3, centered=True)
    cov = np.linalg.inv(-approx_hess3(zero, lambda step: each(step).sum(), 1e-2))
    np.testing.assert_allclose(fit.loglik, each(zero).sum(), rtol=0, atol=10 * tolerance)
    np.testing.assert_allclose(cov @ scores.sum(axis=0), 0, atol=2 * tolerance)
    np.testing.assert_allclose(np.sqrt(cov.diagonal()), 1, rtol=tolerance)
    robust = fit.with_cov("robust").se[names] / errors
    np.testing.assert_allclose(robust, np.linalg.norm(scores @ cov, axis=0), rtol=2 * tolerance)
