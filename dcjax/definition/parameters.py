"""The kinds of parameter: real, bounded, ordered, shares and correlations."""

from __future__ import annotations

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dcjax.definition.parameter_base import FAR, Fixed, Parameter
from dcjax.errors import DefinitionError


class Real(Parameter):
    """Any real number, or an array of them shaped like `start`."""

    constrained = False

    def __init__(self, start: Any = 0.0) -> None:
        super().__init__(start)

    def range(self) -> str:
        return "finite"

    def edges(self, working: np.ndarray, start: np.ndarray, fixed: Fixed) -> np.ndarray:
        return np.zeros(len(working))

    def _constrain(self, working: Array, fixed: Fixed) -> Array:
        return working

    def _unconstrain(self, values: np.ndarray, fixed: Fixed) -> np.ndarray:
        return values


class Interval(Parameter):
    """A number strictly between `lower` and `upper`, one of which may be infinite."""

    def __init__(self, lower: float, upper: float, start: Any = None) -> None:
        if not lower < upper or (math.isinf(lower) and math.isinf(upper)):
            raise DefinitionError(
                f"dc.Interval({lower}, {upper}) needs lower < upper, and one of them finite."
            )
        self.lower, self.upper = float(lower), float(upper)
        if start is None:
            middle = (lower + upper) / 2
            start = {math.inf: lower + 1, -math.inf: upper - 1}.get(middle, middle)
        super().__init__(start)

    def arguments(self) -> dict[str, Any]:
        limits = {"lower": self.lower, "upper": self.upper} if type(self) is Interval else {}
        return {**super().arguments(), **limits}

    def _constrain(self, working: Array, fixed: Fixed) -> Array:
        if math.isinf(self.upper):
            return self.lower + jnp.exp(working)
        if math.isinf(self.lower):
            return self.upper - jnp.exp(-working)
        return self.lower + (self.upper - self.lower) * jax.nn.sigmoid(working)

    def _unconstrain(self, values: np.ndarray, fixed: Fixed) -> np.ndarray:
        above = 1.0 if math.isinf(self.lower) else values - self.lower
        below = 1.0 if math.isinf(self.upper) else self.upper - values
        return np.asarray(np.log(above) - np.log(below))


class Positive(Interval):
    """A number above zero, such as a standard deviation, or an array of them."""

    def __init__(self, start: Any = 1.0) -> None:
        super().__init__(0.0, math.inf, start)

    def range(self) -> str:
        return "above 0"


class Spread(Parameter):
    """Standard deviations in a likelihood that is even in each, so that it may pass through 0."""

    lower = 0.0

    def range(self) -> str:
        return "above 0"

    def edges(self, working: np.ndarray, start: np.ndarray, fixed: Fixed) -> np.ndarray:
        return np.zeros(len(working))

    def near_edge(self, side: np.ndarray, distance: float) -> np.ndarray:
        return np.exp(side * distance)

    def _constrain(self, working: Array, fixed: Fixed) -> Array:
        return jnp.where(working < 0, -working, working)

    def _unconstrain(self, values: np.ndarray, fixed: Fixed) -> np.ndarray:
        return values


class Correlation(Interval):
    """A correlation, or with `size` (or a matrix as `start`) a whole correlation matrix.

    A matrix reports its entries below the diagonal and stays positive definite.
    """

    def __init__(self, start: Any = 0.0, *, size: int | None = None) -> None:
        start = np.asarray(start, dtype=float)
        if start.ndim not in (0, 2):
            raise DefinitionError("dc.Correlation starts from a number or a square matrix.")
        self.size = len(start) if start.ndim else size
        if self.size is not None:
            self._below = np.tril_indices(self.size, -1)
            start = np.broadcast_to(start, (self.size, self.size))[self._below]
        super().__init__(-1.0, 1.0, start)

    def arguments(self) -> dict[str, Any]:
        return {"size": self.size} if self.size else super().arguments()

    def range(self) -> str:
        return "positive definite" if self.size else super().range()

    def contains(self, values: np.ndarray) -> bool:
        return bool(np.isfinite(self.unconstrain(values, (False,) * len(values))).all())

    def _names(self, name: str) -> list[str]:
        if self.size is None:
            return [name]
        return [f"{name}[{row},{column}]" for row, column in zip(*self._below, strict=True)]

    @property
    def argument_shape(self) -> tuple[int, ...]:
        return (self.size, self.size) if self.size else ()

    def assemble(self, values: Array) -> Array:
        if self.size is None:
            return super().assemble(values)
        below = jnp.zeros((self.size, self.size)).at[self._below].set(values)
        return below + below.T + np.eye(self.size)

    def _constrain(self, working: Array, fixed: Fixed) -> Array:
        partial = super()._constrain(working, fixed)
        # With entries fixed the rest move singly, and the solver backs away from a matrix at
        # which the likelihood is not defined.
        if self.size is None or any(fixed):
            return partial
        # Partial correlations range freely over (-1, 1) and give the Cholesky factor row by row.
        partial = jnp.zeros((self.size, self.size)).at[self._below].set(partial)
        remaining = jnp.cumprod(jnp.sqrt(1 - partial**2), axis=1)
        remaining = jnp.concatenate([jnp.ones((self.size, 1)), remaining[:, :-1]], axis=1)
        factor = (partial + np.eye(self.size)) * remaining
        return (factor @ factor.T)[self._below]

    def _unconstrain(self, values: np.ndarray, fixed: Fixed) -> np.ndarray:
        if self.size is not None and not any(fixed):
            matrix = np.eye(self.size)
            matrix[self._below] = values
            if not np.isfinite(values).all() or np.linalg.eigvalsh(matrix)[0] <= 1e-14:
                return np.full(len(values), np.nan)
            factor = np.linalg.cholesky(matrix)
            values = (factor / np.sqrt(1 - np.cumsum(factor**2, axis=1) + factor**2))[self._below]
        return super()._unconstrain(values, fixed)


class _Numbered(Parameter):
    """A vector given by its length or its start, and reported as `name1`, `name2`, ..."""

    def __init__(self, start: Any) -> None:
        super().__init__(self._spread(int(start)) if isinstance(start, int | np.integer) else start)
        if len(self.shape) != 1:
            raise DefinitionError(f"dc.{type(self).__name__} takes a length or a list of starts.")

    def _spread(self, size: int) -> np.ndarray:
        raise NotImplementedError

    def _names(self, name: str) -> list[str]:
        return [f"{name}{number + 1}" for number in range(len(self.start))]


class Ordered(_Numbered):
    """An increasing vector, such as cut points: give its length or its starting values.

    With neither, it has one element fewer than the outcome has levels.
    """

    def __init__(self, start: Any = 0) -> None:
        super().__init__(start)

    def _spread(self, size: int) -> np.ndarray:
        return np.linspace(-2, 2, size + 2)[1:-1]

    def range(self) -> str:
        return "increasing"

    def contains(self, values: np.ndarray) -> bool:
        return super().contains(values) and bool(np.all(np.diff(values) > 0))

    def can_fix(self, values: np.ndarray, whole: bool) -> bool:
        return self.contains(values)

    def for_levels(self, levels: int | None) -> Self:
        if len(self.start):
            return self
        if levels is None:
            raise DefinitionError("Give dc.Ordered a length: the outcome has no levels to count.")
        return type(self)(levels - 1)

    def edges(self, working: np.ndarray, start: np.ndarray, fixed: Fixed) -> np.ndarray:
        gaps = np.arange(len(working)) != (fixed.index(True) if any(fixed) else 0)
        return -1.0 * (gaps & (working < -2 * FAR))

    def _constrain(self, working: Array, fixed: Fixed) -> Array:
        return jnp.cumsum(jnp.concatenate([working[:1], jnp.exp(working[1:])]))

    def _constrain_rest(self, working: Array, fixed: Fixed) -> Array:
        values = list(working)
        for at, below, above in _between_anchors(fixed):
            if below is None:
                values[at] = values[at + 1] - jnp.exp(working[at])
            elif above is None:
                values[at] = values[below] + jnp.exp(working[at])
            else:
                room = values[above] - values[below]
                values[at] = values[below] + room * jax.nn.sigmoid(working[at])
        return jnp.stack(values)

    def _unconstrain(self, values: np.ndarray, fixed: Fixed) -> np.ndarray:
        if not any(fixed):
            return np.concatenate([values[:1], np.log(np.diff(values))])
        working = values.copy()
        for at, below, above in _between_anchors(fixed):
            gap = values[at + 1] - values[at] if below is None else values[at] - values[below]
            working[at] = np.log(gap)
            if below is not None and above is not None:
                working[at] -= np.log(values[above] - values[at])
        return working


def _between_anchors(fixed: Fixed) -> list[tuple[int, int | None, int | None]]:
    """Each free position, its lower neighbour and the next fixed one, outward from the first."""
    anchors = [at for at, held in enumerate(fixed) if held]
    before = [(at, None, anchors[0]) for at in reversed(range(anchors[0]))]
    after = [
        (at, at - 1, next((anchor for anchor in anchors if anchor > at), None))
        for at in range(anchors[0], len(fixed))
        if not fixed[at]
    ]
    return [*before, *after]


class Simplex(_Numbered):
    """Positive shares that sum to one: give their number or their starting values."""

    lower, upper = 0.0, 1.0

    def _spread(self, size: int) -> np.ndarray:
        return np.full(size, 1 / size)

    def range(self) -> str:
        return "two or more positive shares that sum to 1"

    def contains(self, values: np.ndarray) -> bool:
        return super().contains(values) and math.isclose(values.sum(), 1, abs_tol=1e-6)

    def can_fix(self, values: np.ndarray, whole: bool) -> bool:
        return math.isclose(values.sum(), 1, abs_tol=1e-6) if whole else bool(values.sum() < 1)

    def free(self, held: np.ndarray) -> np.ndarray:
        # Adding a constant to every working value changes no share, so one of them stays.
        return ~held & (np.cumsum(~held) > 1)

    def edges(self, working: np.ndarray, start: np.ndarray, fixed: Fixed) -> np.ndarray:
        return -1.0 * (working < np.where(fixed, -np.inf, working).max() - 2 * FAR)

    def _constrain(self, working: Array, fixed: Fixed) -> Array:
        return jax.nn.softmax(working)

    def _constrain_rest(self, working: Array, fixed: Fixed) -> Array:
        held = np.array(fixed)
        return (1 - jnp.sum(working, where=held)) * jax.nn.softmax(working, where=~held)

    def _unconstrain(self, values: np.ndarray, fixed: Fixed) -> np.ndarray:
        return np.log(values)
