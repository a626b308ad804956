"""Linear estimators: least squares, two-stage least squares, and linear models of a probability.

Reference: Greene, Econometric Analysis, 8th ed., chapters 4, 8, 9 and 17.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jax import Array

import dcjax as dc

# Pieces of so many numbers fit in the cache, and BLAS factors them without waking its threads,
# which on a busy machine would make the whole a hundred times slower.
_PIECE = 8_000


def _triangle(rows: Callable[[slice], np.ndarray], height: int, width: int) -> np.ndarray:
    """R in the QR factorisation of a tall matrix, which is made only a few `rows` at a time."""
    step = max(_PIECE // width, 8 * width)
    pieces = [np.linalg.qr(rows(slice(at, at + step)), mode="r") for at in range(0, height, step)]
    stacked = np.vstack(pieces)
    return stacked if len(pieces) == 1 else _triangle(stacked.__getitem__, len(stacked), width)


def regress(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weighted least squares by QR: the coefficients, and a root of the inverse of X'WX."""
    size = x.shape[1]
    factor = _triangle(
        lambda rows: np.column_stack([x[rows], y[rows]]) * np.sqrt(weights[rows, None]),
        len(y),
        size + y[0].size,
    )
    norms = np.linalg.norm(factor[:size, :size], axis=0)
    if len(factor) < size or not np.all(np.abs(factor.diagonal()[:size]) > 1e-11 * norms):
        raise dc.DataError(
            "The regressors, or what the instruments explain of them, are collinear. Remove one "
            "that repeats the others, or add an instrument that does not."
        )
    root = np.linalg.inv(factor[:size, :size] / norms) / norms[:, None]
    return (root @ factor[:size, size:]).reshape(size, *y.shape[1:]), root


def regress_roughly(design: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Coefficients to start from, by the normal equations: several times faster than `regress`.

    They keep half the digits, and collinear columns are no error.
    """
    weighted = design.T if weights is None else design.T * weights
    moments = weighted @ design
    norms = np.sqrt(moments.diagonal())
    norms[norms == 0] = 1
    return np.linalg.lstsq(moments / np.outer(norms, norms), weighted @ y / norms)[0] / norms


def normal_equations(params: Any, row: Any) -> dict[str, Array]:
    return {"index": row["z"] * (row["y"] - row["x"] @ params["index"])}


def _has_constant(rows: dc.Rows) -> bool:
    """Also where a full set of dummies stands in for it."""
    if not all(rows.variables["index"]):
        return True
    x = rows.x["index"]
    return np.allclose(x @ regress(x, np.ones(len(x)), rows.weights)[0], 1, rtol=1e-9)


def _solution(rows: dc.Rows, y: np.ndarray, z: np.ndarray, precision: Any = None) -> dc.Solution:
    """Solve sum w z (y - x'b) = 0, where z is x or its projection on instruments.

    `precision` is one over each row's error variance, if that is known.
    """
    x = rows.x["index"]
    each = 1.0 if precision is None else precision[:, None]
    beta, root = regress(z, y, rows.weights * (1 if precision is None else precision))
    solution = dc.Solution({"index": beta}, normal_equations, {"x": x, "y": y, "z": z * each}, root)
    if precision is not None:
        return solution
    rss, df = rows.weights @ (y - x @ beta) ** 2, rows.nobs - len(beta)
    total = rows.weights @ (y - _has_constant(rows) * np.average(y, weights=rows.weights)) ** 2
    sigma = math.sqrt(rss / rows.weights.sum() * rows.nobs / df)
    measures = {"r2": 1 - rss / total, "sigma": sigma, "rss": rss}
    return replace(solution, root=sigma * root, df=df, measures=measures)


def _linear(index: Array) -> Array:
    return index


@dc.register
@dc.estimator(outcome=dc.continuous, index=dc.Index())
def ols(rows: dc.Rows) -> dc.Solution:
    """Ordinary least squares, with the error variance estimated on n - k degrees of freedom."""
    solution = _solution(rows, rows.y, rows.x["index"])
    with np.errstate(divide="ignore"):
        variance = np.log(2 * np.pi * solution.measures["rss"] / rows.weights.sum())
    loglik = -rows.weights.sum() / 2 * (variance + 1)
    return replace(solution, measures={**solution.measures, "loglik": loglik})


@dc.register
@dc.estimator(outcome=dc.binary, cov="robust", index=dc.Index())
def linear_probability(rows: dc.Rows) -> dc.Solution:
    """P(y = 1) = index, by least squares. Its errors are heteroscedastic by construction."""
    return replace(_solution(rows, rows.y, rows.x["index"]), root=None, df=None)


@dc.register
@dc.estimator(outcome=dc.binary, index=dc.Index())
def linear_probability_fgls(rows: dc.Rows) -> dc.Solution:
    """The linear probability model, weighted by the precision that least squares implies."""
    x = rows.x["index"]
    fitted = x @ regress(x, rows.y, rows.weights)[0]
    if (outside := (fitted < 1e-10) | (fitted > 1 - 1e-10)).any():
        raise dc.DataError(
            f"Least squares puts the probability outside 0 to 1 on {rows.where(outside)}, so the "
            "variance to weight by does not exist. Use `linear_probability`, or a logit."
        )
    return _solution(rows, rows.y, x, 1 / (fitted * (1 - fitted)))


ols.prediction("mean")(_linear)
linear_probability.prediction("probability")(_linear)
linear_probability_fgls.prediction("probability")(_linear)


@dc.register
def binomial_logit_wls(trials: str) -> dc.Likelihood:
    """Berkson's minimum chi-squared: the observed log odds on x, weighted by n p (1 - p)."""

    @dc.estimator(outcome=dc.count, index=dc.Index(), n=dc.Column(trials))
    def estimator(rows: dc.Rows) -> dc.Solution:
        events, others = rows.y, rows.x["n"] - rows.y
        precision = events * others / rows.x["n"]
        return _solution(rows, np.log(events / others), rows.x["index"], precision)

    estimator.requires(
        "The log odds need at least one success and one failure in each row. Merge rows, or use "
        "`binomial_logit`, which does not."
    )(lambda y, n: (y > 0) & (y < n))
    estimator.prediction("probability", 0, 1)(lambda index: dc.special.expit(index))
    estimator.prediction("mean", lower=0)(lambda index, n: n * dc.special.expit(index))
    return estimator


def two_stage_least_squares(
    endogenous: str | Sequence[str], instruments: str | Sequence[str]
) -> dc.Likelihood:
    """Instrumental variables. Every term in an `endogenous` variable is instrumented.

    `instruments` are the terms that are excluded from the equation.
    """
    suspect = {endogenous} if isinstance(endogenous, str) else set(endogenous)
    terms = instruments if isinstance(instruments, str) else " + ".join(instruments)

    @dc.estimator(outcome=dc.continuous, index=dc.Index(), excluded=dc.Instruments(terms))
    def estimator(rows: dc.Rows) -> dc.Solution:
        x, behind = rows.x["index"], rows.variables["index"]
        inner = np.array([not suspect.isdisjoint(names) for names in behind])
        # An instrument that is also a regressor is counted once, as a regressor.
        outside = [bool(names) for names in rows.variables["excluded"]]
        extra = [
            c
            for c in rows.x["excluded"].T[outside]
            if not (x[:, ~inner] == c[:, None]).all(axis=0).any()
        ]
        if absent := suspect.difference(*behind):
            raise dc.SpecificationError(f"`{min(absent)}` is not a regressor in the formula.")
        if not all(map(suspect.isdisjoint, rows.variables["excluded"])):
            raise dc.SpecificationError("An endogenous variable cannot be among the instruments.")
        if len(extra) < inner.sum():
            raise dc.SpecificationError(
                f"{inner.sum()} columns are endogenous, and only {len(extra)} instruments are "
                "excluded from the equation. It needs at least as many."
            )
        z = np.column_stack([x[:, ~inner], *extra])
        projected = x.copy()
        projected[:, inner] = z @ regress(z, x[:, inner], rows.weights)[0]
        solution = _solution(rows, rows.y, projected)
        names = [":".join(behind[at]) for at in np.flatnonzero(inner).tolist()]
        residuals = rows.y - x @ solution.params["index"]
        tests = _instrument_tests(rows, z, len(extra), x[:, inner], names, residuals)
        weakest = min(test.statistic for key, test in tests.items() if key != "sargan")
        measures = {**solution.measures, "first_stage_f": weakest}
        measures |= {"sargan": tests["sargan"].statistic} if "sargan" in tests else {}
        notes = ["The tests of the instruments assume independent errors of equal variance."]
        if weakest < 10:
            notes.append("The instruments are weak (first-stage F below 10), so tests mislead.")
        return replace(solution, tests=tests, measures=measures, notes=notes)

    estimator.prediction("mean")(_linear)
    return estimator


def _instrument_tests(
    rows: dc.Rows,
    z: np.ndarray,
    excluded: int,
    endogenous: np.ndarray,
    names: list[str],
    residuals: np.ndarray,
) -> dict[str, dc.Test]:
    def unexplained(columns: np.ndarray, y: np.ndarray) -> np.ndarray:
        fitted = columns @ regress(columns, y, rows.weights)[0] if columns.shape[1] else 0
        return rows.weights @ (y - fitted) ** 2

    df, tests = rows.nobs - z.shape[1], {}
    ratios = unexplained(z[:, :-excluded], endogenous) / unexplained(z, endogenous)
    for at, (name, f) in enumerate(zip(names, (ratios - 1) * df / excluded, strict=True)):
        key = f"first_stage_{name}" + (f"_{at}" if names.count(name) > 1 else "")
        tests[key] = dc.Test.f(f"First-stage F for {name}", f, excluded, df)
    if excluded > len(names):
        statistic = rows.nobs * (1 - unexplained(z, residuals) / (rows.weights @ residuals**2))
        tests["sargan"] = dc.Test.chi_squared("Sargan test", statistic, excluded - len(names))
    return tests


dc.register(two_stage_least_squares, "2sls")
