"""Things to be estimated as functions of the working parameters, and their estimates."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from dcjax.definition.layout import Layout
from dcjax.diagnosis import authoring
from dcjax.engine import run
from dcjax.engine.tracing import Bound, spec
from dcjax.errors import SpecificationError, suggestion


@dataclass(frozen=True)
class Target:
    """Coefficients, effects or anything else whose uncertainty is wanted."""

    index: pd.Index
    at: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # values and gradients
    at_many: Callable[[np.ndarray], np.ndarray]  # a column of values for each row of parameters
    lower: Any = -math.inf
    upper: Any = math.inf
    # For an average over the fit's rows: each row's share in its error, other than through the
    # parameters. That comes through generated regressors and, if asked for, the row's own value.
    deviations: Callable[[np.ndarray, bool], np.ndarray] | None = None
    has_errors: bool = True

    @classmethod
    def of(cls, index: pd.Index, function: Any, *constants: np.ndarray, **bounds: Any) -> Target:
        """From a hashable JAX function of the working parameters and some arrays."""
        return cls(
            index,
            lambda working: run.call(Bound(_value_and_jacobian, function), working, constants),
            lambda draws: run.call(Bound(_values, function), draws, constants),
            **bounds,
        )

    def joined(self, other: Target) -> Target:
        """This target's lines, and then the other's."""

        def at(working: np.ndarray) -> Any:
            return tuple(map(np.concatenate, zip(self.at(working), other.at(working), strict=True)))

        def both(bound: str) -> np.ndarray:
            return np.concatenate(
                [np.broadcast_to(getattr(t, bound), len(t.index)) for t in (self, other)]
            )

        return Target(
            pd.Index([*self.index, *other.index], tupleize_cols=False),
            at,
            lambda draws: np.concatenate([self.at_many(draws), other.at_many(draws)]),
            both("lower"),
            both("upper"),
            has_errors=self.has_errors and other.has_errors,
        )

    def then(self, outer: Target) -> Target:
        """A target whose parameters are the values of this one."""

        def at(working: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            inner, inner_gradients = self.at(working)
            values, gradients = outer.at(inner)
            return values, _product(gradients, inner_gradients)

        def deviations(working: np.ndarray, own: bool) -> np.ndarray:
            assert self.deviations is not None
            return _product(outer.at(self.at(working)[0])[1], self.deviations(working, own))

        return replace(
            outer,
            at=at,
            at_many=lambda draws: outer.at_many(self.at_many(draws).T),
            has_errors=self.has_errors,
            deviations=deviations if self.deviations else None,
        )


def _product(gradients: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """`gradients @ inner`, in which a NaN spoils only what depends on it."""
    spoilt = (gradients != 0) @ np.isnan(inner)
    return np.where(spoilt, np.nan, gradients @ np.nan_to_num(inner))


def _value_and_jacobian(function: Any, working: Array, constants: tuple) -> tuple[Array, Array]:
    return function(working, *constants), jax.jacfwd(function)(working, *constants)


def _values(function: Any, draws: Array, constants: tuple) -> Array:
    return jax.vmap(lambda working: function(working, *constants), out_axes=1)(draws)


@dataclass(frozen=True)
class Quantities:
    """Estimates of a target. `root @ root.T` is their covariance, NaN where none is valid."""

    target: Target
    values: np.ndarray
    root: np.ndarray
    gradients: np.ndarray
    draws: np.ndarray | None = None  # a column for each replicate, if they were resampled
    notes: list[str] = field(default_factory=list)
    statistics: np.ndarray | None = None  # where they are not estimate over error
    unconditional: bool = False  # whether the regressors count as random

    def joined(self, other: Quantities) -> Quantities:
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(other, name)])
            for name in ("values", "root", "gradients", "draws")
            if getattr(self, name) is not None and getattr(self, name).size
        }
        return replace(self, target=self.target.joined(other.target), **arrays)


@functools.lru_cache(maxsize=32)
def _index_of(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)


def named(names: Iterable[str]) -> pd.Index:
    """An index of names. Building one afresh takes a twentieth of the time of a small fit."""
    return _index_of(tuple(names)).view()


class _Named(Mapping[Any, Any]):
    """Traced values by name. Only those that are asked for enter the trace."""

    def __init__(self, values: Array, names: Iterable[Any], arrays: Mapping[str, Array]) -> None:
        self._values, self._arrays = values, arrays
        self._positions = {name: at for at, name in enumerate(names)}

    def __getitem__(self, name: Any) -> Array:
        if name in self._positions:
            return self._values[self._positions[name]]
        if name in self._arrays:
            return self._arrays[name]
        raise SpecificationError(
            f"There is no estimate `{name}`. {suggestion(name, self._positions)}"
        )

    def __contains__(self, name: object) -> bool:
        return name in self._positions or name in self._arrays

    def __iter__(self) -> Iterator[Any]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)


def of_parameters(function: Callable[..., Any], layout: Layout, implied: Any = None) -> Target:
    """A user's function of the parameters by name, or of arrays of them by their argument's."""

    def by_name(working: Array) -> _Named:
        arrays = layout.unpack(working)
        arrays |= (
            dict(zip(implied.names, implied.function(working), strict=True)) if implied else {}
        )
        return _Named(layout.constrain(working), layout.names, arrays)

    return _frozen(function, by_name, len(layout.names))


def of_estimates(function: Callable[..., Any], index: pd.Index) -> Target:
    """A user's function of other estimates by name."""
    return _frozen(function, lambda values: _Named(values, index, {}), len(index))


def _frozen(function: Callable[..., Any], by_name: Callable[[Array], _Named], size: int) -> Target:
    names: list[str] = []
    own_name = getattr(function, "__name__", "<lambda>")

    def flat(values: Array) -> Array:
        result = function(by_name(values))
        parts = (
            result
            if isinstance(result, Mapping)
            else {own_name.replace("<lambda>", "value"): result}
        )
        arrays = {str(name): jnp.asarray(value, dtype=float) for name, value in parts.items()}
        names[:] = [
            f"{name}[{','.join(map(str, at))}]" if at else name
            for name, array in arrays.items()
            for at in np.ndindex(array.shape)
        ]
        return jnp.concatenate([array.ravel() for array in arrays.values()])

    traced = authoring.trace(flat, (spec((size,)),), own_name)
    return Target.of(named(names), traced)
