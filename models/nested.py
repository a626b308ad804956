"""Nested and cross-nested logit, in the form that is consistent with utility maximisation.

Reference: Train, Discrete Choice Methods with Simulation, 2nd ed., sections 4.2 and 4.4.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

import dcjax as dc

from .choice import ABSENT, choice_model, log_shares, log_sum_exp

Nests = Mapping[str, Sequence[Hashable]]


def _membership(nests: Nests) -> tuple[list[Hashable], np.ndarray]:
    """The alternatives, and a row for each nest that marks its own."""
    lists = isinstance(nests, Mapping) and all(
        isinstance(each, list | tuple | set) and each and all(isinstance(a, Hashable) for a in each)
        for each in nests.values()
    )
    if not lists or len(nests) < 2:
        raise dc.SpecificationError(
            '`nests` names two or more nests, as in {"fly": ["air"], "ground": ["bus", "car"]}. '
            "Each is a list of alternatives, and holds no other nest."
        )
    # A set has another order in each process, and a saved fit must find the same one.
    ordered = [sorted(each, key=str) if isinstance(each, set) else each for each in nests.values()]
    alternatives = list(dict.fromkeys(label for each in ordered for label in each))
    return alternatives, np.array([[a in each for a in alternatives] for each in nests.values()])


def _model(
    sets: dict[str, Any], nests: Nests, price: str | None, common: bool, even: bool = False
) -> dc.Likelihood:
    """With `even`, an alternative in several nests has the same share in each."""
    alternatives, member = _membership(nests)
    names, free = list(nests), np.flatnonzero(member.sum(axis=1) > 1)
    if not len(free):
        raise dc.SpecificationError("No nest has two alternatives, so use conditional_logit.")
    # A nest of one has no parameter. It takes the 1 that follows the others.
    places = np.full(len(names), -1)
    places[free] = 0 if common else np.arange(len(free))
    labels = ["lambda"] if common else [f"lambda_{names[at]}" for at in free]
    shared = {f"shares{j}": j for j in np.flatnonzero(member.sum(axis=0) > 1).tolist()}
    # Where every lambda is 1 the shares have no effect, and a climb from there loses its way.
    start = np.full(len(labels), 0.5 if shared else 1.0)
    kinds: dict[str, Any] = {"lambdas": dc.Positive(start).named(labels)}
    for argument, j in () if even else shared.items():
        titles = [f"alpha_{alternatives[j]}_{names[m]}" for m in np.flatnonzero(member[:, j])]
        kinds[argument] = dc.Simplex(len(titles)).named(titles)

    def levels(utility: Array, present: Array, code: Array, lambdas: Array, **shares: Array) -> Any:
        """The log of each row's share in each nest, and of each nest's weight."""
        scales = jnp.append(lambdas, 1.0)[places][:, None]
        is_code = code == np.arange(len(alternatives))[:, None]
        inside = (member[:, :, None] & is_code).any(axis=1) & present
        for argument, j in shared.items():
            own = np.eye(len(names))[:, member[:, j]]
            allocation = own.mean(axis=1) if even else own @ shares[argument]
            inside &= ~is_code[j] | (allocation > 0)[:, None]
            utility = (
                utility + is_code[j] * jnp.log(jnp.where(allocation > 0, allocation, 1))[:, None]
            )
        scaled = utility / scales
        offered = inside.any(axis=1)
        inclusive = jnp.where(offered, log_sum_exp(scaled, inside), 0)
        return log_shares(scaled, inside), jnp.where(offered, scales[:, 0] * inclusive, ABSENT)

    def loglik(y: Array, **given: Array) -> Array:
        within, weights = levels(**given)
        return log_sum_exp((y * within).sum(axis=1) + log_shares(weights))

    def probability(**given: Array) -> Array:
        within, weights = levels(**given)
        return jnp.exp(within + log_shares(weights)[:, None]).sum(axis=0)

    model = choice_model(
        dc.ChoiceSets(**sets, alternatives=alternatives),
        loglik,
        {"probability": probability, "logsum": lambda **given: log_sum_exp(levels(**given)[1])},
        price,
        code=dc.Alternative(),
        **kinds,
    )

    if shared and not even:
        # A share of 0 is often a local maximum, so the shares move only once the rest are near.
        model.start_from(_model(sets, nests, price, common, even=True))(
            lambda params: params | {"lambdas": np.maximum(params["lambdas"], 0.1)}
        )

    @model.review
    def consistent(fit: dc.Fit) -> str | None:
        above = [
            f"`{name}` is {value:.4g} (standard error {fit.se[name]:.3g})"
            for name, value in fit.params.items()
            if name.rpartition(".")[2] in labels and value > 1 + 1e-6
        ]
        if not above:
            return None
        return (
            f"{' and '.join(above)}. Above 1, a nest parameter is not consistent with utility "
            "maximisation for all values of the attributes, and the log-sum is no measure of "
            "welfare. Try other nests, or hold it at 1 with `fixed=`."
        )

    return model


@dc.register
def nested_logit(
    situation: str,
    alternative: str,
    nests: Nests,
    base: Hashable | None = None,
    available: str | None = None,
    price: str | None = None,
    common: bool = False,
) -> dc.Likelihood:
    """Utilities in a nest are divided by its lambda, or with `common` by one for all nests."""
    alternatives, member = _membership(nests)
    if (count := member.sum(axis=0)).max() > 1:
        raise dc.SpecificationError(
            f"`{alternatives[count.argmax()]}` is in more than one nest. Use cross_nested_logit."
        )
    sets = {
        "situation": situation,
        "alternative": alternative,
        "base": base,
        "available": available,
    }
    return _model(sets, nests, price, common)


@dc.register
def cross_nested_logit(
    situation: str,
    alternative: str,
    nests: Nests,
    base: Hashable | None = None,
    available: str | None = None,
    price: str | None = None,
    common: bool = False,
) -> dc.Likelihood:
    """A nested logit in which an alternative may belong to several nests, in shares alpha."""
    sets = {
        "situation": situation,
        "alternative": alternative,
        "base": base,
        "available": available,
    }
    return _model(sets, nests, price, common)
