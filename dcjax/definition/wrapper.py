"""What a wrapper is to the rest of dcjax: a model in, and a model out."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

from dcjax.definition import registry
from dcjax.definition.arguments import Instruments
from dcjax.definition.likelihood import Likelihood
from dcjax.definition.snapshot import snapshot
from dcjax.errors import SpecificationError

# The functions that wrap, by name, so that a saved fit can be wrapped again.
WRAPPERS: dict[str, Callable[..., Likelihood]] = {}


class Wrapper:
    """The plain model is bound to the data first, and the wrapper builds its problem on that."""

    group: str | None = None  # what lags and group means are taken within
    columns: tuple[str, ...] = ()  # that must not be missing
    mundlak: bool | tuple[str, ...] = False  # whether the first index gets group means, or whose
    formulas: Mapping[str, str] = {}  # further designs, which the plain model does not read
    in_shares = False  # whether `wrap` takes a sample that is streamed or spread over processes

    def wrap(self, plain: Any, recipe: Any) -> Any:
        """The problem, from the plain model's, which ignores the recipe's `fixed` and `start`."""
        raise NotImplementedError

    def restore(self, plain: Any, fixed: Mapping[str, Any], state: Mapping[str, Any]) -> Any:
        """The form of a saved fit, from the plain model's and the optimum's `state`."""
        raise NotImplementedError

    def attach(self, problem: Any, optimum: Any) -> Any:
        """The problem as it was when the search ended at a saved optimum."""
        raise NotImplementedError


def as_model(model: Any) -> Likelihood:
    model = registry.model(model) if isinstance(model, str) else model
    if not isinstance(model, Likelihood):
        raise SpecificationError(
            "The model must be a registered name, or a function decorated with "
            "@dc.likelihood(outcome=...). A plain function of (params, row) goes to dc.mle."
        )
    return model


def wraps(function: Callable[..., Likelihood]) -> Any:
    WRAPPERS[function.__name__] = function
    return function


def wrapped(model: Likelihood, wrapper: Wrapper, name: str, /, **settings: Any) -> Likelihood:
    """`wrapper` replaces any that the model has. `name` and `settings` are the call behind it."""
    if not model.maximises:
        raise SpecificationError(f"dc.{name} needs a likelihood, and `{model.name}` is not one.")
    made, plain = copy.copy(model), model.plain
    made.name, made.wrapper, made.inside = f"{name}({model.name})", wrapper, plain
    made.wrappings = [*model.wrappings, (name, snapshot(settings))]
    made.kinds = plain.kinds | {k: Instruments(text) for k, text in wrapper.formulas.items()}
    return made
