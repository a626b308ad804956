"""Mistakes in writing a function for JAX, each with a short message."""

from __future__ import annotations

import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import core, source_info_util

from dcjax.engine.tracing import Traced, operations
from dcjax.errors import DcjaxError, DefinitionError

_NOT_THE_USERS = (
    str(Path(__file__).parents[1]) + "/",
    str(Path(jax.__file__).parents[1]),
    sysconfig.get_path("stdlib"),
)
_ADVICE: dict[type, str] = {
    jax.errors.TracerBoolConversionError: (
        "branches in Python (`if`, `while`, `and`, `or`, `max`, `min`) on a value that is not "
        "known while JAX traces it. Use jnp.where(condition, a, b), `&`, `|` or jnp.maximum."
    ),
    jax.errors.TracerArrayConversionError: (
        "passes a traced value to NumPy or SciPy, which JAX cannot differentiate. Use jax.numpy, "
        "jax.scipy or dc.special: jnp.log for np.log, and jnp.asarray(a)[i] to index an array."
    ),
    jax.errors.TracerIntegerConversionError: (
        "uses a traced value as a Python integer. Index a JAX array and not a list, and loop "
        "with jax.lax.scan."
    ),
    jax.errors.NonConcreteBooleanIndexError: (
        "selects elements with a traced mask, which would change a shape. Use jnp.where."
    ),
    jax.errors.ConcretizationTypeError: (
        "turns a traced value into a Python number, as `math` functions, float() and int() do. "
        "Use jax.numpy, such as jnp.log for math.log."
    ),
}


def explaining[Result](name: str, action: Callable[[], Result]) -> Result:
    """Run something that traces a user's function, and explain a failure without a traceback."""
    try:
        with jax.enable_x64(True):
            return action()
    except (DcjaxError, MemoryError):
        raise
    except Exception as error:
        raise explain(error, name) from None


def attempt(function: Callable[..., Any], arguments: tuple, name: str) -> Traced:
    return explaining(name, lambda: Traced(function, *arguments))


def explain(error: Exception, name: str) -> DefinitionError:
    advice = next((text for kind, text in _ADVICE.items() if isinstance(error, kind)), None)
    reason = str(error).strip().split("\n")[0][:300]
    frames = traceback.extract_tb(error.__traceback__)
    users = [frame for frame in frames if not frame.filename.startswith(_NOT_THE_USERS)]
    place = ""
    if users:
        place = f"\n  {Path(users[-1].filename).name}, line {users[-1].lineno}: {users[-1].line}"
    return DefinitionError(
        f"`{name}` {advice or f'failed with {type(error).__name__}: {reason}'}{place}"
    )


def trace(function: Callable[..., Any], arguments: tuple, name: str) -> Traced:
    """Trace a user's function, and refuse what JAX would quietly compute wrongly."""
    traced = attempt(function, arguments, name)
    written: dict[Any, int] = {}
    for operation in operations(traced.jaxpr):
        if any(_is_single(value) for value in operation.invars):
            cause = (
                "uses a float32 constant, which keeps only 7 digits. An array made with jax.numpy "
                "outside the function is float32: make it inside, or with NumPy or `math`"
            )
        elif any(_is_single(value) for value in operation.outvars):
            cause = "makes a float32 value, which keeps only 7 digits. Use .astype(float) first"
        elif overrun := _overrun(operation, written):
            cause = f"reads past the end of an array, which JAX would let pass: {overrun}"
        else:
            continue
        raise DefinitionError(f"`{name}` {cause}.{place_of(operation)}")
    return traced


def _overrun(operation: Any, written: dict[Any, int]) -> str:
    """JAX clamps an index to the array. `written` collects the indices given as plain numbers."""
    name, inputs = operation.primitive.name, operation.invars
    given: Any = (
        inputs[1].val if name == "select_n" and isinstance(inputs[1], core.Literal) else None
    )
    if np.asarray(given).dtype.kind == "i":  # JAX wraps negative indices with a select
        written[operation.outvars[0]] = int(given)
    if name == "dynamic_slice":
        for start, size in zip(inputs[1:], inputs[0].aval.shape, strict=False):
            index = 0 if isinstance(start, core.Literal) else written.get(start, 0)
            if not -size <= index < size:
                return f"index {index} is out of bounds for size {size}"
    return ""


def _is_single(value: Any) -> bool:
    return getattr(value.aval, "dtype", None) in (np.float32, np.float16, jax.numpy.bfloat16)


def place_of(operation: Any) -> str:
    place = source_info_util.summarize(operation.source_info)
    return f"\n  at {Path(place).name}" if place and not place.startswith(_NOT_THE_USERS) else ""


def require_shape(traced: Traced, dimensions: tuple[int, ...], name: str, expected: str) -> None:
    result = traced.result
    if isinstance(result, jax.ShapeDtypeStruct) and len(result.shape) in dimensions:
        return
    if isinstance(result, jax.ShapeDtypeStruct):
        found = f"an array of shape {result.shape}" if result.shape else "a single number"
    else:
        found = "nothing" if result is None else f"a {type(result).__name__}"
    raise DefinitionError(f"`{name}` returns {found}, but it must return {expected}.")
