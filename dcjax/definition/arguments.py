"""Arguments of a likelihood that come from the data: linear indices and plain columns."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from dcjax.errors import SpecificationError, suggestion


@dataclass(frozen=True)
class Index:
    """A linear index x'b, whose columns come from a formula.

    Args:
        intercept: False where the constant lives elsewhere (cut points absorb it) or is
            normalised away (a scale equation). Factors still lose their base level.
        labels: Makes the index a vector, with a set of coefficients for each label.
        by_level: Makes it a vector with an entry for each level of the outcome.
        base: The level whose entry is held at 0, by default the first.
    """

    intercept: bool = True
    labels: Sequence[str] | None = None
    by_level: bool = False
    base: Hashable | None = None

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
class Column:
    """A numeric column of the data, passed as it is. Its name defaults to the argument's."""

    name: str | None = None


@dataclass(frozen=True)
class Present:
    """For an observation made of several rows: True on real rows and False on padding.

    Asking for it lets observations of similar length share compiled code.
    """
