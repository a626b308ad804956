"""Freeze a user's function, so that compiled code is reused exactly when it is still right."""

from __future__ import annotations

import hashlib
import itertools
import weakref
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

# JAX remembers the trace of a jitted helper or a loop body, and goes on using it after a global
# that it reads has changed. Under a new value of this context it traces them again.
_fresh = jax.make_user_context(default_value=0)
_fresh_values = itertools.count(1)
_LIBRARIES = (str(Path(jax.__file__).parent), str(Path(__file__).parents[1] / "special"))
_library_digests: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()


def spec(shape: tuple[int, ...] = (), dtype: Any = np.float64) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, dtype)


class Traced:
    """A function as it stood when traced, for arguments of fixed shapes.

    Two are equal when they have the same operations and constants, whichever Python objects they
    came from. Tracing a function of one observation takes well under a millisecond.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        with jax.enable_x64(True):
            # A new lambda each time, because JAX's caches go by the identity of a function.
            trace = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)
            self.jaxpr, self.result = trace(*arguments)
            traces = [self.jaxpr]
            if any(_is_foreign(inner) for _, inner in _nested(self.jaxpr)):
                with _fresh(next(_fresh_values)):
                    self.jaxpr = jax.make_jaxpr(lambda *args: function(*args))(*arguments)
                    traces = [self.jaxpr, *_custom_derivatives(self.jaxpr)]
        # The user may overwrite an array later, and compiling may not have happened by then.
        self.jaxpr = _snapshot(self.jaxpr)
        self._structures = jax.tree.structure(arguments), jax.tree.structure(self.result)
        self._key = b"".join(map(_digest, traces)), self._structures

    def __call__(self, *arguments: Any) -> Any:
        flat = core.jaxpr_as_fun(self.jaxpr)(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(self._structures[1], flat)

    def steps(self, *arguments: Any) -> Iterator[tuple[Any, list[np.ndarray], list[np.ndarray]]]:
        """Each operation, with the values that go into it and come out of it."""
        body = self.jaxpr.jaxpr
        used = [[v for v in op.outvars if not isinstance(v, core.DropVar)] for op in body.eqns]
        wanted = [v for op, outs in zip(body.eqns, used, strict=True) for v in (*op.invars, *outs)]
        exposed = body.replace(outvars=wanted, debug_info=body.debug_info.with_unknown_names())
        with jax.enable_x64(True):
            function = core.jaxpr_as_fun(core.ClosedJaxpr(exposed, self.jaxpr.consts))
            flat = function(*jax.tree.leaves(arguments))
        values = (np.asarray(_plain(value)) for value in flat)
        for op, outs in zip(body.eqns, used, strict=True):
            yield op, [next(values) for _ in op.invars], [next(values) for _ in outs]

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Traced) and self._key == other._key


class Bound:
    """A module-level function with leading arguments, equal to any other with the same ones."""

    def __init__(self, function: Callable[..., Any], *fixed: Hashable) -> None:
        self._key = function, fixed
        self._hash = hash(self._key)

    def __call__(self, *arguments: Any) -> Any:
        return self._key[0](*self._key[1], *arguments)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Bound) and self._key == other._key


def _open(jaxpr: Any) -> Any:
    return jaxpr.jaxpr if isinstance(jaxpr, core.ClosedJaxpr) else jaxpr


def _is_jaxpr(value: Any) -> bool:
    return isinstance(value, core.Jaxpr | core.ClosedJaxpr)


def _is_foreign(jaxpr: Any) -> bool:
    """Whether a nested function is the user's, and so may have changed since JAX traced it."""
    return not (_open(jaxpr).debug_info.func_filename or "").startswith(_LIBRARIES)


def _nested(jaxpr: Any) -> Iterator[tuple[Any, Any]]:
    """Nested functions with the operations that call them, down to the libraries' own."""
    for equation in _open(jaxpr).eqns:
        for value in equation.params.values():
            for inner in value if isinstance(value, tuple) else (value,):
                if _is_jaxpr(inner):
                    yield equation, inner
                    if _is_foreign(inner):
                        yield from _nested(inner)


def operations(jaxpr: Any) -> Iterator[Any]:
    """Every operation that the user wrote."""
    yield from _open(jaxpr).eqns
    for _, inner in _nested(jaxpr):
        if _is_foreign(inner):
            yield from _open(inner).eqns


def _custom_derivatives(jaxpr: Any) -> list[Any]:
    """The trace of the second derivative, if it has hand-written rules, which a trace omits."""
    if not any("custom" in op.primitive.name and _is_foreign(f) for op, f in _nested(jaxpr)):
        return []
    real = [jnp.issubdtype(aval.dtype, jnp.floating) for aval in jaxpr.in_avals]

    def total(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: sum(jnp.sum(leaf) for leaf in jax.tree.leaves(function(*args)))

    positions = tuple(itertools.compress(itertools.count(), real))
    second = jax.grad(total(jax.grad(total(core.jaxpr_as_fun(jaxpr)), positions)), positions)
    try:
        return [jax.make_jaxpr(second)(*(spec(a.shape, a.dtype) for a in jaxpr.in_avals))]
    except Exception:  # no derivative to compare, so share compiled code with nothing
        return [jax.make_jaxpr(lambda: next(_fresh_values))()]


def _snapshot(value: Any) -> Any:
    """A trace, or a part of one, with its own copies of the NumPy arrays that it refers to."""
    if isinstance(value, tuple) and any(map(_is_jaxpr, value)):
        return tuple(map(_snapshot, value))
    if isinstance(value, core.Literal):
        shared = hasattr(value.val, "copy") and not isinstance(value.val, np.generic | jax.Array)
        return core.Literal(np.array(value.val), value.aval) if shared else value
    if not _is_jaxpr(value):
        return value

    def copied(equation: Any) -> Any:
        params = {
            name: part if _is_jaxpr(part) and not _is_foreign(part) else _snapshot(part)
            for name, part in equation.params.items()
        }
        return equation.replace(invars=list(map(_snapshot, equation.invars)), params=params)

    body = _open(value).replace(eqns=list(map(copied, _open(value).eqns)))
    if not isinstance(value, core.ClosedJaxpr):
        return body
    return core.ClosedJaxpr(
        body, [c if isinstance(c, jax.Array) else np.array(c) for c in value.consts]
    )


def _digest(jaxpr: Any) -> bytes:
    """A hash of every operation, parameter and constant. Printed traces leave constants out."""
    body = _open(jaxpr)
    numbers = {var: at for at, var in enumerate([*body.constvars, *body.invars])}

    def atom(value: Any) -> Any:
        return _content(value.val) if isinstance(value, core.Literal) else numbers[value]

    parts: list[Any] = [(var.aval.shape, var.aval.dtype) for var in body.invars]
    parts += map(_content, getattr(jaxpr, "consts", ()))
    for equation in body.eqns:
        settings = [(name, _setting(value)) for name, value in equation.params.items()]
        parts.append((equation.primitive.name, settings, [atom(v) for v in equation.invars]))
        for var in equation.outvars:
            numbers[var] = len(numbers)
    parts.append([atom(var) for var in body.outvars])
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()


def _plain(array: Any) -> Any:
    is_key = isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
    return jax.random.key_data(array) if is_key else array


def _content(array: Any) -> Any:
    array = np.asarray(_plain(array))
    return array.shape, array.dtype.str, hashlib.blake2b(array.tobytes(), digest_size=16).digest()


def _setting(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_setting(element) for element in value]
    if isinstance(value, np.ndarray | jax.Array):
        return _content(value)
    if not _is_jaxpr(value):
        # Derivative rules are compared through `_custom_derivatives`. A callback cannot be
        # compared at all.
        text = repr(value)
        return next(_fresh_values) if "allback" in text else None if callable(value) else text
    if _is_foreign(value):
        return _digest(value)
    if value not in _library_digests:
        _library_digests[value] = _digest(value)
    return _library_digests[value]
