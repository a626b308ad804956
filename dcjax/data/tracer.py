"""Lets an expression written for NumPy and pandas be traced by JAX."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


class Tracer(NDArrayOperatorsMixin):
    """A JAX value that NumPy's functions and the usual Series methods accept."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.dtype = value.dtype

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **keywords: Any) -> Any:
        return _apply(ufunc.__name__, *args, **keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        return _apply(function.__name__, *args, **keywords)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in ("abs", "astype", "round", "pow"):
            raise AttributeError(f"`{name}` has no counterpart in JAX")
        return lambda *args: _apply(name, self, *args)

    def clip(self, lower: Any = None, upper: Any = None) -> Any:
        return _apply("clip", self, lower, upper)

    def fillna(self, value: Any) -> Any:
        return _apply("where", self.isna(), value, self)

    def isna(self) -> Any:
        return _apply("isnan", self)


def _apply(name: str, *args: Any, **keywords: Any) -> Tracer:
    function = getattr(jnp, name, None) or getattr(jax.scipy.special, name)
    args, keywords = jax.tree.map(
        lambda a: a.value if isinstance(a, Tracer) else a, (args, keywords)
    )
    return Tracer(function(*args, **keywords))
