"""Copies of what the user passes, for what a model or a fit reads again later."""

from __future__ import annotations

from collections.abc import KeysView, Mapping, ValuesView
from typing import Any

import numpy as np
import pandas as pd


def snapshot(value: Any) -> Any:
    """Containers as they are now. People change one dict in a loop, and keep each of its fits."""
    if isinstance(value, Mapping):
        return {key: snapshot(each) for key, each in value.items()}
    if isinstance(value, KeysView | ValuesView | pd.Index):
        value = list(value)
    if type(value) in (list, tuple, set):
        return type(value)(map(snapshot, value))
    return value.copy() if isinstance(value, np.ndarray | pd.Series) else value


def snapshot_fields(instance: Any, *names: str) -> None:
    """For a frozen dataclass, as it is made."""
    for name in names:
        object.__setattr__(instance, name, snapshot(getattr(instance, name)))
