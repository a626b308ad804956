"""Vectorise a function along the last axis of every intermediate array.

`jax.vmap` moves the batch to the front at most operations. A short axis, such as the alternatives
of a choice set, is then innermost, and the processor's vector instructions go unused. Here the
common operations keep the batch last, and the others go through `jax.vmap`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

_ELEMENTWISE = frozenset(
    ("add", "sub", "mul", "div", "max", "min", "pow", "select_n", "and", "or")
) | {"eq", "ne", "lt", "le", "gt", "ge"}
_SHORT = 32  # up to this many entries, comparing with each is faster than a gather

_REDUCTIONS = {"reduce_sum": lax.add, "reduce_max": lax.max}
_VIEWS = ("reshape", "squeeze", "slice")
_UNROLLED = 12

Value = tuple[Any, bool]  # an array, and whether it has the batch on its last axis


def across(function: Callable[..., Any], shared: Any, batched: Any) -> Any:
    """`function(shared, batched)` for each position on the last axis of the arrays in `batched`."""
    leaves = jax.tree.leaves(batched)
    size = leaves[0].shape[-1]
    one = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[:-1], a.dtype), batched)
    jaxpr, result = jax.make_jaxpr(lambda each: function(shared, each), return_shape=True)(one)
    values = _evaluate(jaxpr, [(leaf, True) for leaf in leaves], functools.partial(_apply, size))
    spread = [
        _spread(value, jnp.shape(value[0])[: -1 if value[1] else None], size) for value in values
    ]
    return jax.tree.unflatten(jax.tree.structure(result), spread)


def unrolled(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, with sums over short axes, other than the last two, written out.

    XLA then fuses each with the products in it, where it would first store them all.
    """
    jaxpr, result = jax.make_jaxpr(function, return_shape=True)(*arguments)
    apply = functools.partial(_unroll, {v for v in jaxpr.jaxpr.outvars if isinstance(v, core.Var)})
    values = _evaluate(jaxpr, [(leaf, False) for leaf in jax.tree.leaves(arguments)], apply)
    return jax.tree.unflatten(jax.tree.structure(result), [array for array, _ in values])


def _unroll(last: set[Any], operation: Any, inputs: list[Value]) -> list[Value]:
    """Here the flag marks what XLA would compute again wherever it is used, unless it is stored."""
    name, size = (
        operation.primitive.name,
        max((var.aval.size for var in operation.outvars), default=0),
    )
    arrays = [
        lax.optimization_barrier(a) if lazy and _UNROLLED < a.size < size else a
        for a, lazy in inputs
    ]
    combine, axes = _REDUCTIONS.get(name), operation.params.get("axes", ())
    shape = jnp.shape(arrays[0]) if combine else ()
    if not (
        combine
        and 0 < math.prod(shape[a] for a in axes) <= _UNROLLED
        and max(axes, default=9) < len(shape) - 2
    ):
        if name == "exp":  # inside a sum that is written out, it would not use vector instructions
            return [(lax.optimization_barrier(_bind(operation, *arrays)[0]), False)]
        lazy = inputs[0][1] if name in _VIEWS else name != "broadcast_in_dim"
        return [(result, lazy) for result in _bind(operation, *arrays)]
    array = arrays[0]
    for axis in sorted(axes, reverse=True):
        array = functools.reduce(
            combine, [lax.index_in_dim(array, at, axis, False) for at in range(shape[axis])]
        )
    return [(array if operation.outvars[0] in last else lax.optimization_barrier(array), False)]


def _spread(value: Value, shape: tuple[int, ...], size: int) -> Array:
    array, batched = value
    return jnp.broadcast_to(array if batched else jnp.expand_dims(array, -1), (*shape, size))


def _evaluate(
    closed: Any, inputs: Sequence[Value], apply: Callable[..., list[Value]]
) -> list[Value]:
    jaxpr = closed.jaxpr
    known = {var: (value, False) for var, value in zip(jaxpr.constvars, closed.consts, strict=True)}
    known.update(zip(jaxpr.invars, inputs, strict=True))

    def read(atom: Any) -> Value:
        return (atom.val, False) if isinstance(atom, core.Literal) else known[atom]

    for operation in jaxpr.eqns:
        given = [read(atom) for atom in operation.invars]
        inner = operation.params["jaxpr"] if operation.primitive.name == "jit" else None
        results = apply(operation, given) if inner is None else _evaluate(inner, given, apply)
        known.update(zip(operation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _bind(operation: Any, *arrays: Any) -> list[Any]:
    primitive = operation.primitive
    results = primitive.bind(*arrays, **primitive.get_bind_params(operation.params))
    return results if primitive.multiple_results else [results]


def _apply(size: int, operation: Any, inputs: list[Value]) -> list[Value]:
    arrays, batched = [array for array, _ in inputs], [flag for _, flag in inputs]
    if not any(batched):
        return [(result, False) for result in _bind(operation, *arrays)]
    result = _keeping_last(operation, inputs, size)
    if result is not None:
        return [(result, True)]
    axes = [-1 if flag else None for flag in batched]
    results = jax.vmap(functools.partial(_bind, operation), axes, -1)(*arrays)
    return [(result, True) for result in results]


def _keeping_last(operation: Any, inputs: list[Value], size: int) -> Array | None:
    name, params, first = operation.primitive.name, operation.params, inputs[0][0]
    if len(operation.outvars) != 1:
        return None
    shape = operation.outvars[0].aval.shape
    shapes = [atom.aval.shape for atom in operation.invars]
    if name in _ELEMENTWISE and shape:
        return _bind(operation, *(_spread(value, shape, size) for value in inputs))[0]
    if name == "broadcast_in_dim":
        axes = (*params["broadcast_dimensions"], len(shape))
        return lax.broadcast_in_dim(first, (*shape, size), axes)
    if name == "reshape" and params["dimensions"] is None:
        return first.reshape(*shape, size)
    if name == "transpose":
        return first.transpose(*params["permutation"], len(shape))
    if name in ("concatenate", "stack"):
        parts = [_spread(value, each, size) for value, each in zip(inputs, shapes, strict=True)]
        return _bind(operation, *parts)[0]
    if name == "dot_general":
        return _product(
            params["dimension_numbers"], inputs, shapes, operation.outvars[0].aval.dtype
        )
    if name == "dynamic_slice" and shape == (1,) and inputs[0][1] and shapes[0][0] <= _SHORT:
        chosen = jnp.arange(len(first))[:, None] == jnp.clip(inputs[1][0], 0, len(first) - 1)
        return jnp.where(chosen, first, 0).sum(axis=0, keepdims=True).astype(first.dtype)
    return None


def _product(numbers: Any, inputs: list[Value], shapes: list[tuple[int, ...]], dtype: Any) -> Array:
    (contracted, shared), lane = numbers, 50
    left, right = list(range(len(shapes[0]))), list(range(25, 25 + len(shapes[1])))
    for mine, theirs in zip(
        (*contracted[0], *shared[0]), (*contracted[1], *shared[1]), strict=True
    ):
        right[theirs] = mine
    result = [*shared[0], *(axis for axis in left if axis not in right)]
    result += [axis for axis in right if axis not in left]
    (a, first), (b, second) = inputs
    left, right, result = left + [lane] * first, right + [lane] * second, [*result, lane]
    if not (first and second):
        return jnp.einsum(a, left, b, right, result).astype(dtype)
    # A batch of tiny matrix products is slow, so this is a sum of elementwise ones.
    order = [*contracted[0], *result]

    def placed(array: Array, axes: list[int]) -> Array:
        ranks = sorted(range(len(axes)), key=lambda at: order.index(axes[at]))
        missing = [at for at, axis in enumerate(order) if axis not in axes]
        return jnp.expand_dims(array.transpose(ranks), missing).astype(dtype)

    return (placed(a, left) * placed(b, right)).sum(axis=range(len(contracted[0])), dtype=dtype)
