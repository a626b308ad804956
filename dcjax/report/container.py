"""The file behind `save` and `load`: gzipped JSON, with tags for the types that JSON lacks."""

from __future__ import annotations

import base64
import datetime
import gzip
import json
import os
import uuid
import zlib
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from dcjax.errors import StorageError
from dcjax.report.upgrades import upgraded

FORMAT, VERSION = "dcjax fit", 2
_MOST_BYTES = 2**31
_DTYPES = {"f": "<f8", "i": "<i8", "u": "<u8", "b": "|b1"}


def encode(value: Any) -> Any:
    """Raises TypeError for anything that is not plain data."""
    if isinstance(value, np.generic) and value.dtype.kind != "M":
        value = value.item()
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if np.isfinite(value) else {"float": repr(value)}
        case list():
            return [encode(element) for element in value]
        case tuple():
            return {"tuple": encode(list(value))}
        case set() | frozenset():
            return {"set": encode(sorted(value, key=repr))}
        case range():
            return {"range": [value.start, value.stop, value.step]}
        case dict():
            return {"dict": [[encode(key), encode(each)] for key, each in value.items()]}
        case np.ndarray() if value.dtype.kind in _DTYPES:
            data = value.astype(_DTYPES[value.dtype.kind]).tobytes()
            return {"array": [value.dtype.kind, value.shape, base64.b64encode(data).decode()]}
        case pd.Series():
            return {"series": encode([value.tolist(), value.index.tolist()])}
        case pd.Interval():
            return {"interval": encode([value.left, value.right, value.closed])}
        case pd.Period():
            return {"period": [value.ordinal, value.freqstr]}
        case datetime.datetime(tzinfo=ZoneInfo(key=zone)):
            return {"time": value.isoformat(), "zone": zone}
        case datetime.timedelta():
            return {"duration": pd.Timedelta(value).isoformat()}
        case datetime.date() | np.datetime64():
            return {"time": pd.Timestamp(value).isoformat()}
    raise TypeError(type(value).__name__)


def decode(value: Any) -> Any:
    match value:
        case list():
            return [decode(element) for element in value]
        case {"float": text}:
            return float(text)
        case {"tuple": elements}:
            return tuple(decode(elements))
        case {"set": elements}:
            return set(decode(elements))
        case {"range": limits}:
            return range(*limits)
        case {"dict": pairs}:
            return dict(decode(pairs))
        case {"array": [kind, shape, data]}:
            return np.frombuffer(base64.b64decode(data), _DTYPES[kind]).reshape(shape).copy()
        case {"series": parts}:
            return pd.Series(*decode(parts)[:2])
        case {"interval": parts}:
            return pd.Interval(*decode(parts))
        case {"period": [ordinal, frequency]}:
            return pd.Period(ordinal=ordinal, freq=frequency)
        case {"duration": text}:
            return pd.Timedelta(text)
        case {"time": text, "zone": zone}:
            return pd.Timestamp(text).tz_convert(zone)
        case {"time": text}:
            return pd.Timestamp(text)
        case dict():
            raise ValueError(f"unknown tag {list(value)}")
    return value


def write(path: str | os.PathLike, content: dict[str, Any]) -> None:
    """Whole or not at all: a file that is already there survives any failure."""
    try:
        document = {"format": FORMAT, "version": VERSION, "content": encode(content)}
    except TypeError as error:
        raise StorageError(
            f"The fit cannot be saved: a name, level or setting in it is of type {error}. Use "
            "numbers or text."
        ) from None
    target = Path(path).resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            file.write(gzip.compress(json.dumps(document).encode(), 6, mtime=0))
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def damaged(path: str | os.PathLike) -> StorageError:
    return StorageError(f"{os.fspath(path)} is damaged, or was not written by `fit.save`.")


def read(path: str | os.PathLike) -> dict[str, Any]:
    try:
        with gzip.open(path) as file:
            document = json.loads(file.read(_MOST_BYTES))
        if document["format"] != FORMAT:
            raise damaged(path)
        if document["version"] <= VERSION:
            return upgraded(decode(document["content"]), document["version"])
    except (
        gzip.BadGzipFile,
        zlib.error,
        EOFError,
        ValueError,
        LookupError,
        TypeError,
        RecursionError,
    ):
        raise damaged(path) from None
    raise StorageError(
        f"{os.fspath(path)} has format version {document['version']}, from a newer dcjax. This "
        f"one reads up to version {VERSION}, so upgrade it."
    )
