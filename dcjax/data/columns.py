"""One column as people hold it, brought to numbers, categories or dates."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from dcjax.errors import DataError, listing

_NUMBER_TYPES = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}
# Numbers as spreadsheets show them: "1,5", "1 234.50", "$12", "(3.5)", "40 %", "1e-3".
_NUMBER_TEXT = re.compile(
    r"[(<>]?[-+\u2212]?[$\u20ac\u00a3\u00a5]?\s?[-\u2212]?[.,]?\d[\d.,'\s]*"
    r"([eE][-+]?\d+)?\s?[-%$\u20ac\u00a3]?\)?"
)
# One number and a unit, as in "72 kg". A handful of those may be labels: "1st", "2 rooms".
_NUMBER_WITH_UNIT = re.compile(r"[-+\u2212]?\d[\d.,\s]*\D{1,8}|[A-Z]{3} -?\d+[.,][\d.,]+")
_MOST_SUCH_LABELS = 20
_MISSING_TEXT = re.compile(r"\.[a-z]?|[-?\u2013\u2014]+|#.*|n\.?/?a\.?|nan|null|none|missing", re.I)
_TRUTH = {"true": True, "false": False}


def is_categorical(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iufb"


def is_single(column: pd.Series) -> bool:
    return column.dtype.kind == "f" and column.dtype.itemsize < 8


def is_truth_text(column: pd.Series) -> bool:
    """Whether this is a Boolean column that arrived as the words true and false."""
    text = column.attrs.get("text", False)
    return text and all(str(label).casefold() in _TRUTH for label in column.cat.categories)


def clean(column: pd.Series) -> pd.Series:
    """Text becomes categories, and numbers held as Python objects become numbers.

    Text is marked in `attrs`, to tell it from a column that the user declared categorical.
    """
    if is_numeric(column) or column.dtype.kind in "mM":
        return column
    if is_categorical(column):
        return _categories(column.cat.codes.to_numpy(), column.cat.categories, column.cat.ordered)
    held_as = pd.api.types.infer_dtype(column, skipna=True)
    if held_as == "boolean":
        return column.astype("boolean")
    if held_as in _NUMBER_TYPES:
        return pd.to_numeric(column.astype(object).where(column.notna(), np.nan))
    if held_as in ("date", "datetime"):
        return pd.to_datetime(column)
    codes, labels = pd.factorize(column)
    if held_as == "period":
        return _categories(codes, labels, ordered=True, sort=True)
    return from_text(codes, labels)


def from_text(codes: np.ndarray, labels: Any) -> pd.Series:
    column = _categories(codes, labels, ordered=False, sort=True)
    column.attrs["text"] = True
    return column


def _categories(codes: np.ndarray, labels: Any, ordered: bool, sort: bool = False) -> pd.Series:
    # Spaces around a label mean nothing, and a blank is how Stata stores missing text.
    labels = [label.strip() or None if isinstance(label, str) else label for label in labels]
    merged, levels = pd.factorize(pd.Series(labels, dtype=object), sort=sort)
    codes = np.append(merged, -1)[codes]
    return pd.Series(pd.Categorical.from_codes(codes, levels.infer_objects(), ordered=ordered))


def missing(column: pd.Series) -> np.ndarray:
    # Nullable floats can hold NaN as well as NA.
    return np.isnan(numbers(column)) if column.dtype.kind == "f" else column.isna().to_numpy()


def all_finite(values: np.ndarray) -> bool:
    # A sum finds any NaN or infinity without allocating a mask.
    with np.errstate(all="ignore"):
        return values.dtype.kind in "iub" or bool(
            np.isfinite(values.sum()) or np.isfinite(values).all()
        )


def numbers(column: pd.Series) -> np.ndarray:
    """The column in float64, with NaN for missing. It may be a view, so never write to it."""
    if isinstance(column.dtype, np.dtype):
        return np.asarray(column.to_numpy(), dtype=float)
    return column.to_numpy(dtype=float, na_value=np.nan)


def as_numeric(column: pd.Series, name: str, where: Callable[[np.ndarray], str]) -> pd.Series:
    """The column as numbers, or an error that says why it is not."""
    if is_numeric(column):
        return column
    if column.dtype.kind in "mM":
        raise DataError(
            f"`{name}` holds dates or durations. Turn it into a number in the unit you mean, "
            f"such as `{name}.dt.year` or days since a start."
        )
    labels = list(column.cat.categories)
    if not any(isinstance(label, str) for label in labels):
        return column.astype(float)
    if is_truth_text(column):
        values = np.array([*(_TRUTH[str(label).casefold()] for label in labels), np.nan])
        return pd.Series(values[column.cat.codes.to_numpy()])
    reject_numbers_as_text(column, name, where)
    raise DataError(
        f"`{name}` must be numeric here, but it holds text: "
        f"{listing([repr(label) for label in labels], 4)}. Recode it as numbers."
    )


def reject_numbers_as_text(
    column: pd.Series, name: str, where: Callable[[np.ndarray], str]
) -> None:
    """Stop a column of numbers with a few stray entries from becoming a dummy for each value."""
    labels = list(column.cat.categories)
    written = np.array([isinstance(label, str) for label in labels])
    if not written.any():
        return
    numeric = np.array([bool(_NUMBER_TEXT.fullmatch(str(label))) for label in labels])
    if len(labels) > _MOST_SUCH_LABELS:
        numeric |= [bool(_NUMBER_WITH_UNIT.fullmatch(str(label))) for label in labels]
    stray = ~numeric & ~np.array([bool(_MISSING_TEXT.fullmatch(str(label))) for label in labels])
    # Declared categories are taken at their word, unless only some numbers were given labels.
    declared = not column.attrs.get("text") and written.all()
    if declared or numeric.sum() <= 2 * stray.sum():
        return
    unreadable = np.isnan(
        pd.to_numeric(pd.Series(labels, dtype=object), errors="coerce").to_numpy()
    )
    if unreadable.any():
        examples = listing([repr(labels[at]) for at in np.flatnonzero(unreadable)], 4)
        rows = where(np.append(unreadable, False)[column.cat.codes.to_numpy()])
        cause = f"because of entries such as {examples}, on {rows}"
        remedy = "Read it again with the right `na_values=`, `decimal=` or `thousands=`"
    else:
        cause = f"such as {listing([repr(label) for label in labels], 3)}"
        remedy = "Convert it with pd.to_numeric"
    raise DataError(
        f"`{name}` looks numeric but is held as text, {cause}. {remedy}, or write C({name}) if "
        "its values really are categories."
    )


def taking(column: pd.Series, rows: np.ndarray | slice) -> pd.Series:
    """Some rows of a cleaned column. Text keeps only the labels that they have."""
    taken = pd.Series(column.array[rows], copy=False)
    if column.attrs.get("text") and len(taken) < len(column):
        taken = taken.cat.remove_unused_categories()
    taken.attrs = column.attrs
    return taken


def numbered(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Each row's position among the sorted distinct values, or -1 if missing, and those values."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == "i" and len(column):
        values = column.to_numpy()
        least, most = int(values.min()), int(values.max())
        if most - least < 4 * len(values):  # as ids usually are, and then they need no hashing
            shifted = values.astype(np.intp) - least
            seen = np.zeros(most - least + 1, dtype=bool)
            seen[shifted] = True
            labels = pd.Index((np.flatnonzero(seen) + least).astype(values.dtype))
            return shifted if seen.all() else (np.cumsum(seen) - 1)[shifted], labels
    return pd.factorize(column, sort=True)
