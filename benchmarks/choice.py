"""Choice models, from a data frame to standard errors: `python benchmarks/choice.py [job]`.

It needs xlogit, statsmodels, scikit-learn, `Rscript` with mlogit, and Biogeme. If Biogeme is in an
environment of its own, `$DCJAX_BIOGEME_PYTHON` names that interpreter.
"""

import functools
import json
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from fitting import answer, dcjax_fit, to_polars
from harness import Job, main
from outside import GRETL_MAGIC, r
from samples import with_constant

ATTRIBUTES = [f"x{number}" for number in range(6)]
TERMS = " + ".join(ATTRIBUTES)
SLOPES = np.array([0.5, -0.4, 0.3, -0.6, 0.2, 0.4])
TRAITS = [f"z{number}" for number in range(9)]  # ten columns with the constant
NESTS, LAMBDAS = {"a": [0, 1], "b": [2, 3, 4]}, [0.5, 0.7]
NESTED_NAMES = [*(f"asc_{j}" for j in range(1, 5)), *ATTRIBUTES, "lambda_a", "lambda_b"]


def attributes(random, rows):
    """Correlated, and two of them dummies."""
    x = 0.5 * random.normal(size=rows) + random.normal(size=(len(ATTRIBUTES), rows))
    x[:2] = x[:2] > 0.5
    return x


def choices(random, sizes, utility):
    """The columns of sets of these sizes, with a logit choice from each."""
    sets, starts = np.repeat(np.arange(len(sizes)), sizes), np.cumsum(sizes) - sizes
    drawn = utility + random.gumbel(size=len(sets))
    chosen = drawn == np.maximum.reduceat(drawn, starts)[sets]
    return {"set": sets, "alt": np.arange(len(sets)) - starts[sets], "y": chosen * 1}


def long_form(sets, size, seed, nested=False):
    random = np.random.default_rng(seed)
    x = attributes(random, sets * size)
    utility = (SLOPES @ x).reshape(sets, size) + (size == 5) * np.linspace(0, 0.8, size)
    for members, scale in zip(NESTS.values(), LAMBDAS, strict=True) if nested else ():
        scaled = utility[:, members] / scale
        utility[:, members] = scaled + (scale - 1) * np.logaddexp.reduce(scaled, 1, keepdims=True)
    columns = choices(random, np.full(sets, size), utility.ravel())
    return pd.DataFrame(columns | dict(zip(ATTRIBUTES, x, strict=True)))


def even_and_uneven(seed, sets=100_000):
    """The same million rows in as many sets: of 10, or of 2 to over 1,000 with a median of 4."""
    random = np.random.default_rng(seed)
    x, tail = attributes(random, 10 * sets), random.pareto(1.2, sets).clip(max=600)
    sizes = 2 + random.multinomial(8 * sets, tail / tail.sum())
    shared = dict(zip(ATTRIBUTES, x, strict=True))
    return [
        pd.DataFrame(choices(random, each, SLOPES @ x) | shared)
        for each in (np.full(sets, 10), sizes)
    ]


def choosers(seed, rows=500_000):
    random = np.random.default_rng(seed)
    z = 0.5 * random.normal(size=rows) + random.normal(size=(len(TRAITS), rows))
    z[:3] = z[:3] > 0.5
    utility = random.normal(0, 0.3, (6, len(TRAITS))) @ z + random.gumbel(size=(6, rows))
    return pd.DataFrame({"y": utility.argmax(axis=0), **dict(zip(TRAITS, z, strict=True))})


def dcjax_sets(name, formula, **settings):
    import dcjax as dc

    model = dc.model(name, situation="set", alternative="alt", **settings)
    return lambda data: answer(dc.fit(model, formula, data))


def xlogit(constants):
    from xlogit import MultinomialLogit

    def run(data):
        model = MultinomialLogit()
        x, (y, alts, ids) = data[ATTRIBUTES].to_numpy(), data[["y", "alt", "set"]].to_numpy().T
        model.fit(x, y, ATTRIBUTES, alts, ids, fit_intercept=constants, verbose=0)
        return model.coeff_, model.stderr

    return run


def statsmodels_multinomial():
    from statsmodels.discrete.discrete_model import MNLogit

    def run(data):
        model = MNLogit(data.y.to_numpy(), with_constant(data, TRAITS), check_rank=False)
        result = model.fit(method="newton", disp=0)
        return result.params.T.ravel(), result.bse.T.ravel()

    return run


def scikit_learn(solver, tolerance):
    """It gives no standard errors."""
    from sklearn.linear_model import LogisticRegression

    warnings.simplefilter("ignore", FutureWarning)

    def run(data):
        model = LogisticRegression(C=np.inf, solver=solver, tol=tolerance, max_iter=1000)
        model.fit(data[TRAITS].to_numpy(), data.y.to_numpy())
        coefficients = np.column_stack([model.intercept_, model.coef_])
        return (coefficients[1:] - coefficients[0]).ravel(), None

    return run


def mlogit_nested(folder, repeats):
    nests = "list(a = c('0', '1'), b = c('2', '3', '4'))"
    result = r(
        "mlogit",
        f"mlogit(y ~ {TERMS}, data, nests = {nests})",
        range(len(NESTED_NAMES)),
        prepare="data <- dfidx(data, idx = c('set', 'alt'))",
    )(folder, repeats)
    # Its errors for this model come from the outer product of the scores.
    return result | {"answer": [result["answer"][0], None]}


def biogeme_nested(folder, repeats):
    python = os.environ.get("DCJAX_BIOGEME_PYTHON", sys.executable)
    command = [python, str(Path(__file__).resolve()), "--biogeme", str(repeats)]
    done = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE)
    return json.loads(done.stdout.splitlines()[-1])


def biogeme_fit(wide):
    from biogeme import models
    from biogeme.biogeme import BIOGEME
    from biogeme.database import Database
    from biogeme.expressions import Beta, Variable
    from biogeme.nests import NestsForNestedLogit, OneNestForNestedLogit
    from biogeme.parameters import Parameters
    from biogeme.results_processing import EstimateVarianceCovariance

    def run():
        beta = {name: Beta(name, 0, None, None, 0) for name in NESTED_NAMES[:-2]}
        utilities = {
            j: sum((beta[x] * Variable(f"{x}_{j}") for x in ATTRIBUTES), beta.get(f"asc_{j}", 0))
            for j in range(5)
        }
        nests = tuple(
            OneNestForNestedLogit(1 / Beta(f"lambda_{name}", 1, 0.01, None, 0), members, name)
            for name, members in NESTS.items()
        )
        loglik = models.lognested(
            utilities, None, NestsForNestedLogit(list(utilities), nests), Variable("y")
        )
        quiet = {"generate_html": False, "generate_yaml": False, "save_iterations": False}
        model = BIOGEME(Database("sets", wide), loglik, parameters=Parameters(), **quiet)
        model.model_name = "nested"
        result, kind = model.estimate(), EstimateVarianceCovariance.RAO_CRAMER
        return [
            [float(result.get_parameter_value(name)) for name in NESTED_NAMES],
            [float(result.get_parameter_std_err(name, kind)) for name in NESTED_NAMES],
        ]

    return run


def time_biogeme(repeats):
    """In the folder that holds the sample. Reshaping it to wide form is not timed."""
    names = Path("columns.txt").read_text().split()
    values = np.fromfile("sample.bin", "<f8", offset=len(GRETL_MAGIC) + 8)
    long = dict(zip(names, values.reshape(len(names), -1, 5), strict=True))
    wide = {f"{x}_{j}": long[x][:, j] for x in ATTRIBUTES for j in range(5)}
    run, seconds = biogeme_fit(pd.DataFrame(wide | {"y": long["y"].argmax(axis=1)})), []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        result = run()
        seconds.append(time.perf_counter() - started)
    return {"first": seconds[0], "repeat": seconds[1:], "memory": np.nan, "answer": result}


job = functools.partial(Job, repeats=5, peer_repeats=2, rounds=1)


def conditional(sets, size, constants):
    fit = functools.partial(dcjax_sets, "conditional_logit", f"y ~ {constants:d} + {TERMS}")
    return job(
        f"Conditional logit, {sets:,} sets of {size}",
        functools.partial(long_form, sets, size),
        {"dc.fit": fit, "dc.fit, polars": fit, "xlogit": lambda: xlogit(constants)},
        prepare={"dc.fit, polars": to_polars},
    )


without_constants = functools.partial(dcjax_sets, "conditional_logit", f"y ~ 0 + {TERMS}")

JOBS = {
    "conditional": conditional(200_000, 5, constants=True),
    "conditional-wide": conditional(5_000, 200, constants=False),
    "multinomial": job(
        "Multinomial logit, 500,000 rows, 10 columns, 6 outcomes",
        choosers,
        {
            "dc.fit": lambda: dcjax_fit("multinomial_logit", "y ~ " + " + ".join(TRAITS)),
            "statsmodels": statsmodels_multinomial,
            # The loosest powers of ten at which they come within 0.01 standard errors.
            "scikit-learn, L-BFGS": lambda: scikit_learn("lbfgs", 1e-6),
            "scikit-learn, Newton": lambda: scikit_learn("newton-cholesky", 1e-3),
        },
    ),
    "nested": job(
        "Nested logit, 20,000 sets of 5",
        functools.partial(long_form, 20_000, 5, nested=True),
        {"dc.fit": lambda: dcjax_sets("nested_logit", f"y ~ {TERMS}", nests=NESTS)},
        programs={"R, mlogit": mlogit_nested, "Biogeme": biogeme_nested},
        peer_repeats=1,
    ),
    "uneven": job(
        "Conditional logit, 10^6 rows in 100,000 sets",
        even_and_uneven,
        {"dc.fit, uneven sets": without_constants, "The same, even sets": without_constants},
        prepare={
            "dc.fit, uneven sets": lambda frames: frames[1],
            "The same, even sets": lambda frames: frames[0],
        },
        peer_repeats=5,
        agreement=5,  # the choices differ, so the two agree only as two samples do
    ),
}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--biogeme"]:
        print(json.dumps(time_biogeme(int(sys.argv[2]))))
    else:
        main(JOBS, __file__)
