"""How often tests reject a true null, and intervals cover the truth.

`python benchmarks/size_and_coverage.py [samples]` prints the tables in docs/validation.md.
"""

import sys
import warnings
from collections import defaultdict

import numpy as np
import pandas as pd

import dcjax as dc

ROWS, FIRMS = 1_000, 100
FORMULA, WIDER = "y ~ x + z", "y ~ x + z + a + b"
SLOPES = {"x": 0.5, "z": 1.0}


def average_effect(x, z):
    return SLOPES["x"] * np.mean(np.exp(-((0.2 + 0.5 * x + z) ** 2) / 2)) / np.sqrt(2 * np.pi)


def sample(random, share):
    """A probit in which `share` of the variance of the error and of x, a and b is by firm."""
    firm = np.arange(ROWS) % FIRMS

    def normal(share=share):
        return np.sqrt(share) * random.normal(size=FIRMS)[firm] + np.sqrt(
            1 - share
        ) * random.normal(size=ROWS)

    data = pd.DataFrame({"x": normal(), "z": normal(0), "a": normal(), "b": normal(), "firm": firm})
    return data.assign(
        y=0.2 + 0.5 * data.x + data.z + normal() > 0,
        either=data.a + data.b + normal(0) > 0,  # a and b explain it equally well
        count=random.poisson(np.exp(0.5 + 0.3 * data.x)),
        half=firm % 2,
        third=random.integers(3, size=ROWS),
        w=random.lognormal(0, 0.7, ROWS),
    )


def p_values(independent, clustered):
    fit, wider = dc.fit("probit", FORMULA, independent), dc.fit("probit", WIDER, independent)
    robust = dc.fit("probit", FORMULA, clustered, cov=dc.cluster("firm"))
    poisson = dc.fit("poisson", "count ~ x", independent)
    scaled = fit.refit("heteroscedastic_probit", {"mean": FORMULA, "scale": "~ z"})
    matrix = fit.information_matrix_test(replicates=19)
    yield "Wald", wider.wald("a = 0, b = 0")
    yield "Wald, nonlinear", fit.wald(lambda p: p["x"] / p["z"] - 0.5)
    yield "Likelihood ratio", dc.lr_test(fit, wider)
    for information in ("observed", "expected", "opg"):
        yield f"Lagrange multiplier, {information}", dc.lm_test(fit, wider, information=information)
    yield "Chow", fit.chow_test("half")
    yield "Hausman", lambda: dc.hausman_test(scaled, fit, "mean.Intercept")
    yield "Hausman, robust", dc.hausman_test(scaled, fit, "mean.Intercept", robust=True)
    yield (
        "Vuong",
        dc.vuong_test(*(dc.fit("probit", f"either ~ {name}", independent) for name in "ab")),
    )
    yield "Information matrix, simulated", matrix
    yield "Information matrix, asymptotic", dc.Test("", 0, 0, matrix.asymptotic_p_value)
    yield "Likelihood ratio, on a boundary", dc.lr_test(poisson, poisson.refit("negbin2"))
    yield "Lagrange multiplier, on a boundary", dc.lm_test(poisson, model="negbin2")
    for statistic in ("pearson", "g2"):
        yield (
            f"Independence, {statistic}",
            dc.independence_test(independent, "y", "third", statistic=statistic),
        )
    yield (
        "Independence, sampling weights",
        dc.independence_test(independent, "y", "third", weights="w"),
    )
    yield "Wald, clustered", robust.refit(formula=WIDER).wald("a = 0, b = 0")
    yield "Lagrange multiplier, clustered", dc.lm_test(robust, WIDER)
    yield "Chow, clustered", robust.chow_test("half")
    yield (
        "Lagrange multiplier, sampling weights",
        dc.lm_test(dc.fit("probit", FORMULA, independent, weights="w"), WIDER),
    )


def ratio(p):
    return p["x"] / p["z"]


def coverage(independent, clustered):
    fit, by_firm = (dc.fit("probit", FORMULA, data) for data in (independent, clustered))
    # In the population, the index less its constant is normal with variance 1.25.
    population = 0.5 * np.exp(-(0.2**2) / 4.5) / np.sqrt(2 * np.pi * 2.25)
    for name, each, data, method, unconditional in [
        ("Delta method", fit, independent, None, False),
        ("Delta method, regressors random", fit.with_cov("robust"), independent, None, True),
        ("Profile likelihood", fit, independent, "profile", False),
        ("Krinsky-Robb, 399 draws", fit.with_cov(dc.krinsky_robb(399)), independent, None, False),
        ("Bootstrap, 399 replicates", fit.with_cov(dc.bootstrap(399)), independent, None, False),
        ("Clustered, delta method", by_firm.with_cov(dc.cluster("firm")), clustered, None, False),
        (
            "Clustered, bootstrap",
            by_firm.with_cov(dc.bootstrap(399, "firm")),
            clustered,
            None,
            False,
        ),
    ]:
        effect = population if unconditional else average_effect(data.x, data.z)
        targets = [
            each.delta(lambda p: p["x"]),
            each.delta(ratio),
            each.partial_effects("x", unconditional=unconditional),
        ]
        limits = np.array([target.conf_int(method=method).iloc[0] for target in targets])
        yield name, (limits[:, 0] < [0.5, 0.5, effect]) & (limits[:, 1] > [0.5, 0.5, effect])


if __name__ == "__main__":
    warnings.simplefilter("ignore", dc.BoundaryWarning)
    samples, random = int(sys.argv[1]) if sys.argv[1:] else 1_000, np.random.default_rng(0)
    rejected, covered = defaultdict(list), defaultdict(list)
    for _ in range(samples):
        both = sample(random, 0), sample(random, 0.3)
        for name, test in p_values(*both):
            try:
                rejected[name].append((test() if callable(test) else test).p_value <= 0.05)
            except dc.SpecificationError:  # a negative Hausman statistic
                continue
        for name, hits in coverage(*both):
            covered[name].append(hits)
    print("| Test | Rejects at 5% | Samples |\n|---|--:|--:|")
    for name, values in rejected.items():
        print(f"| {name} | {np.mean(values):.1%} | {len(values):,} |")
    print("\n| 95% interval | Coefficient | Ratio | Average effect |\n|---|--:|--:|--:|")
    for name, values in covered.items():
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in np.mean(values, axis=0))} |")
