"""Where each named parameter lies in the flat vector that solvers move."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from dcjax.definition.parameters import Fixed, Parameter
from dcjax.errors import DefinitionError, SpecificationError, quoted, suggestion


@dataclass(frozen=True)
class Slot:
    """The parameters behind one argument. Names and starts play no part in compiled code."""

    argument: str
    kind: Parameter
    names: Sequence[str] = field(compare=False)
    # Only constrained kinds record what is fixed. The others are simply never moved.
    fixed: Fixed = ()

    @property
    def pattern(self) -> Fixed:
        return self.fixed or (False,) * len(self.names)


@dataclass(frozen=True)
class Layout:
    slots: tuple[Slot, ...]

    def __iter__(self) -> Iterator[tuple[Slot, slice]]:
        ends = itertools.accumulate((len(slot.names) for slot in self.slots), initial=0)
        return zip(self.slots, itertools.starmap(slice, itertools.pairwise(ends)), strict=True)

    @cached_property
    def names(self) -> list[str]:
        return [name for slot in self.slots for name in slot.names]

    @cached_property
    def positions(self) -> dict[str, int]:
        positions = {name: at for at, name in enumerate(self.names)}
        if len(positions) < len(self.names):
            twice = {name for at, name in enumerate(self.names) if positions[name] != at}
            raise DefinitionError(f"Two parameters are called {quoted(twice)}. Rename the column.")
        return positions

    @property
    def constrained(self) -> bool:
        return any(slot.kind.constrained for slot in self.slots)

    def each(self, attribute: str) -> np.ndarray:
        """An attribute of the kinds, for every parameter."""
        parts = [np.broadcast_to(getattr(s.kind, attribute), len(s.names)) for s in self.slots]
        return np.concatenate(parts)

    def position(self, name: str) -> int:
        if name not in self.positions:
            raise SpecificationError(
                f"There is no parameter `{name}`. {suggestion(name, self.names)}"
            )
        return self.positions[name]

    def select(self, values: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """A mask and values, from values by parameter name or, for an array, by argument."""
        mask, flat = np.zeros(len(self.positions), dtype=bool), np.zeros(len(self.positions))
        spans = {slot.argument: span for slot, span in self}
        for name, value in values.items():
            at = (
                spans[name] if name in spans and name not in self.positions else self.position(name)
            )
            try:
                flat[at] = (
                    np.asarray(value, dtype=float).ravel() if isinstance(at, slice) else value
                )
            except (TypeError, ValueError):
                raise SpecificationError(
                    f"{value!r} does not fit the parameter `{name}`."
                ) from None
            mask[at] = True
        return mask, flat

    def fixing(self, mask: np.ndarray, values: np.ndarray) -> Layout:
        """This layout with some parameters fixed, anywhere in their range or on its edge."""
        slots = []
        for slot, span in self:
            kind, held = slot.kind, values[span][mask[span]]
            valid = np.all(np.isfinite(held) & (held >= kind.lower) & (held <= kind.upper))
            if not valid or not kind.can_fix(held, len(held) == len(slot.names)):
                names = quoted(itertools.compress(slot.names, mask[span]))
                raise SpecificationError(
                    f"{names} cannot be fixed there: they must be {kind.range()}."
                )
            fixed = tuple(mask[span].tolist()) if kind.constrained and len(held) else ()
            slots.append(replace(slot, fixed=fixed))
        return Layout(tuple(slots))

    def free(self, held: np.ndarray) -> np.ndarray:
        return np.concatenate([slot.kind.free(held[span]) for slot, span in self])

    def unconstrain(self, natural: np.ndarray) -> np.ndarray:
        return np.concatenate([s.kind.unconstrain(natural[span], s.pattern) for s, span in self])

    def near_edges(self, sides: np.ndarray, distance: float, working: np.ndarray) -> np.ndarray:
        """These working values, with some moved close to an edge."""
        edges = np.concatenate([slot.kind.near_edge(sides[span], distance) for slot, span in self])
        return np.where(sides != 0, edges, working)

    def _natural(self, working: Array) -> Iterator[tuple[Slot, Array]]:
        for slot, span in self:
            values = working[span]
            yield (
                slot,
                slot.kind.constrain(values, slot.pattern) if slot.kind.constrained else values,
            )

    def constrain(self, working: Array) -> Array:
        return jnp.concatenate([values for _, values in self._natural(working)])

    def unpack(self, working: Array) -> dict[str, Array]:
        return {
            slot.argument: slot.kind.assemble(values) for slot, values in self._natural(working)
        }
