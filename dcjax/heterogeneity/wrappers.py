"""`random_effects`, `random_parameters` and `latent_class`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from dcjax.data.choices import constant_name
from dcjax.definition.likelihood import Likelihood
from dcjax.definition.wrapper import as_model, wrapped, wraps
from dcjax.errors import SpecificationError, require_choice, whole_number
from dcjax.heterogeneity.mixture import Mixture
from dcjax.heterogeneity.rules import SEQUENCES
from dcjax.heterogeneity.settings import (
    ByCoefficient,
    Coefficients,
    Effects,
    Integration,
    Latent,
    Settings,
)
from dcjax.heterogeneity.variation import DISTRIBUTIONS

Names = str | Sequence[str]
_MOST_CLASSES, _MOST_NODES = 50, 256


def _names(given: Names | None) -> Any:
    return None if given is None else (given,) if isinstance(given, str) else tuple(given)


def _count(name: str, value: Any, most: int | None = None) -> Any:
    return None if value is None else whole_number(name, value, most=most)


def _so_far(model: Likelihood, group: Any, part: str) -> Settings:
    """The settings of the wrappers that the model has already."""
    if not isinstance(group, str | None):
        raise SpecificationError(f"`group` is the name of one column, not {type(group).__name__}.")
    if model.wrapper is None:
        return Settings(group)
    if not isinstance(model.wrapper, Mixture) or getattr(model.wrapper.settings, part):
        raise SpecificationError(f"`{model.name}` cannot be wrapped in that way again.")
    settings = model.wrapper.settings
    if group not in (None, settings.group):
        raise SpecificationError(
            f"Wrappers that are combined take the same `group`, but these have {settings.group!r} "
            f"and {group!r}. To allow for a wider grouping, cluster the errors on it."
        )
    return settings


def _integration(
    earlier: Integration, nodes: Any, draws: Any, sequence: Any, skip: Any, adaptive: Any
) -> Integration:
    require_choice("sequence", sequence, (None, *SEQUENCES))
    if nodes is not None and (draws is not None or sequence is not None):
        raise SpecificationError(
            "Give `nodes` for quadrature, or `draws` for simulation, not both."
        )
    if nodes is None and draws is None and sequence is None:
        return earlier if adaptive is None else replace(earlier, adaptive=adaptive)
    sequence = None if nodes else sequence or "sobol"
    return Integration(
        _count("nodes", nodes, _MOST_NODES),
        _count("draws", draws),
        sequence,
        _count("skip", skip),
        adaptive,
    )


def _mixture(model: Likelihood, settings: Settings, name: str, given: dict[str, Any]) -> Likelihood:
    given = {key: value for key, value in given.items() if key != "model"}
    made = wrapped(model, Mixture(settings), name, **given)
    # What the plain model says of its own fits need not hold for a mixture of them.
    made.methods, made.iia, made.latent_variance = {}, False, None
    made.reviews = model.reviews if model.sets else []
    return made


@wraps
def random_effects(
    model: str | Likelihood,
    group: str,
    *,
    index: Names | None = None,
    correlated: bool = True,
    mundlak: bool | Names = False,
    nodes: int | None = None,
    adaptive: bool | None = None,
    draws: int | None = None,
    sequence: str | None = None,
    skip: int = 100,
) -> Likelihood:
    """The model with a normal effect for each group, added to an index.

    Args:
        index: The index, by default the first. With several, the effects are `correlated`.
        mundlak: Add the group means of the first index's columns, or of these variables' columns.
        nodes: Gauss-Hermite nodes. By default there are more until the answer stops moving.
        adaptive: False leaves the nodes where they are, as Butler and Moffitt (1982) do.
        draws: Simulate with so many draws instead. See `dc.random_parameters` for the rest.
    """
    given, model = dict(locals()), as_model(model)
    if group is None:
        raise SpecificationError("Random effects need the column that names each `group`.")
    settings, indices = _so_far(model, group, "effects"), _names(index) or tuple(model.indices)[:1]
    for name in indices:
        model.index_named(name)
    settings = replace(
        settings,
        effects=Effects(
            tuple(dict.fromkeys(indices)), bool(correlated), settings.latent is not None
        ),
        integration=_integration(settings.integration, nodes, draws, sequence, skip, adaptive),
        mundlak=mundlak if isinstance(mundlak, bool) else _names(mundlak),
    )
    return _mixture(model, settings, "random_effects", given)


@wraps
def random_parameters(
    model: str | Likelihood,
    distributions: Mapping[str, str] | Names = (),
    group: str | None = None,
    *,
    correlated: bool | Sequence[str] = False,
    means: ByCoefficient = None,
    spreads: ByCoefficient = None,
    components: Mapping[str, Any] | None = None,
    draws: int | None = None,
    sequence: str | None = None,
    skip: int = 100,
    adaptive: bool | None = None,
    nodes: int | None = None,
) -> Likelihood:
    """The model with coefficients that vary over groups or, with no `group`, over observations.

    Args:
        distributions: By coefficient: "normal", "uniform", "triangular", "lognormal" or
            "censored_normal". A minus before the last two makes them negative. A list is normal.
        correlated: Whether those that rest on a normal are correlated, or the names of some.
        means: A formula of covariates that shift the means, or a dict of them by coefficient.
        spreads: Likewise for the logarithms of the standard deviations.
        components: By name, a column, or a list of alternatives, that shares a normal error.
        draws: For each group. By default enough that simulation adds little to the errors.
        sequence: "sobol" (the default), "halton" or "random".
        skip: The first Halton point, where point 1 is one over the base.
        adaptive: Draw from near each group's posterior. It is the default for Sobol draws.
        nodes: Use Gauss-Hermite quadrature instead, with so many nodes in each dimension.
    """
    given, model = dict(locals()), as_model(model)
    settings = _so_far(model, group, "coefficients")
    named = (
        dict(distributions)
        if isinstance(distributions, Mapping)
        else dict.fromkeys(_names(distributions), "normal")
    )
    for name, distribution in named.items():
        require_choice(f"The distribution of {name}", distribution, tuple(DISTRIBUTIONS))
    if not named and not components:
        raise SpecificationError('Say what is random, as in {"price": "normal"}.')
    terms = {
        name: term
        if isinstance(term, str)
        else f"I({' + '.join(f'`{constant_name(label)}`' for label in term)})"
        for name, term in (components or {}).items()
    }
    together = correlated if isinstance(correlated, bool) else _names(correlated)
    earlier = replace(
        settings.integration,
        sequence=settings.integration.sequence or (None if settings.integration.nodes else "sobol"),
    )
    settings = replace(
        settings,
        coefficients=Coefficients(
            named, together, means, spreads, terms, settings.latent is not None
        ),
        integration=_integration(earlier, nodes, draws, sequence, skip, adaptive),
    )
    return _mixture(model, settings, "random_parameters", given)


@wraps
def latent_class(
    model: str | Likelihood,
    classes: int,
    group: str | None = None,
    *,
    membership: str | None = None,
    shared: Names | None = None,
    varying: Names | None = None,
    starts: int | None = None,
) -> Likelihood:
    """The model with a set of parameters for each class of groups or, with none, of observations.

    Args:
        membership: A formula for a multinomial logit of the classes, with the last as its base.
        shared: Parameters, variables or arguments that are the same in all classes.
        varying: Or the only ones that are not. "Intercept" gives Heckman and Singer's model.
        starts: How many to try, by default 20. They depend on the fit's `seed`.
    """
    given, model = dict(locals()), as_model(model)
    if shared is not None and varying is not None:
        raise SpecificationError("Give `shared` or `varying`, not both.")
    count = whole_number("classes", classes, most=_MOST_CLASSES)
    latent = Latent(
        count, membership, _names(shared), _names(varying), _count("starts", starts, 10_000)
    )
    return _mixture(
        model, replace(_so_far(model, group, "latent"), latent=latent), "latent_class", given
    )
