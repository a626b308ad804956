"""A file of what the solvers have computed, from which a fit that was killed goes on.

The solvers are deterministic. Run again, they ask for the same things in the same order, and get
them from the file at no cost until it ends. So no solver has a state of its own to save.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import struct
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from dcjax.data import hosts
from dcjax.errors import StorageError

_MAGIC = b"dcjax checkpoint 1\n"
_HEAD = struct.Struct("<16sQI")  # a digest of what was asked, and the answer's length and checksum
_current: ContextVar[Journal | None] = ContextVar("journal", default=None)


def _digest(asked: Sequence[Any]) -> bytes:
    parts = (p.encode() if isinstance(p, str) else np.asarray(p).tobytes() for p in asked)
    return hashlib.blake2b(b"|".join(parts), digest_size=16).digest()


def _entry(digest: bytes, arrays: Sequence[Any]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, *arrays)
    return _HEAD.pack(digest, buffer.tell(), zlib.crc32(buffer.getvalue())) + buffer.getvalue()


def _arrays(entry: bytes) -> list[np.ndarray]:
    return list(np.load(io.BytesIO(entry[_HEAD.size :]), allow_pickle=False).values())


def _read(path: Path) -> list[bytes]:
    """The entries that are whole. A kill may have cut the last one short."""
    content, at, entries = path.read_bytes() if path.exists() else b"", len(_MAGIC), []
    if not _MAGIC.startswith(content[:at]):
        raise StorageError(f"{path} is not a checkpoint, and is left as it is. Name another file.")
    while at + _HEAD.size <= len(content):
        _, length, checksum = _HEAD.unpack_from(content, at)
        entry = content[at : at + _HEAD.size + length]
        if not length or zlib.crc32(entry[_HEAD.size :]) != checksum:
            break
        entries.append(entry)
        at += len(entry)
    return entries


class Journal:
    """`name` and `probe` identify the fit: a text, and numbers that depend on all of its data.

    Where several processes share the fit, the first one has the file.
    """

    def __init__(self, path: Path, name: str, probe: np.ndarray, together: bool) -> None:
        self._path, self._writes = path, not together or hosts.own() == 0

        def read() -> list[bytes]:
            return _read(path) if self._writes else []

        self._saved = deque(hosts.exchange(read)[0] if together else read())
        self._end, self._owner, self._pending = 0, None, b""
        first = _entry(_digest([name]), [probe])
        if not self._saved:
            self._write(_MAGIC + first)
            return
        saved = self._saved.popleft()
        noise = 1e-11 * np.abs(probe[np.isfinite(probe)]).max(initial=0)
        if saved[:16] != first[:16] or not np.allclose(_arrays(saved)[0], probe, 0, noise, True):
            raise StorageError(
                f"{path} is the checkpoint of a fit with other data, another model or other "
                "starting values. Delete it, or name another file."
            )
        self._end = len(_MAGIC) + len(saved)

    def _write(self, entries: bytes) -> None:
        if self._writes and entries:
            with self._path.open("ab") as file:
                file.truncate(self._end)
                self._end += file.write(entries)

    def answer(self, asked: Sequence[Any], compute: Callable[[], Any], owner: Any) -> Any:
        digest = _digest(asked)
        if self._saved and self._saved[0][:16] == digest:
            self._end += len(self._saved[0])
            return _arrays(self._saved.popleft())
        self._saved.clear()  # on other hardware rounding may differ, and the paths part here
        if owner is None or owner is not self._owner:
            self._write(self._pending)
            self._owner, self._pending = owner, b""
        arrays = compute()
        if owner is None:
            self._write(_entry(digest, arrays))
        else:
            self._pending += _entry(digest, arrays)
        return arrays


@contextlib.contextmanager
def keeping(journal: Journal) -> Iterator[None]:
    token = _current.set(journal)
    try:
        yield
    finally:
        _current.reset(token)


def recalled(asked: Sequence[Any], compute: Callable[[], Any], owner: Any = None) -> Any:
    """The arrays that `compute()` gives, from the journal if it has them.

    Those of an `owner`, whose state they change, are written only once it is done with.
    """
    journal = _current.get()
    return compute() if journal is None else journal.answer(asked, compute, owner)
