"""The definition of a model: a log-likelihood of one observation, and what its arguments are."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dcjax.definition.arguments import (
    Alternative,
    ChoiceSets,
    Column,
    Draws,
    Given,
    Index,
    Instruments,
    Present,
    Sized,
)
from dcjax.definition.outcomes import Outcome, chosen, rank
from dcjax.definition.parameters import Parameter
from dcjax.errors import DefinitionError, SpecificationError, quoted, suggestion

Kind = Index | Column | Present | Alternative | Draws | Given | Instruments | Parameter | Sized


@dataclass(frozen=True)
class Declared:
    """A function of some of a likelihood's arguments, and the range of its values."""

    function: Callable[..., Any]
    arguments: tuple[str, ...]
    lower: float = -math.inf
    upper: float = math.inf
    labels: tuple[Any, ...] | None = None


class Likelihood:
    """A model. Make one with `dc.likelihood`; calling it calls the function."""

    maximises = True

    def __init__(
        self,
        function: Callable[..., Any],
        outcome: Outcome | tuple[Outcome, ...],
        kinds: dict[str, Any],
        *,
        cov: str | None = None,
        latent_variance: float | None = None,
        group: str | ChoiceSets | None = None,
        time: str | None = None,
        selected: Mapping[str, str] | None = None,
        iia: bool = False,
        error_scale: str | None = None,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.name = getattr(function, "__name__", "likelihood")
        self.several_outcomes = isinstance(outcome, tuple | list)
        self.outcomes = tuple(outcome) if isinstance(outcome, tuple | list) else (outcome,)
        if not all(isinstance(kind, Outcome) for kind in self.outcomes):
            raise DefinitionError(
                "`outcome` must be dc.binary, dc.ordinal, dc.categorical, dc.count or "
                f"dc.continuous, or a tuple of them, not {outcome!r}."
            )
        self.outcome_argument, self.arguments = self._arguments(kinds)
        self.kinds = _kinds(self.arguments, kinds)
        if group is None and self.takes(Present):
            raise DefinitionError("dc.Present needs observations of several rows: pass `group=`.")
        self.cov = cov
        self.latent_variance, self.error_scale = latent_variance, error_scale
        self.sets = group if isinstance(group, ChoiceSets) else None
        self.group = group.situation if isinstance(group, ChoiceSets) else group
        self.time, self.iia = time, iia
        self._require_consistent_sets()
        self.selected = dict(selected or {})
        self.predictions: dict[str, Declared] = {}
        self.starting_values: Callable[..., dict[str, Any]] | None = None
        self.precursor: tuple[Likelihood, Callable[..., dict[str, Any]]] | None = None
        self.draw: Declared | None = None
        self.nodes: Declared | None = None
        self.requirements: list[tuple[Callable[..., Any], str]] = []
        self.methods: dict[str, Callable[..., Any]] = {}
        self.reviews: list[Callable[..., Any]] = []
        self.selection: tuple[Callable[..., Any], str] | None = None  # see `informative`
        self.no_predictions: str | None = None  # why the model identifies none, if that is so
        self.ratios: str | None = None  # what exp(b) is then: "odds" or "incidence" ratios
        self.origin: tuple[str, dict[str, Any]] | None = None  # its registered name and settings
        # A wrapped model is a copy of the one `inside` it, with these set.
        self.wrapper: Any = None
        self.inside: Likelihood | None = None
        self.wrappings: list[tuple[str, dict[str, Any]]] = []

    def _arguments(self, declared: dict[str, Any]) -> tuple[str, list[str]]:
        """The names of the outcome and of the function's other arguments."""
        names = _taken(self.function, declared)
        arguments = inspect.signature(self.function).parameters.values()
        if len(names) < 2 or any(a.kind is a.VAR_POSITIONAL for a in arguments):
            raise DefinitionError(
                "A likelihood takes the outcome, then each other argument by name."
            )
        return names[0], names[1:]

    def _require_consistent_sets(self) -> None:
        if (self.sets is not None) != (self.outcomes in ((chosen,), (rank,))):
            raise DefinitionError(
                "The outcomes dc.chosen and dc.rank go together with group=dc.ChoiceSets(...)."
            )
        if self.takes(Alternative) and not (self.sets and self.sets.alternative):
            raise SpecificationError("This model needs the column that names the `alternative`.")

    @property
    def plain(self) -> Likelihood:
        return self.inside or self

    @property
    def structure(self) -> list[str]:
        """The columns that arrange the data of a choice model, which a dot in a formula skips."""
        return [] if self.sets is None else self.sets.columns

    def takes(self, kind: type) -> bool:
        return any(isinstance(each, kind) for each in self.kinds.values())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<likelihood {self.name}({', '.join(self.kinds)})>"

    @property
    def indices(self) -> dict[str, Index]:
        return {name: kind for name, kind in self.kinds.items() if isinstance(kind, Index)}

    def index_named(self, name: str | None) -> str:
        """The name, which must be that of an index. None stands for the first."""
        name = next(iter(self.indices), "") if name is None else name
        if name not in self.indices:
            raise SpecificationError(
                f"`{self.name}` has no index `{name}`. {suggestion(name, self.indices)}"
            )
        return name

    def prediction[Function: Callable[..., Any]](
        self,
        name: str,
        lower: float = -math.inf,
        upper: float = math.inf,
        labels: Sequence[Any] = (),
    ) -> Callable[[Function], Function]:
        """Declare a prediction: a function of the likelihood's arguments, by name.

        It may leave out any, and takes the outcome only if it depends on it, as an efficiency
        score does. The first one declared is the default.
        Its confidence intervals stay between `lower` and `upper`. A vector may have `labels`.
        """
        if not isinstance(name, str):
            raise DefinitionError(f'Name the prediction, as in @{self.name}.prediction("mean").')

        def declare(function: Function) -> Function:
            part = self._declare(function)
            if self.outcome_argument in part.arguments and any(y.optional for y in self.outcomes):
                raise DefinitionError(
                    f"The prediction `{name}` cannot take an outcome that may be missing."
                )
            self.predictions[name] = replace(
                part, lower=lower, upper=upper, labels=tuple(labels) or None
            )
            return function

        return declare

    def start[Function: Callable[..., Any]](self, function: Function) -> Function:
        """Declare starting values: `function(y, weights)` gives a dict by argument name.

        It gets whole NumPy arrays and, if it has a third argument, a dict of design matrices. The
        value for an index is its coefficients, or one number at which its level starts.
        """
        self.starting_values = function
        return function

    def start_from[Function: Callable[..., Any]](
        self, simpler: Likelihood
    ) -> Callable[[Function], Function]:
        """Declare a model to fit first, on the same formulas.

        `function(params)` turns its estimates into starts, both as dicts by argument name.
        """

        def declare(function: Function) -> Function:
            self.precursor = simpler, function
            return function

        return declare

    def sampler[Function: Callable[..., Any]](self, function: Function) -> Function:
        """Declare how to draw an outcome: `function(key, ...)`, with a JAX random key."""
        self.draw = self._declare(function, leading=1)
        return function

    def quadrature[Function: Callable[..., Any]](self, function: Function) -> Function:
        """Declare outcomes and weights that integrate the Hessian, for `cov="expected"`."""
        self.nodes = self._declare(function)
        return function

    def requires[Function: Callable[..., Any]](self, remedy: str) -> Callable[[Function], Function]:
        """Declare a test of the data: `function(y, ...)` is True on the rows that are valid.

        It gets NumPy arrays of the outcome and of any `dc.Column` arguments that it names.
        """

        def declare(function: Function) -> Function:
            self.requirements.append((function, remedy))
            return function

        return declare

    def informative[Function: Callable[..., Any]](
        self, reason: str
    ) -> Callable[[Function], Function]:
        """Declare which groups to keep: `function(y, groups)` gives True or False for each.

        It gets the outcome and each row's group number. `reason` says what the others are like.
        """

        def declare(function: Function) -> Function:
            self.selection = function, reason
            return function

        return declare

    def method[Function: Callable[..., Any]](self, function: Function) -> Function:
        """Give this model's fits a method: `function(fit, ...)` becomes `fit.function(...)`."""
        self.methods[function.__name__] = function
        return function

    def review[Function: Callable[..., Any]](self, function: Function) -> Function:
        """Declare a check of a finished fit: `function(fit)` gives a warning's text, or None."""
        self.reviews.append(function)
        return function

    def _declare(self, function: Callable[..., Any], leading: int = 0) -> Declared:
        wanted = _taken(function, self.kinds)[leading:]
        unknown = [name for name in wanted if name not in (self.outcome_argument, *self.kinds)]
        if unknown:
            raise DefinitionError(
                f"`{function.__name__}` takes {quoted(unknown)}, but it can only take the "
                f"arguments of `{self.name}`: {quoted([self.outcome_argument, *self.kinds])}."
            )
        return Declared(function, tuple(wanted))


def _taken(function: Callable[..., Any], declared: Mapping[str, Any]) -> list[str]:
    """The names of a function's arguments. `**others` stands for the other declared ones."""
    arguments = inspect.signature(function).parameters.values()
    names = [a.name for a in arguments if a.kind is not a.VAR_KEYWORD]
    others = [n for n, kind in declared.items() if n not in names and not isinstance(kind, Given)]
    return names + others * (len(names) < len(arguments))


def _kinds(names: list[str], declared: dict[str, Any]) -> dict[str, Kind]:
    for name, kind in declared.items():
        if name not in names and not isinstance(kind, Given):
            raise DefinitionError(
                f"The likelihood has no argument `{name}`. {suggestion(name, names)}"
            )
        if not isinstance(kind, Kind):
            raise DefinitionError(
                f"`{name}={kind!r}` is not a kind of argument. Use dc.Index(), dc.Column(), "
                "dc.Real(), dc.Positive(), dc.Interval(lower, upper), dc.Ordered(), "
                "dc.Simplex(size) or dc.Correlation(), with the brackets."
            )
    return {**dict.fromkeys(names, Index()), **declared}


def likelihood(
    *,
    outcome: Outcome | tuple[Outcome, ...],
    cov: str | None = None,
    latent_variance: float | None = None,
    group: str | ChoiceSets | None = None,
    time: str | Kind | None = None,
    selected: Mapping[str, str] | Kind | None = None,
    iia: bool = False,
    error_scale: str | None = None,
    **kinds: Kind,
) -> Callable[[Callable[..., Any]], Likelihood]:
    """Make a model of a pure JAX function that gives the log-likelihood of one observation.

    The function's first argument is the outcome. Every other is a linear index, unless a keyword
    of its name gives another kind.

    Args:
        outcome: The kind of outcome. With a tuple of kinds the function gets a tuple, taken in
            order from the left-hand sides of the formulas.
        cov: The default covariance: "robust" for a pseudo-likelihood.
        latent_variance: The variance of the error in the latent regression, if there is one.
        group: A column whose rows form one observation. The outcome, indices and columns then
            arrive with an entry for each row. For choice sets it is a `dc.ChoiceSets`.
        time: A column that orders those rows, and may not repeat among them.
        selected: As in {"outcome": "selection"}: the first equation's outcome and regressors are
            needed only where the second's outcome is 1. Elsewhere they hold finite filler.
        iia: Whether the odds of two alternatives are independent of the others, for `iia_test`.
        error_scale: The parameter that is the latent error's standard deviation, if it is one.
    """
    # These are natural names for a likelihood's own arguments too.
    if isinstance(time, Kind):
        kinds["time"], time = time, None
    if isinstance(selected, Kind):
        kinds["selected"], selected = selected, None
    return lambda function: Likelihood(
        function,
        outcome,
        kinds,
        cov=cov,
        latent_variance=latent_variance,
        group=group,
        time=time,
        selected=selected,
        iia=iia,
        error_scale=error_scale,
    )
