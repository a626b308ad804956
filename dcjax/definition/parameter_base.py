"""What every kind of parameter does: map free working values, one for one, to natural ones."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dcjax.errors import DefinitionError

Fixed = tuple[bool, ...]

# A working value this far from its start has changed the distance to a bound about 50-fold.
FAR = 4.0


class Parameter:
    """A scalar or array of parameters with a declared range.

    `start` and the results of `constrain` are flat. Where `fixed` is true, the working value is
    the natural value itself, so that a parameter can be held on the very edge of its range.
    """

    lower = -math.inf
    upper = math.inf
    constrained = True
    labels: tuple[str, ...] | None = None

    def __init__(self, start: Any) -> None:
        values = np.array(start, dtype=float)
        self.shape: tuple[int, ...] = values.shape
        self.start = values.ravel()
        if not self.contains(self.start):
            raise DefinitionError(
                f"dc.{type(self).__name__} cannot start at {start}: it must be {self.range()}."
            )

    def _key(self) -> tuple:
        # The start is left out, so that compiled code is shared by fits that start elsewhere.
        return type(self), self.shape, self.lower, self.upper

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Parameter) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.start.tolist()})"

    def arguments(self) -> dict[str, Any]:
        """What makes this kind again."""
        return {"start": self.start.reshape(self.shape)}

    def range(self) -> str:
        return f"strictly between {self.lower:g} and {self.upper:g}"

    def contains(self, values: np.ndarray) -> bool:
        return bool(np.all((values > self.lower) & (values < self.upper)))

    def can_fix(self, values: np.ndarray, whole: bool) -> bool:
        """Whether values that are each in range can be fixed together."""
        return True

    def for_levels(self, levels: int | None) -> Self:
        """This kind, sized for an outcome with so many levels."""
        return self

    def named(self, labels: Sequence[str]) -> Self:
        """This kind, with its entries reported under these names."""
        if len(labels) != len(self.start):
            raise DefinitionError(f"{self!r} has {len(self.start)} entries, not {len(labels)}.")
        kind = copy.copy(self)
        kind.labels = tuple(labels)
        return kind

    def names(self, name: str) -> list[str]:
        return self._names(name) if self.labels is None else list(self.labels)

    def _names(self, name: str) -> list[str]:
        if not self.shape:
            return [name]
        return [f"{name}[{','.join(map(str, index))}]" for index in np.ndindex(self.shape)]

    @property
    def argument_shape(self) -> tuple[int, ...]:
        return self.shape

    def assemble(self, values: Array) -> Array:
        """The argument that the likelihood receives."""
        return values.reshape(self.shape)

    def constrain(self, working: Array, fixed: Fixed) -> Array:
        if all(fixed):
            return jax.lax.stop_gradient(working)
        if not any(fixed):
            return self._constrain(working, fixed)
        held = np.array(fixed)
        working = jnp.where(held, jax.lax.stop_gradient(working), working)
        return jnp.where(held, working, self._constrain_rest(working, fixed))

    def unconstrain(self, values: np.ndarray, fixed: Fixed) -> np.ndarray:
        """Working values: not finite where a value is out of range or on its edge."""
        with np.errstate(all="ignore"):
            return np.where(fixed, values, self._unconstrain(values, fixed))

    def free(self, held: np.ndarray) -> np.ndarray:
        """Which working values a solver moves while those `held` stay."""
        return ~held

    def edges(self, working: np.ndarray, start: np.ndarray, fixed: Fixed) -> np.ndarray:
        """-1 or 1 where a working value has run far down or up from `start`, else 0."""
        moved = working - start
        return np.sign(moved) * (np.abs(moved) > FAR)

    def near_edge(self, side: np.ndarray, distance: float) -> np.ndarray:
        """Working values at about exp(-distance) from the lower (-1) or the upper (1) edge."""
        return side * distance

    def _constrain_rest(self, working: Array, fixed: Fixed) -> Array:
        return self._constrain(jnp.where(np.array(fixed), 0, working), fixed)

    def _constrain(self, working: Array, fixed: Fixed) -> Array:
        raise NotImplementedError

    def _unconstrain(self, values: np.ndarray, fixed: Fixed) -> np.ndarray:
        raise NotImplementedError
