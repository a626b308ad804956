"""The exchange of results between the processes of `jax.distributed`."""

from __future__ import annotations

__lazy_modules__ = ["jax.experimental.multihost_utils"]

import pickle
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from dcjax.errors import DcjaxError

_FIRST_BYTES = 2**14  # most messages fit, and then take one round
_LENGTH = 8


def count() -> int:
    return jax.process_count() if jax.distributed.is_initialized() else 1


def own() -> int:
    return jax.process_index()


def exchange[Result](compute: Callable[[], Result], step: str = "") -> list[Result]:
    """Every process's result, in their order. An error in one of them is raised in all."""
    failure = None
    try:
        message: Any = step, compute(), None
    except Exception as error:
        failure = error
        # Another library's exception may not survive the journey.
        ours = isinstance(error, DcjaxError)
        text = str(error) if ours else f"{type(error).__name__}: {error}"
        message = step, None, (type(error) if ours else DcjaxError, text)
    steps, results, errors = zip(*map(pickle.loads, _gather(pickle.dumps(message))), strict=True)
    for process, found in enumerate(errors):
        if found is not None:
            raise found[0](f"In process {process}: {found[1]}") from failure
    if len(set(steps)) > 1:
        raise DcjaxError(
            "The processes are doing different things. All of them must make the same calls, in "
            "the same order, on a fit that they share."
        )
    return list(results)


def _gather(message: bytes) -> list[bytes]:
    message = len(message).to_bytes(_LENGTH) + message
    rows = _round(message[:_FIRST_BYTES], _FIRST_BYTES)
    ends = [_LENGTH + int.from_bytes(row[:_LENGTH].tobytes()) for row in rows]
    if max(ends) > _FIRST_BYTES:
        rows = _round(message, 1 << max(ends).bit_length())  # each size is compiled
    return [row[_LENGTH:end].tobytes() for row, end in zip(rows, ends, strict=True)]


def _round(message: bytes, size: int) -> np.ndarray:
    try:
        return process_allgather(np.frombuffer(message.ljust(size, b"\0"), np.uint8))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise DcjaxError(
            "Another process has died or cannot be reached, so the fit cannot go on. See its "
            f"output. With `checkpoint=` a new launch resumes. JAX says: {str(error)[:300]}"
        ) from None
