"""Models by name. Packages add theirs through the `dcjax.models` entry point."""

from __future__ import annotations

import copy
import inspect
import threading
import warnings
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any

import numpy as np

from dcjax.definition.likelihood import Likelihood
from dcjax.definition.snapshot import snapshot
from dcjax.errors import DcjaxWarning, DefinitionError, SpecificationError, quoted, suggestion

_models: dict[str, Callable[..., Any]] = {}
_loading = threading.RLock()
_loaded = threading.Event()


def _installed() -> dict[str, Callable[..., Any]]:
    with _loading:
        if not _loaded.is_set():
            _loaded.set()  # first, because each package calls `register` while it loads
            for entry in entry_points(group="dcjax.models"):
                try:
                    entry.load()
                except Exception as error:  # one broken package must not take the others along
                    message = f"The models in `{entry.value}` could not be loaded: {error!r}"
                    warnings.warn(message, DcjaxWarning, stacklevel=3)
    return _models


def register[Entry: Callable[..., Any]](entry: Entry, name: str | None = None) -> Entry:
    """Make a model available under `name`, by default its function's.

    `entry` is a model, or a function that takes settings and returns one.
    """
    name = name or entry.__name__
    existing = _installed().get(name)
    # Running a notebook cell again may replace a model; another module may not.
    if existing is not None and existing.__module__ != entry.__module__:
        raise DefinitionError(
            f"`{existing.__module__}` has already registered a model called `{name}`. "
            "Give yours another name, or pass it to dc.fit without registering it."
        )
    _models[name] = entry
    if isinstance(entry, Likelihood):
        entry.name, entry.origin = name, (name, {})
    return entry


def model(name: str, /, **settings: Any) -> Likelihood:
    """The registered model of this name, with the given settings."""
    entry = _installed().get(name)
    if entry is None:
        raise SpecificationError(f"There is no model `{name}`. {suggestion(name, list_models())}")
    signature = _signature(entry)
    try:
        signature.bind(**settings)
    except TypeError as error:
        valid = f"the settings {quoted(signature.parameters)}" if signature.parameters else "none"
        raise SpecificationError(
            f'dc.model("{name}", ...) has the wrong settings: {error}. It takes {valid}.'
        ) from None
    if isinstance(entry, Likelihood):
        return entry
    made = copy.copy(entry(**settings))
    made.name, made.origin = name, (name, snapshot(settings))
    return made


def _signature(entry: Callable[..., Any]) -> inspect.Signature:
    return inspect.Signature() if isinstance(entry, Likelihood) else inspect.signature(entry)


def is_made_by(made: Likelihood, name: str, settings: dict[str, Any]) -> bool:
    """Whether a model is the registered one of this name, with these settings."""
    if made.origin is None or made.origin[0] != name:
        return False
    usual = {key: each.default for key, each in _signature(_installed()[name]).parameters.items()}
    ours, theirs = usual | made.origin[1], usual | settings
    return ours.keys() == theirs.keys() and all(
        np.array_equal(ours[key], theirs[key]) for key in ours
    )


def list_models() -> list[str]:
    """The names of all registered models."""
    return sorted(_installed())
