"""A problem with its optimum and a covariance, and the delta method on them."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from dcjax.definition.layout import Layout
from dcjax.diagnosis import authoring
from dcjax.engine import run
from dcjax.engine.tracing import Bound, Traced, spec
from dcjax.errors import Note
from dcjax.estimation.optimum import Optimum
from dcjax.estimation.problem import Problem
from dcjax.inference.covariance import Covariance


@dataclass(frozen=True)
class Quantities:
    """Estimates of any kind. `root @ root.T` is their covariance, NaN where none is valid."""

    index: pd.Index
    values: np.ndarray
    root: np.ndarray
    lower: Any = -math.inf
    upper: Any = math.inf
    notes: list[str] = field(default_factory=list)


@functools.lru_cache(maxsize=32)
def _index_of(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)


def named(names: Iterable[str]) -> pd.Index:
    """An index of names. Building one afresh takes a twentieth of the time of a small fit."""
    return _index_of(tuple(names)).view()


@dataclass(frozen=True)
class Estimated:
    problem: Problem
    optimum: Optimum
    covariance: Covariance

    @property
    def notes(self) -> list[Note]:
        return [*self.problem.notes, *self.optimum.notes, *self.covariance.notes]

    def spread(self, values: np.ndarray, gradients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The delta method: values and a covariance root, NaN for what is not determined."""
        root, edge = self.covariance.root, self.optimum.on_edge
        gradients = np.where(self.problem.held, 0, gradients)
        if root is None:
            return values, np.full((len(values), 1), np.nan)
        root = np.column_stack([gradients @ root, np.zeros(len(values))])
        if edge is not None and edge.any():
            # What depends only on parameters at an edge would otherwise seem to be known exactly.
            root[gradients[:, edge].any(axis=1) & ~gradients[:, ~edge].any(axis=1)] = np.nan
        undetermined = self.optimum.undetermined(gradients)
        root[undetermined] = np.nan
        return np.where(undetermined, np.nan, values), root

    def parameters(self) -> Quantities:
        problem, optimum = self.problem, self.optimum
        values = problem.natural(optimum.working)
        if self.covariance.root is None:
            root = np.full((len(values), 1), np.nan)
        else:
            root = self.spread(values, problem.jacobian(optimum.working))[1]
        if optimum.on_edge is not None:
            root[optimum.on_edge] = np.nan
        for at, value in optimum.reported.items():
            values[at] = value
        shown, layout = ~problem.omitted, problem.layout
        index = named(itertools.compress(layout.names, shown))
        return Quantities(
            index,
            values[shown],
            root[shown],
            layout.each("lower")[shown],
            layout.each("upper")[shown],
        )

    def function_of_parameters(self, function: Callable[..., Any]) -> Quantities:
        names, frozen = freeze_function(function, self.problem.layout)
        values, gradients = run.call(Bound(_value_and_jacobian, frozen), self.optimum.working)
        return Quantities(named(names), *self.spread(values, gradients))


class _Parameters(Mapping[str, Any]):
    """Parameters by their reported names, and arrays of them by the name of their argument."""

    def __init__(self, layout: Layout, working: Array) -> None:
        self._layout = layout
        self._flat, self._arguments = layout.constrain(working), layout.unpack(working)

    def __getitem__(self, name: str) -> Array:
        if name in self._arguments and name not in self._layout.positions:
            return self._arguments[name]
        return self._flat[self._layout.position(name)]

    def __contains__(self, name: object) -> bool:
        return name in self._layout.positions or name in self._arguments

    def __iter__(self) -> Iterator[str]:
        return iter(self._layout.names)

    def __len__(self) -> int:
        return len(self._layout.names)


def freeze_function(function: Callable[..., Any], layout: Layout) -> tuple[list[str], Traced]:
    """A user's function of named parameters as a vector function of working ones, with names."""
    names: list[str] = []
    own_name = getattr(function, "__name__", "value").replace("<lambda>", "value")

    def flat(working: Array) -> Array:
        result = function(_Parameters(layout, working))
        named = result if isinstance(result, Mapping) else {own_name: result}
        arrays = {str(name): jnp.asarray(value, dtype=float) for name, value in named.items()}
        names[:] = [
            f"{name}[{','.join(map(str, at))}]" if at else name
            for name, array in arrays.items()
            for at in np.ndindex(array.shape)
        ]
        return jnp.concatenate([array.ravel() for array in arrays.values()])

    traced = authoring.trace(
        flat, (spec((len(layout.names),)),), getattr(function, "__name__", "function")
    )
    return names, traced


def _value_and_jacobian(function: Traced, working: Array) -> tuple[Array, Array]:
    return function(working), jax.jacfwd(function)(working)
