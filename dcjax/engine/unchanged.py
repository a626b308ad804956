"""Skip tracing a function again when nothing that it can read has changed.

Tracing takes a fifth of the time of a small fit. The test here errs towards tracing: any value
that could be altered in place, and any code that could reach one, makes a function unknown.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import threading
from collections.abc import Callable, Hashable
from types import CodeType, FunctionType, ModuleType
from typing import Any

from dcjax import special
from dcjax.definition.likelihood import Likelihood

_KEPT = 128
_PURE_PACKAGES = ("jax", "math", "dcjax.special")
_PURE_BUILTINS = {"abs", "enumerate", "float", "int", "len", "range", "sum", "zip"}
_SPECIAL = {id(getattr(special, name)) for name in special.__all__}
_results: dict[Hashable, Any] = {}
_lock = threading.Lock()


class _Unknown(Exception):
    pass


def remembered[Result](function: Any, context: Hashable, compute: Callable[[], Result]) -> Result:
    """`compute()`, which must depend only on what `function` does and on `context`."""
    key = None
    # A ValueError means that a variable of a closure is not yet assigned.
    with contextlib.suppress(_Unknown, ValueError):
        key = _identity(function, depth=0), context
    if key is None:
        return compute()
    result = _results.get(key) or compute()
    with _lock:
        _results[key] = result
        if len(_results) > _KEPT:
            del _results[next(iter(_results))]
    return result


def _identity(value: Any, depth: int) -> Hashable:
    if type(value) in (bool, int, float, str, type(None)):
        return repr(value)
    if type(value) is tuple:
        return tuple(_identity(element, depth) for element in value)
    if isinstance(value, ModuleType):
        if value.__name__ == "dcjax" or _is_pure(value.__name__):
            return value
        raise _Unknown
    if id(value) in _SPECIAL:
        return value
    if isinstance(value, Likelihood):
        value = value.function
    if type(value) is not FunctionType or value.__dict__ or value.__kwdefaults__ or depth > 5:
        raise _Unknown
    scope, names = value.__globals__, _globals_read(value.__code__)
    if any(name not in scope and name not in _PURE_BUILTINS for name in names):
        raise _Unknown
    reads = [scope[name] for name in names if name in scope]
    reads += [cell.cell_contents for cell in value.__closure__ or ()]
    return value.__code__, _identity((value.__defaults__, *reads), depth + 1)


def _is_pure(module: str) -> bool:
    return any(module == name or module.startswith(f"{name}.") for name in _PURE_PACKAGES)


@functools.lru_cache(maxsize=_KEPT)
def _globals_read(code: CodeType) -> tuple[str, ...]:
    names = []
    for instruction in dis.get_instructions(code):
        name = str(instruction.argval)
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.append(name)
        # An import, or the registry, could lead anywhere.
        elif instruction.opname.startswith("IMPORT") or name == "model" or name.startswith("__"):
            names.append("")
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return (*names, *(name for each in inner for name in _globals_read(each)))
