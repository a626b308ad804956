"""Fixed effects, from a data frame to standard errors: `python benchmarks/fixed_effects.py [job]`.

It needs pyfixest, and `Rscript` with fixest and survival. No peer corrects for bias, so the fits
have `bias_correction=None`.
"""

import functools
import os
import warnings

import numpy as np
import pandas as pd
from fitting import answer
from harness import Job, main
from outside import r
from samples import HEALTH_COLUMNS, HEALTH_FORMULA, health

COLUMNS = [f"x{number}" for number in range(5)]
FORMULA = "y ~ " + " + ".join(COLUMNS)
SLOPES = np.array([0.5, -0.4, 0.3, -0.2, 0.1])


def regressors(random, effects):
    """Correlated with the effects and with each other, and one of them a dummy."""
    x = 0.5 * (effects + random.normal(size=len(effects))) + random.normal(size=(5, len(effects)))
    x[0] = x[0] > 0.5
    return x


def one_way(seed, groups=2**17, periods=8):
    random = np.random.default_rng(seed)
    ids = np.arange(groups).repeat(periods)
    effects = random.normal(size=groups)[ids]
    x = regressors(random, effects)
    y = effects + SLOPES @ x + random.logistic(size=len(ids)) > 0
    return pd.DataFrame({"id": ids, "y": y * 1, **dict(zip(COLUMNS, x, strict=True))})


def two_way(seed, rows=10**6, sizes=(50_000, 1_000)):
    """Each row's two groups are drawn at random, so the panel is unbalanced and in no order."""
    random = np.random.default_rng(seed)
    ids, firms = (random.integers(size, size=rows) for size in sizes)
    effects = random.normal(0, 0.5, sizes[0])[ids] + random.normal(0, 0.5, sizes[1])[firms]
    x = regressors(random, effects)
    y = random.poisson(np.exp(effects + SLOPES @ x))
    return pd.DataFrame({"id": ids, "firm": firms, "y": y, **dict(zip(COLUMNS, x, strict=True))})


def health_panel(seed):
    """The panel itself, then without one person in a hundred."""
    data = health(0)[["id", "doctor", *HEALTH_COLUMNS]]
    return data[data.id % 100 != seed - 1].reset_index(drop=True)


def dcjax_effects(name, *ways):
    import dcjax as dc

    model = dc.fixed_effects(name, *ways, bias_correction=None)
    return lambda data: answer(dc.fit(model, FORMULA, data))


def dcjax_conditional():
    import dcjax as dc

    model = dc.model("conditional_fe_logit", group="id")
    return lambda data: answer(dc.fit(model, HEALTH_FORMULA, data))


def pyfixest_poisson():
    import pyfixest

    warnings.simplefilter("ignore", UserWarning)  # that it has dropped groups
    options = {"vcov": "iid", "ssc": pyfixest.ssc(k_adj=False), "copy_data": False, "lean": True}

    def run(data):
        fit = pyfixest.fepois(f"{FORMULA} | id + firm", data, store_data=False, **options)
        return fit.coef(), fit.se()

    return run


def fixest(family, ways):
    """On all cores, where its default is half of them, and with no small-sample factor."""
    settings = f"setFixest_nthreads({len(os.sched_getaffinity(0))}); setFixest_notes(FALSE)"
    options = f"family = {family}, vcov = 'iid', ssc = ssc(K.adj = FALSE)"
    return r("fixest", f"feglm({FORMULA} | {ways}, data, {options})", range(5), settings)


job = functools.partial(Job, repeats=5, peer_repeats=2, rounds=1)

JOBS = {
    "logit": job(
        "Logit, 2^20 rows, 131,072 groups, 5 columns",
        one_way,
        {"dc.fixed_effects": lambda: dcjax_effects("logit", "id")},
        programs={"R, fixest": fixest("binomial()", "id")},
    ),
    "poisson": job(
        "Two-way Poisson, 10^6 rows, 50,000 by 1,000 groups",
        two_way,
        {
            "dc.fixed_effects": lambda: dcjax_effects("poisson", "id", "firm"),
            "pyfixest": pyfixest_poisson,
        },
        programs={"R, fixest": fixest("poisson()", "id + firm")},
    ),
    "conditional": Job(
        "Conditional logit, health panel",
        health_panel,
        {"dc.fit": dcjax_conditional},
        programs={
            "R, clogit": r("survival", f"clogit({HEALTH_FORMULA} + strata(id), data)", range(5))
        },
    ),
}

if __name__ == "__main__":
    main(JOBS, __file__)
