"""The bootstrap and Krinsky-Robb: `python benchmarks/resampling.py [job]`.

The contenders draw their own random numbers, so they agree only to within simulation error.
"""

import numpy as np
from fitting import answer, fitted_by_dcjax, statsmodels_model
from harness import Job, main
from samples import HEALTH_COLUMNS, HEALTH_FORMULA, health, with_constant

REPLICATES = 1_000


def dcjax_bootstrap():
    import dcjax as dc

    cov = dc.bootstrap(REPLICATES, "id")
    return lambda data: answer(dc.fit("probit", HEALTH_FORMULA, data, cov=cov))


def statsmodels_bootstrap():
    from statsmodels.discrete.discrete_model import Probit

    def run(data):
        y, x = data.doctor.to_numpy(), with_constant(data, HEALTH_COLUMNS)
        start, random = Probit(y, x).fit(disp=0).params, np.random.default_rng(1)
        people, codes = np.unique(data.id, return_inverse=True)
        replicates = []
        for _ in range(REPLICATES):
            counts = np.bincount(
                random.integers(len(people), size=len(people)), minlength=len(people)
            )
            rows = np.repeat(np.arange(len(y)), counts[codes])
            model = Probit(y[rows], x.T.take(rows, axis=1).T, check_rank=False, hasconst=True)
            replicates.append(model.fit(start, disp=0, tol=1e-4, skip_hessian=True).params)
        return start, np.std(replicates, axis=0, ddof=1)

    return run


def dcjax_draws():
    import dcjax as dc

    return lambda fit: answer(fit.with_cov(dc.krinsky_robb(REPLICATES)).partial_effects())


def numpy_draws():
    from scipy.special import ndtr

    def effects(x, betas):
        index = betas @ x.T
        found = betas * np.exp(-(index**2) / 2).mean(axis=1, keepdims=True) / np.sqrt(2 * np.pi)
        observed = ndtr(index)
        for dummy in (2, 5):  # each row is already at one of the two values
            flip = 1 - 2 * x[:, dummy]
            found[:, dummy] = (ndtr(index + betas[:, [dummy]] * flip) - observed) @ flip / len(x)
        return found[:, 1:]

    def run(result):
        x, beta = result.model.exog, result.params
        draws = np.random.default_rng(1).multivariate_normal(beta, result.cov_params(), REPLICATES)
        found = np.vstack([effects(x, some) for some in np.split(draws, REPLICATES // 4)])
        return effects(x, beta[None])[0], found.std(axis=0, ddof=1)

    return run


JOBS = {
    "bootstrap": Job(
        "1,000 cluster bootstrap replicates",
        health,
        {"dc.fit": dcjax_bootstrap, "statsmodels": statsmodels_bootstrap},
        repeats=1,
        agreement=0.12,
    ),
    "draws": Job(
        "1,000 Krinsky-Robb draws of the effects",
        health,
        {"dcjax": dcjax_draws, "NumPy and SciPy": numpy_draws},
        repeats=2,
        agreement=0.12,
        prepare={
            "dcjax": fitted_by_dcjax,
            "NumPy and SciPy": lambda data: statsmodels_model("probit", "doctor", HEALTH_COLUMNS)(
                data
            ),
        },
    ),
}

if __name__ == "__main__":
    main(JOBS, __file__)
