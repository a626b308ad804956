"""The built-in models. Importing a module registers its models, through dcjax's public API."""

from . import binary, count, linear

__all__ = ["binary", "count", "linear"]
