"""Exceptions, warnings, and the phrases their messages share."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple


class DcjaxError(Exception):
    """Base of every exception that dcjax raises."""


class DataError(DcjaxError, ValueError):
    """The data cannot be used as they stand."""


class SpecificationError(DcjaxError, ValueError):
    """A formula or an option asks for something that does not exist or is not valid."""


class DefinitionError(DcjaxError, ValueError):
    """A likelihood or prediction function is written in a way that cannot work."""


class LimitError(DcjaxError):
    """The job is past a stated limit of size."""


class StorageError(DcjaxError, ValueError):
    """A fit cannot be saved, or a file cannot be loaded as it stands."""


class ConvergenceError(DcjaxError):
    """No maximum was reached. `params` holds the last iterate, which `start=` accepts."""

    def __init__(self, message: str, params: Any = None, loglik: float = float("nan")) -> None:
        super().__init__(message)
        self.params = params
        self.loglik = loglik


class NotFiniteError(ConvergenceError):
    """The log-likelihood or one of its derivatives is NaN or infinite."""


class SeparationError(ConvergenceError):
    """The outcome is predicted perfectly, so no finite estimate exists."""


class BoundaryError(ConvergenceError):
    """The likelihood keeps rising towards the edge of a parameter's range."""


class DcjaxWarning(UserWarning):
    """Base of every warning that dcjax gives."""


class DataWarning(DcjaxWarning):
    """The data were used, but look as if they may not mean what they say."""


class SeparationWarning(DcjaxWarning):
    """Some rows are predicted perfectly, so some coefficients are infinite."""


class IdentificationWarning(DcjaxWarning):
    """The data cannot tell some parameters apart."""


class BoundaryWarning(DcjaxWarning):
    """An estimate lies at the edge of its range."""


class Note(NamedTuple):
    """A remark for the summary. One with a category is also given as a warning."""

    text: str
    category: type[DcjaxWarning] | None = None


def listing(items: Any, most: int = 8) -> str:
    """'a, b and c', or the first few of a sequence and a count of the rest."""
    words = [str(item) for item in items[:most]]
    if len(items) > most:
        words.append(f"{len(items) - most:,} more")
    return " and ".join([", ".join(words[:-1]), words[-1]]) if len(words) > 1 else "".join(words)


def quoted(names: Iterable[Any], most: int = 12) -> str:
    return listing([f"`{name}`" for name in names], most)


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def suggestion(name: Any, choices: Iterable[Any]) -> str:
    """A sentence pointing to the nearest valid name, or listing them."""
    by_folded = {str(choice).casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(name).casefold(), by_folded, n=1)
    if nearest:
        return f"Did you mean `{by_folded[nearest[0]]}`?"
    return f"Choose from {quoted(by_folded.values(), 20)}." if by_folded else "There are none."


def require_choice(argument: str, value: Any, choices: Sequence[Any]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        valid = listing([repr(choice) for choice in choices], len(choices))
        raise SpecificationError(f"`{argument}` cannot be {value!r}. The choices are {valid}.")


def whole_number(argument: str, value: Any, least: int = 1, most: int | None = None) -> int:
    whole = hasattr(value, "__index__") and not isinstance(value, bool)
    if not whole or value < least or (most is not None and value > most):
        span = f"from {least}" + ("" if most is None else f" to {most:,}")
        raise SpecificationError(f"`{argument}` must be a whole number {span}, not {value!r}.")
    return int(value)
