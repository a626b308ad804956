"""Random effects, mixed logit and latent classes: `python benchmarks/mixtures.py [job]`.

It needs xlogit, gretl, `Rscript` with flexmix, and `$DCJAX_REFERENCE_DIR` for the real data.
"""

import functools
import os
from pathlib import Path

import numpy as np
import pandas as pd
from choice import ATTRIBUTES, SLOPES, attributes, choices
from fitting import answer, to_polars
from harness import Job, main
from outside import gretl, r
from samples import HEALTH_COLUMNS, HEALTH_FORMULA, health

TARIFFS = ["pf", "cl", "loc", "wk", "tod", "seas"]
FLEXMIX = """
two_classes <- function() {
    set.seed(1)  # from some starts it stops at a lower maximum
    model <- flexmix(cbind(healthy, 1 - healthy) ~ %s | id, data, k = 2,
                     model = FLXMRglm(family = "binomial"), control = list(tolerance = 1e-9))
    full <- refit(model)
    at <- c(sapply(order(-prior(model)), function(class) (class - 1) * 6 + 1:6))
    structure(list(coefficients = full@coef[at], cov = full@vcov[at, at]), class = "classes")
}
vcov <- function(fit) fit$cov
"""


def resampled(data, seed):
    """The panel itself, then as many people drawn from it."""
    if seed == 0:
        return data
    rows = list(data.groupby("id").indices.values())
    drawn = [rows[at] for at in np.random.default_rng(seed).integers(len(rows), size=len(rows))]
    ids = np.repeat(np.arange(len(drawn)), list(map(len, drawn)))
    return data.iloc[np.concatenate(drawn)].assign(id=ids).reset_index(drop=True)


def health_panel(seed, balanced=False):
    data = health(0)[["id", "year", "doctor", "healthy", *HEALTH_COLUMNS]]
    waves = data.groupby("id").year.transform("size")
    return resampled(data[waves == waves.max()] if balanced else data, seed)


def electricity(seed):
    path = Path(os.environ.get("DCJAX_REFERENCE_DIR", "")) / "data" / "electricity.csv.gz"
    data = resampled(pd.read_csv(path), seed).rename(columns={"choice": "y"})
    return data.assign(set=np.arange(len(data)) // 4)


def shoppers(seed, people=10_000):
    random = np.random.default_rng(seed)
    ids = np.repeat(np.arange(people), 40)
    x = attributes(random, len(ids))
    tastes = SLOPES[:, None] + 0.6 * random.normal(size=(len(SLOPES), people))
    columns = choices(random, np.full(10 * people, 4), (tastes[:, ids] * x).sum(axis=0))
    return pd.DataFrame(columns | dict(zip(ATTRIBUTES, x, strict=True)) | {"id": ids})


def slopes(fit, count):
    return fit.params[:count], fit.se[:count]


def random_effects():
    import dcjax as dc

    model = dc.random_effects("probit", "id")
    return lambda data: slopes(dc.fit(model, HEALTH_FORMULA, data), 6)


def latent_class():
    import dcjax as dc

    model = dc.latent_class("logit", 2, "id", starts=1)
    return lambda data: slopes(dc.fit(model, "healthy ~ " + " + ".join(HEALTH_COLUMNS), data), 12)


def mixed_logit(names, draws):
    import dcjax as dc

    plain = dc.model("conditional_logit", situation="set", alternative="alt")
    model = dc.random_parameters(plain, names, "id", draws=draws, sequence="halton")
    return lambda data: answer(dc.fit(model, "y ~ 0 + " + " + ".join(names), data))


def xlogit(names, draws, **settings):
    """Its default errors take scores by choice and not by person, so they are not compared."""
    from xlogit import MixedLogit

    def run(data):
        model = MixedLogit()
        y, alts, ids, panels = data[["y", "alt", "set", "id"]].to_numpy().T
        model.fit(
            *(data[names].to_numpy(float), y, names, alts, ids, dict.fromkeys(names, "n")),
            **{"panels": panels, "n_draws": draws, "verbose": 0, **settings},
        )
        return model.coeff_, None

    return run


def mixed(title, data, names, draws, repeats, peer_repeats, rounds, **settings):
    ours = functools.partial(mixed_logit, names, draws)
    peer = functools.partial(xlogit, names, draws, **settings)
    return Job(
        title,
        data,
        {"dc.fit": ours, "xlogit": peer},
        repeats,
        agreement=0.02,
        rounds=rounds,
        peer_repeats=peer_repeats,
    )


JOBS = {
    "random-effects": Job(
        "Random effects probit, health panel",
        health_panel,
        {"dc.fit": random_effects, "dc.fit, polars": random_effects},
        repeats=9,
        prepare={"dc.fit, polars": to_polars},
        programs={
            "gretl, 32 nodes": gretl(
                f"probit doctor const {' '.join(HEALTH_COLUMNS)} --random-effects --quadpoints=32",
                range(6),
                prepare="setobs id year --panel-vars",
            )
        },
        peer_repeats=1,
    ),
    "electricity": mixed(
        "Mixed logit, Electricity, 600 Halton draws", electricity, TARIFFS, 600, 3, 1, 3
    ),
    "large": mixed(
        "Mixed logit, 10,000 people x 10 x 4, 1,000 draws",
        shoppers,
        ATTRIBUTES,
        1000,
        1,
        0,
        1,
        batch_size=50,
    ),
    "classes": Job(
        "Two-class logit, 887 people, one start",
        functools.partial(health_panel, balanced=True),
        {"dc.fit": latent_class},
        repeats=9,
        programs={
            "R, flexmix": r(
                "flexmix", "two_classes()", range(12), FLEXMIX % " + ".join(HEALTH_COLUMNS)
            )
        },
        peer_repeats=2,
    ),
}

if __name__ == "__main__":
    main(JOBS, __file__)
