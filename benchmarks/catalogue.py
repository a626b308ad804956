"""Built-in models, from a data frame to standard errors: `python benchmarks/catalogue.py [job]`.

It needs `gretlcli`, `Rscript` with ordinal, MASS, pscl and survival, and the whole health panel in
`$DCJAX_REFERENCE_DIR`. Only regression coefficients are compared, since the peers parameterise
thresholds, scales and correlations each in their own way.
"""

import functools
import warnings

import numpy as np
import pandas as pd
from harness import Job, main
from outside import gretl, r
from samples import health, with_constant

PANEL_COLUMNS = ["female", "age", "educ", "hhninc", "hhkids"]
PANEL_TERMS, PANEL_LIST = " + ".join(PANEL_COLUMNS), " ".join(PANEL_COLUMNS)
COLUMNS = [f"x{number}" for number in range(6)]
TERMS, LIST = " + ".join(COLUMNS), " ".join(COLUMNS)
SLOPES = [0.3, -0.2, 0.25, -0.15, 0.1, 0.2]


def panel(seed):
    return health(seed)[["hsat", "doctor", "hospital", *PANEL_COLUMNS]]


def simulated(model, rows, seed):
    """Correlated regressors, two of them dummies. `z` moves only the zeros or the selection."""
    random = np.random.default_rng(seed)
    x = 0.5 * random.normal(size=rows) + random.normal(size=(len(COLUMNS), rows))
    x[:2] = x[:2] > 0.5
    data, index = dict(zip(COLUMNS, x, strict=True)), 0.5 + SLOPES @ x
    z, noise = random.normal(size=(2, rows))
    hurdle = 0.4 + 0.3 * x[0] - 0.3 * x[2] + 0.6 * z
    if model == "negbin2":
        data["y"] = random.poisson(np.exp(index) * random.gamma(1.25, 0.8, size=rows))
    elif model == "zero_inflated_poisson":
        counted = hurdle + random.logistic(size=rows) > 0
        data |= {"z": z, "y": counted * random.poisson(np.exp(index))}
    elif model == "tobit":
        data["y"] = np.maximum(index + 1.5 * noise, 0)
    else:
        selected = hurdle + 0.6 * noise + 0.8 * random.normal(size=rows) > 0
        data |= {"z": z, "s": selected * 1, "y": np.where(selected, index + 1.5 * noise, np.nan)}
    return pd.DataFrame(data)


def dcjax_fit(model, formula, compared):
    import dcjax as dc

    def run(data):
        fit = dc.fit(model, formula, data)
        return fit.params.iloc[:compared], fit.se.iloc[:compared]

    return run


def statsmodels_ordered():
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    def run(data):
        model = OrderedModel(data.hsat.to_numpy(), data[PANEL_COLUMNS].to_numpy(float))
        result = model.fit(method="bfgs", maxiter=1000, disp=0)
        return result.params[:5], result.bse[:5]

    return run


def statsmodels_negbin2():
    from statsmodels.discrete.discrete_model import NegativeBinomial

    def run(data):
        model = NegativeBinomial(data.y.to_numpy(), with_constant(data, COLUMNS), check_rank=False)
        result = model.fit(method="newton", disp=0)
        return result.params[:7], result.bse[:7]

    return run


def statsmodels_zero_inflated():
    from statsmodels.discrete.count_model import ZeroInflatedPoisson

    warnings.simplefilter("ignore")

    def run(data):
        count, zero = with_constant(data, COLUMNS), with_constant(data, ["x0", "x2", "z"])
        model = ZeroInflatedPoisson(data.y.to_numpy(), count, zero, check_rank=False)
        result = model.fit(method="bfgs", maxiter=1000, disp=0)  # twice as fast as its Newton
        # In 0.15 its Hessian has zeros between the two parts, which puts its errors up to 12% off
        # those of dcjax and pscl. `fit` computes them, so they are timed but not compared.
        return np.roll(result.params, -4), None

    return run


def job(title, data, fit, peers=None, **options):
    contenders = {"dc.fit": lambda: dcjax_fit(*fit)} | (peers or {})
    return Job(title, data, contenders, **{"repeats": 4, "peer_repeats": 1} | options)


def simulated_jobs(key, title, fit, fastest, peers=None, programs=None, large_agreement=0.01):
    """Every peer at 10^4 rows. At 10^6, only the one that was `fastest` in a trial at 10^5."""

    def sized(power, **options):
        data = functools.partial(simulated, fit[0], 10**power)
        return job(f"{title}, 10^{power} rows", data, fit, **options)

    def kept(rivals):
        return {name: rival for name, rival in (rivals or {}).items() if name == fastest}

    large = {"rounds": 1, "repeats": 2, "agreement": large_agreement}
    return {
        key: sized(4, peers=peers, programs=programs or {}),
        f"{key}-large": sized(6, peers=kept(peers), programs=kept(programs), **large),
    }


JOBS = {
    "ordered": job(
        "Ordered probit, health panel",
        panel,
        ("ordered_probit", f"hsat ~ {PANEL_TERMS}", 5),
        {"statsmodels, BFGS": statsmodels_ordered},
        programs={
            "R, ordinal": r(
                "ordinal",
                f'clm(hsat ~ {PANEL_TERMS}, data = data, link = "probit")',
                range(10, 15),  # after the thresholds
                prepare="data$hsat <- ordered(data$hsat)",
            ),
            "gretl": gretl(f"probit hsat {PANEL_LIST}", range(5)),
        },
    ),
    "bivariate": job(
        "Bivariate probit, health panel",
        panel,
        (
            "bivariate_probit",
            {"first": f"doctor ~ {PANEL_TERMS}", "second": f"hospital ~ {PANEL_TERMS}"},
            12,
        ),
        programs={"gretl": gretl(f"biprobit doctor hospital const {PANEL_LIST}", range(12))},
    ),
    **simulated_jobs(
        "negbin2",
        "Negative binomial",
        ("negbin2", f"y ~ {TERMS}", 7),
        peers={"statsmodels": statsmodels_negbin2},
        programs={
            # Its errors come from the expected information, here within 1% of the Hessian's.
            "R, MASS": r("MASS", f"glm.nb(y ~ {TERMS}, data)", range(7)),
            "gretl": gretl(f"negbin y const {LIST}", range(7)),
        },
        fastest="gretl",
    ),
    **simulated_jobs(
        "zip",
        "Zero-inflated Poisson",
        ("zero_inflated_poisson", {"count": f"y ~ {TERMS}", "zero": "~ x0 + x2 + z"}, 11),
        peers={"statsmodels, BFGS": statsmodels_zero_inflated},
        programs={"R, pscl": r("pscl", f"zeroinfl(y ~ {TERMS} | x0 + x2 + z, data)", range(11))},
        fastest="statsmodels, BFGS",
        large_agreement=0.05,  # BFGS stops on the mean score, which is looser with more rows
    ),
    **simulated_jobs(
        "tobit",
        "Tobit",
        ("tobit", f"y ~ {TERMS}", 7),
        programs={
            "R, survival": r(
                "survival",
                f'survreg(Surv(y, y > 0, type = "left") ~ {TERMS}, data, dist = "gaussian")',
                range(7),
            ),
            "gretl": gretl(f"tobit y const {LIST}", range(7)),
        },
        fastest="gretl",
    ),
    **simulated_jobs(
        "heckman",
        "Heckman selection",
        ("heckman", {"outcome": f"y ~ {TERMS}", "selection": "s ~ x0 + x2 + z"}, 7),
        programs={"gretl": gretl(f"heckit y const {LIST} ; s const x0 x2 z", range(7))},
        fastest="gretl",
    ),
}

if __name__ == "__main__":
    main(JOBS, __file__)
