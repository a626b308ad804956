"""A continuous outcome with a binary choice whose error is correlated with its own.

outcome + sigma e is observed where selection + u > 0, and e and u are standard normal with
correlation rho. Reference: Heckman (1979), "Sample selection bias as a specification error".
"""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import dcjax as dc
from dcjax.special import inverse_mills, log_ndtr, log_normal_pdf, ndtr

from .least_squares import regress


def _joint(
    y: Array, mean: Array, side: Any, index: Array, sigma: Array, rho: Array
) -> tuple[Array, Array]:
    """The log density of the outcome, and the probit index of the choice given the outcome."""
    error = (y - mean) / sigma
    return log_normal_pdf(error) - jnp.log(sigma), side * (index + rho * error) / jnp.sqrt(
        1 - rho**2
    )


@dc.register
@dc.likelihood(
    outcome=(dc.continuous, dc.binary),
    selected={"outcome": "selection"},
    sigma=dc.Positive(),
    rho=dc.Correlation(),
)
def heckman(y: Any, outcome: Array, selection: Array, sigma: Array, rho: Array) -> Array:
    """Sample selection, by full maximum likelihood."""
    density, given = _joint(y[0], outcome, 1, selection, sigma, rho)
    return jnp.where(y[1] == 1, density, 0) + log_ndtr(jnp.where(y[1] == 1, given, -selection))


def _probit(
    y: np.ndarray, x: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, Any, np.ndarray]:
    """A probit's coefficients, the fit itself, and its generalised residuals."""
    columns = {f"x{at}": column for at, column in enumerate(x.T)}
    data = {"y": y, "w": np.ones(len(y)) if weights is None else weights, **columns}
    whole = not np.any(data["w"] % 1)
    fit = dc.fit(
        "probit",
        "y ~ 0 + " + " + ".join(columns),
        data,
        weights="w",
        weight_type="frequency" if whole else "sampling",
    )
    return fit.params.to_numpy(), fit, fit.residuals().to_numpy()


def _two_steps(
    y: np.ndarray, x: np.ndarray, z: np.ndarray, weights: np.ndarray, probit: Any
) -> dict[str, Any]:
    """The outcome on x and the probit's generalised residual, on rows with positive weight."""
    gamma, _, hazard = probit
    both = np.column_stack([x, hazard])
    coefficients, root = regress(both, y, weights)
    # Given the choice, the error has variance sigma^2 (1 - rho^2 delta).
    delta, slope = hazard * (hazard + z @ gamma), coefficients[-1]
    sigma = np.sqrt(np.average((y - both @ coefficients) ** 2 + slope**2 * delta, weights=weights))
    return {
        "beta": coefficients[:-1],
        "gamma": gamma,
        "lambda": slope,
        "sigma": sigma,
        "rho": slope / sigma,
        "root": root,
        "both": both,
        "delta": delta,
    }


def _start(
    y: np.ndarray, choice: np.ndarray, x: np.ndarray, z: np.ndarray, weights: Any, used: Any
) -> tuple[Any, ...]:
    """Two-step estimates, which are consistent. A large sample is thinned, since they are rough."""
    rows = slice(None, None, max(len(y) // 50_000, 1))
    weights = np.ones(len(y)) if weights is None else weights
    for some in (rows, slice(None)):
        try:
            with warnings.catch_warnings(action="error", category=dc.DcjaxWarning):
                probit = _probit(choice[some], z[some], weights[some])
            found = _two_steps(y[some], x[some], z[some], (weights * used)[some], probit)
        except (dc.DcjaxError, dc.DcjaxWarning):
            continue  # the fit itself will say what is wrong, in the user's own names
        return found["beta"], found["gamma"], found["sigma"], np.clip(found["rho"], -0.9, 0.9)
    return y.mean(), 0.0, y.std(), 0.0


@heckman.start
def heckman_start(y: Any, weights: Any, x: Any) -> dict[str, Any]:
    found = _start(y[0], y[1], x["outcome"], x["selection"], weights, y[1])
    return dict(zip(("outcome", "selection", "sigma", "rho"), found, strict=True))


def _equations(params: Any, row: Any) -> dict[str, Array]:
    index = row["z"] @ params["selection"]
    side = 2 * row["chosen"] - 1
    hazard = side * inverse_mills(side * index)
    error = row["chosen"] * (row["y"] - row["x"] @ params["outcome"] - params["lambda"] * hazard)
    variance = params["sigma"] ** 2 - params["lambda"] ** 2 * hazard * (hazard + index)
    return {
        "outcome": row["x"] * error,
        "selection": row["z"] * hazard,
        "lambda": hazard * error,
        "sigma": error**2 - row["chosen"] * variance,
        "rho": params["lambda"] - params["rho"] * params["sigma"],
    }


@dc.register
@dc.estimator(
    outcome=(dc.continuous, dc.binary),
    selected={"outcome": "selection"},
    # Nothing keeps this estimate of rho between -1 and 1.
    arguments={
        "outcome": dc.Index(),
        "selection": dc.Index(),
        "lambda": dc.Real(),
        "sigma": dc.Positive(),
        "rho": dc.Real(),
    },
)
def heckman_two_step(rows: dc.Rows) -> dc.Solution:
    """A probit, then least squares with its inverse Mills ratio, whose coefficient is `lambda`."""
    (y, chosen), x, z = rows.y, rows.x["outcome"], rows.x["selection"]
    with warnings.catch_warnings(action="ignore", category=dc.DcjaxWarning):
        probit = _probit(chosen, z, rows.weights)
    if not np.isfinite(probit[0]).all():
        raise dc.SeparationError(
            "The selection probit has infinite coefficients. Fit it alone to see why."
        )
    weights = rows.weights * chosen
    found = _two_steps(y, x, z, weights, probit)
    params = {"outcome": found["beta"], "selection": found["gamma"]}
    params |= {name: found[name] for name in ("lambda", "sigma", "rho")}
    notes = ["The estimate of rho is outside -1 to 1, so the model is in doubt."] * bool(
        abs(found["rho"]) > 1
    )
    arrays = {"y": y, "chosen": chosen, "x": x, "z": z}
    return dc.Solution(
        params,
        _equations,
        arrays,
        _heckman_root(found, z, weights, probit[1].cov.to_numpy()),
        notes=notes,
    )


def _heckman_root(
    found: dict[str, Any], z: np.ndarray, weights: np.ndarray, probit_cov: np.ndarray
) -> np.ndarray:
    """Heckman's covariance of the outcome's coefficients, the probit's, and lambda, as a root."""
    whitened, delta = found["both"] @ found["root"], found["delta"]
    variances = found["sigma"] ** 2 * (1 - min(found["rho"] ** 2, 1) * delta)
    own = found["root"] @ np.linalg.cholesky((whitened.T * (weights * variances)) @ whitened)
    scale = np.sqrt(probit_cov.diagonal())
    values, axes = np.linalg.eigh(probit_cov / scale / scale[:, None])
    first = scale[:, None] * axes * np.sqrt(np.maximum(values, 0))
    carried = found["lambda"] * found["root"] @ (whitened.T * (weights * delta)) @ z @ first
    second = np.hstack([own, carried])
    return np.vstack(
        [second[:-1], np.hstack([np.zeros((len(first), len(own))), first]), second[-1:]]
    )


for _model in (heckman, heckman_two_step):
    _model.prediction("mean")(lambda outcome: outcome)
    _model.prediction("conditional_mean")(
        lambda outcome, selection, sigma, rho: outcome + rho * sigma * inverse_mills(selection)
    )
    _model.prediction("probability", 0, 1)(lambda selection: ndtr(selection))


def _errors(key: Array, sigma: Array, rho: Array) -> tuple[Array, Array]:
    own, u = jax.random.normal(key, (2,))
    return sigma * (rho * u + jnp.sqrt(1 - rho**2) * own), u


@heckman.sampler
def heckman_sampler(key: Array, outcome: Array, selection: Array, sigma: Array, rho: Array) -> Any:
    error, u = _errors(key, sigma, rho)
    return jnp.where(selection + u > 0, outcome + error, jnp.nan), selection + u > 0


@dc.register
@dc.likelihood(
    outcome=(dc.binary, dc.continuous),
    sigma=dc.Positive(),
    rho=dc.Correlation(),
    untreated=dc.Given("outcome", 0),
    treated=dc.Given("outcome", 1),
)
def endogenous_treatment(
    y: Any, treatment: Array, outcome: Array, sigma: Array, rho: Array
) -> Array:
    """The outcome is always observed, and the binary choice is one of its regressors."""
    density, given = _joint(y[1], outcome, 2 * y[0] - 1, treatment, sigma, rho)
    return density + log_ndtr(given)


@endogenous_treatment.start
def treatment_start(y: Any, weights: Any, x: Any) -> dict[str, Any]:
    found = _start(y[1], y[0], x["outcome"], x["treatment"], weights, 1.0)
    return dict(zip(("outcome", "treatment", "sigma", "rho"), found, strict=True))


endogenous_treatment.prediction("mean")(lambda outcome: outcome)
endogenous_treatment.prediction("probability", 0, 1)(lambda treatment: ndtr(treatment))


@endogenous_treatment.prediction("observed_mean")
def observed_mean(treatment: Array, untreated: Array, treated: Array) -> Array:
    return untreated + ndtr(treatment) * (treated - untreated)


@endogenous_treatment.sampler
def treatment_sampler(
    key: Array, treatment: Array, untreated: Array, treated: Array, sigma: Array, rho: Array
) -> Any:
    error, u = _errors(key, sigma, rho)
    return treatment + u > 0, jnp.where(treatment + u > 0, treated, untreated) + error


def other_maximum(fit: dc.Fit) -> str | None:
    higher = fit.higher_maximum("rho")
    if higher is None:
        return None
    return (
        "This is the maximum reached from the starting values, by default the consistent two-step "
        f"estimates. A higher one, {higher.attrs['loglik']:.2f}, lies at `rho` = "
        f"{higher['rho']:.3f}. A skewed outcome often causes that, so try its logarithm. To fit "
        'it, pass start=fit.higher_maximum("rho").'
    )


heckman.review(other_maximum)
endogenous_treatment.review(other_maximum)
