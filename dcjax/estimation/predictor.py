"""What a model predicts for a row or a choice set, as a function that the engine can run."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from dcjax.data.design import Design
from dcjax.data.sample import Sample

# From working parameters and the inputs of one unit to a result. Hashable.
UnitFunction = Callable[[Array, dict[str, Array]], Any]


class BySet(NamedTuple):
    """A function of a whole choice set, which is traced for each length of set that turns up."""

    function: Callable[[tuple[int, ...]], UnitFunction]
    # Whether it gives one number for a set of that length, and not one for each row.
    scalar: Callable[[tuple[int, ...]], bool] = lambda length: False

    def then(self, wrap: Callable[[UnitFunction], UnitFunction]) -> BySet:
        return self._replace(function=lambda length: wrap(self.function(length)))


@dataclass(frozen=True)
class Predictor:
    """A prediction for one row, as a vector with an entry for each label (or just one)."""

    name: str
    function: Any  # a UnitFunction, or a BySet
    designs: Mapping[str, Design]
    labels: tuple[Hashable, ...] | None = None
    lower: float = -math.inf
    upper: float = math.inf
    # For probabilities derived from the likelihood: their sum, which must be one.
    total: Any = None
    # Columns that the function needs as integers, so that they have no derivative.
    whole_numbers: frozenset[str] = frozenset()
    rows_each: int = 1  # how many plain rows one costs as much as
    has_errors: bool = True
    default: bool = True  # whether it may be used without being asked for by name
    # Inputs by row that no design gives, from the rows to predict.
    lookup: Callable[[Sample], dict[str, np.ndarray]] | None = None
    # The same, for a prediction that is the sum of the function over several sets of inputs.
    passes: Callable[[Sample], Iterator[dict[str, np.ndarray]]] | None = None
    # A function that is not finite on rows where the prediction does not exist, and the reason.
    exists: tuple[Any, str] | None = None

    @property
    def by_set(self) -> bool:
        return isinstance(self.function, BySet)

    def wrapped(self, wrap: Callable[[UnitFunction], UnitFunction]) -> Predictor:
        function = self.function.then(wrap) if self.by_set else wrap(self.function)
        return replace(self, function=function)
