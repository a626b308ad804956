"""Arguments of a likelihood that come from the data: linear indices and plain columns."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from dcjax.definition.parameters import Parameter
from dcjax.errors import LimitError, SpecificationError, suggestion
from dcjax.limits import MOST_DRAWS


@dataclass(frozen=True)
class Index:
    """A linear index x'b, whose columns come from a formula.

    Args:
        intercept: False where the constant lives elsewhere (cut points absorb it) or is
            normalised away (a scale equation). Factors still lose their base level.
        labels: Makes the index a vector, with a set of coefficients for each label.
        by_level: Makes it a vector with an entry for each level of the outcome.
        base: The level whose entry is held at 0, by default the first.
        within: Only its differences among the rows of an observation matter, so what does not
            vary there is omitted.
        without: Columns that the likelihood reads itself, and that are left out of the formula.
    """

    intercept: bool = True
    labels: Sequence[str] | None = None
    by_level: bool = False
    base: Hashable | None = None
    within: bool = False
    without: tuple[str, ...] = ()

    def base_position(self, levels: Sequence[Hashable]) -> int:
        if self.base is None:
            return 0
        if self.base not in levels:
            raise SpecificationError(
                f"The base `{self.base}` is not a level of the outcome. "
                + suggestion(self.base, levels)
            )
        return levels.index(self.base)


@dataclass(frozen=True)
class Utility(Index):
    """An index for each row of a choice set. Its intercept is a constant for each alternative."""

    within: bool = True


@dataclass(frozen=True)
class ChoiceSets:
    """How data in long form make choice sets. Pass it as a likelihood's `group`.

    Args:
        situation: The column whose rows form one set.
        alternative: The column that names each row's alternative.
        base: The alternative that has no constant, by default the first.
        available: A 0/1 column. Rows where it is 0 are left out, and may be blank.
        alternatives: All of them, for a model whose structure names them.
    """

    situation: str
    alternative: str | None = None
    base: Hashable | None = None
    available: str | None = None
    alternatives: Sequence[Hashable] | None = None

    @property
    def columns(self) -> list[str]:
        return [c for c in (self.situation, self.alternative, self.available) if c is not None]


@dataclass(frozen=True)
class Alternative:
    """For a choice set: each row's position among the alternatives, as an integer.

    Their order is that of `ChoiceSets.alternatives`, or else the base and then the rest, sorted.
    """


@dataclass(frozen=True)
class Sized:
    """A parameter whose kind is `function(labels)`, of the alternatives or the outcome's levels."""

    function: Callable[[tuple[Hashable, ...]], Parameter]


@dataclass(frozen=True)
class Column:
    """A numeric column of the data, passed as it is. Its name defaults to the argument's."""

    name: str | None = None


@dataclass(frozen=True)
class Present:
    """For an observation made of several rows: True on real rows and False on padding.

    Asking for it lets observations of similar length share compiled code.
    """


@dataclass(frozen=True)
class Instruments:
    """For an estimator: a design with no coefficients. `formula` is used if none is given."""

    formula: str | None = None


@dataclass(frozen=True)
class Given:
    """For predictions: an index with the first outcome, if that is a regressor, at a value."""

    index: str
    value: int


@dataclass(frozen=True)
class Draws:
    """Uniform numbers for simulation, of shape (count, dimension), that stay fixed during a fit.

    They are scrambled Sobol points, shifted by an amount that depends on each observation's
    contents or its group's id, so that the order of the rows does not matter.
    """

    count: int
    dimension: int = 1

    def __post_init__(self) -> None:
        if not (self.count >= 1 and self.dimension >= 1):
            raise SpecificationError("There must be at least one draw, in at least one dimension.")
        if self.count * self.dimension > MOST_DRAWS:
            raise LimitError(f"Draws times dimensions may be at most {MOST_DRAWS:,}. Use fewer.")
