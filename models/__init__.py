"""The built-in models. Importing a module registers its models, through dcjax's public API."""

from dcjax_models import binary, count, linear

__all__ = ["binary", "count", "linear"]
