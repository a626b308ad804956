"""The devices of this process that hold the blocks and work on them.

Each device has an equal part of every block's last axis, which is that of the units. So a unit,
be it a row or a whole group, lies on one device, and devices exchange nothing.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from dcjax.engine import threads
from dcjax.errors import SpecificationError, listing

AXIS = "units"
_BLOCK_NUMBERS = 2**25  # of input in an accelerator's block: enough to hide the cost of a launch
_WORK = 256  # times a block's input, for the derivatives of the blocks that are under way
_FOR_DATA = 0.6  # of an accelerator's memory


@dataclass(frozen=True)
class Devices:
    members: tuple[Any, ...]

    def __len__(self) -> int:
        return len(self.members)

    @property
    def accelerated(self) -> bool:
        return self.members[0].platform != "cpu"

    @functools.cached_property
    def plain(self) -> bool:
        """Whether this is JAX's first processor alone, which reads NumPy's arrays in place."""
        return not self.accelerated and self.members == tuple(jax.local_devices()[:1])

    @property
    def first(self) -> Devices:
        return self if len(self) == 1 else Devices(self.members[:1])

    @property
    def workers(self) -> int:
        """Threads that launch work. A second one keeps an accelerator's queue from running dry."""
        return 1 if len(self) > 1 else 2 if self.accelerated else threads.CORES

    def memory(self) -> tuple[float, float]:
        """The bytes in use and in all, on the first device. A processor reports no limit."""
        stats = self.members[0].memory_stats() or {}
        return stats.get("bytes_in_use", 0), stats.get("bytes_limit", math.inf)

    @property
    def block_numbers(self) -> float:
        """How many numbers of input one accelerator takes at a time."""
        return min(_BLOCK_NUMBERS, self.memory()[1] / 8 / _WORK)

    @functools.cached_property
    def mesh(self) -> Mesh:
        return Mesh(np.array(self.members), (AXIS,))

    def sharding(self, ndim: int = 0) -> Any:
        """Split along the last of so many axes or, with none, copied to every device."""
        if len(self) == 1:
            return self.members[0]
        axes = [None] * (ndim - 1) + [AXIS] * bool(ndim)
        return NamedSharding(self.mesh, PartitionSpec(*axes))

    def put(self, array: np.ndarray, may_wait: bool = False) -> Any:
        """If it `may_wait` and memory is short, it stays on the host and is sent at each pass."""
        if self.plain:
            return array
        used, limit = self.memory()
        if may_wait and used + array.nbytes / len(self) > _FOR_DATA * limit:
            return array
        with jax.enable_x64(True):
            return jax.device_put(array, self.sharding(array.ndim))


_chosen: ContextVar[Devices | None] = ContextVar("devices", default=None)
_known = functools.cache(Devices)


def current() -> Devices:
    return _chosen.get() or choose(None)


@contextlib.contextmanager
def using(devices: Devices | None) -> Iterator[None]:
    """Blocks that are laid out meanwhile go to these devices, and stay there."""
    token = _chosen.set(devices or _chosen.get())
    try:
        yield
    finally:
        _chosen.reset(token)


def choose(device: Any) -> Devices:
    """From a platform's name, a JAX device or several. By default all of JAX's best platform."""
    config: Any = jax.config
    device = config.jax_default_device if device is None else device
    if device is None or isinstance(device, str):
        try:
            return _known(tuple(jax.local_devices(backend=device)))
        except RuntimeError:
            raise SpecificationError(
                f"JAX has no {device!r} device here, only {listing(jax.local_devices())}. For an "
                "NVIDIA GPU, install dcjax with its `cuda` extra."
            ) from None
    members = tuple(device) if isinstance(device, list | tuple) else (device,)
    own = all(isinstance(d, jax.Device) and d.process_index == jax.process_index() for d in members)
    if not own or len({d.platform for d in members}) != 1 or len(set(members)) < len(members):
        raise SpecificationError(
            '`device` is "cpu", "gpu", one of jax.local_devices(), or a list of different ones '
            f"of the same kind, not {device!r}."
        )
    return _known(members)
