"""Kinds of outcome. Each checks a column and encodes it as numbers."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dcjax.errors import DataError, LimitError, Note, listing

# Says which rows a mask selects, in the user's own labels.
Where = Callable[[np.ndarray], str]

MOST_LEVELS = 500
_ANSWERS = {"no": 0, "yes": 1, "false": 0, "true": 1, "n": 0, "y": 1, "0": 0, "1": 1}


@dataclass(frozen=True)
class Encoded:
    """An outcome as the likelihood sees it. With `levels`, values are positions in that list."""

    name: str
    values: np.ndarray
    levels: tuple[Hashable, ...] | None = None
    pseudo: bool = False
    notes: tuple[Note, ...] = ()


class Outcome:
    """Base of the outcome kinds. `encode` gets a column with no missing or infinite value."""

    name = "outcome"
    numeric = True  # text is an error
    optional = False  # a missing or infinite value means something, and is kept
    integer = False  # the likelihood gets an integer, fit for indexing

    def encode(self, column: pd.Series, name: str, where: Where) -> Encoded:
        return Encoded(name, column.to_numpy(dtype=float))

    def __repr__(self) -> str:
        return f"dc.{self.name}"

    def __reduce__(self) -> Any:
        # Kinds are compared by identity, so a copied or pickled model must keep the same ones.
        return self.name if globals().get(self.name) is self else super().__reduce__()


class Continuous(Outcome):
    name = "continuous"

    def encode(self, column: pd.Series, name: str, where: Where) -> Encoded:
        encoded = super().encode(column, name, where)
        if encoded.values.min() == encoded.values.max():
            raise _constant(name, f"{encoded.values[0]:g}")
        return encoded


class Count(Outcome):
    name = "count"

    def encode(self, column: pd.Series, name: str, where: Where) -> Encoded:
        values = column.to_numpy(dtype=float)
        if values.min() < 0:
            raise DataError(
                f"The count `{name}` is negative on {where(values < 0)}. If such values are "
                "codes for missing answers, replace them with NaN."
            )
        if values.max() == 0:
            raise _constant(name, 0)
        if column.dtype.kind in "iub" or np.array_equal(values, np.rint(values)):
            return Encoded(name, values)
        note = Note(f"`{name}` is not a whole number on every row, so this is a pseudo-likelihood.")
        return Encoded(name, values, pseudo=True, notes=(note,))


class Fraction(Continuous):
    name = "fraction"

    def encode(self, column: pd.Series, name: str, where: Where) -> Encoded:
        values = super().encode(column, name, where).values
        if (outside := (values < 0) | (values > 1)).any():
            raise DataError(
                f"The fraction `{name}` lies outside 0 to 1 on {where(outside)}. If it is a "
                "percentage, divide it by 100."
            )
        return Encoded(name, values, pseudo=True)


class Limit(Outcome):
    """One end of an interval that holds the outcome. Where it is missing, that end is open."""

    optional = True

    def __init__(self, name: str, open_end: float) -> None:
        self.name, self.open_end = name, open_end

    def encode(self, column: pd.Series, name: str, where: Where) -> Encoded:
        values = column.to_numpy(dtype=float, na_value=np.nan)
        return Encoded(name, np.where(np.isnan(values), self.open_end, values))


class Binary(Outcome):
    name = "binary"
    numeric = False

    def encode(self, column: pd.Series, name: str, where: Where) -> Encoded:
        encoded = self.read(column, name, where)
        if encoded.values.min() == encoded.values.max():
            raise _constant(name, column.iloc[0])
        return encoded

    def read(self, column: pd.Series, name: str, where: Where) -> Encoded:
        """As 0 and 1, even if only one of them occurs."""
        if isinstance(column.dtype, pd.CategoricalDtype) and len(column):
            return self._from_labels(column, name, where)
        return Encoded(name, self._from_numbers(column, name, where), (0, 1))

    def _from_numbers(self, column: pd.Series, name: str, where: Where) -> np.ndarray:
        values = column.to_numpy(dtype=float)
        other = (values != 0) & (values != 1)
        if not other.any():
            return values
        found = np.unique(values)
        coded = listing([f"{value:g}" for value in found])
        event = f"== {found[-1]:g}" if len(found) <= 2 else "> 0"
        raise DataError(
            f"The binary outcome `{name}` must be 0 or 1, but it is coded {coded}; see "
            f"{where(other)}. Say which is the event, as in `I({name} {event}) ~ ...`, and "
            "replace any codes for missing answers with NaN."
        )

    def _from_labels(self, column: pd.Series, name: str, where: Where) -> Encoded:
        labels, codes = list(column.cat.categories), column.cat.codes.to_numpy()
        if not any(isinstance(label, str) for label in labels):
            return Encoded(name, self._from_numbers(column.astype(float), name, where), (0, 1))
        answers = np.array([_ANSWERS.get(str(label).casefold(), -1) for label in labels], float)
        if answers.min() >= 0:
            return Encoded(name, answers[codes], (0, 1))
        if len(labels) == 1:
            raise _constant(name, labels[0])
        if len(labels) == 2 and column.cat.ordered and answers.max() < 0:
            note = Note(f"The event is `{name}` = {labels[1]!r}, the later of its ordered levels.")
            return Encoded(name, codes.astype(float), tuple(labels), notes=(note,))
        event = labels[int(answers.argmax())] if answers.max() == 1 else labels[-1]
        raise DataError(
            f"The binary outcome `{name}` holds {listing([repr(label) for label in labels])}, "
            f"and it is not clear what counts as 1; see {where(answers[codes] < 0)}. Say so, as "
            f"in `I({name} == {event!r}) ~ ...`, and replace any missing answers with NaN."
        )


class Chosen(Binary):
    """1 on the chosen row of a choice set, and 0 on the others."""

    name = "chosen"


class Rank(Outcome):
    """Each alternative's place in a ranking. The lowest is the best, and a blank is unranked."""

    name = "rank"
    optional = True

    def encode(self, column: pd.Series, name: str, where: Where) -> Encoded:
        values = column.to_numpy(dtype=float, na_value=np.nan)
        return Encoded(name, np.where(np.isnan(values), np.inf, values))


class Categorical(Outcome):
    name = "categorical"
    numeric = False
    integer = True

    def encode(self, column: pd.Series, name: str, where: Where) -> Encoded:
        codes, levels = pd.factorize(column, sort=True)
        if len(levels) == 1:
            raise _constant(name, levels[0])
        if len(levels) > MOST_LEVELS:
            raise LimitError(
                f"The outcome `{name}` takes {len(levels):,} values, and the limit is "
                f"{MOST_LEVELS}. Group them, or use a model for a continuous outcome."
            )
        whole = column.dtype.kind == "f" and all(level == int(level) for level in levels)
        labels = [int(level) for level in levels] if whole else levels.tolist()
        return Encoded(name, codes.astype(float), tuple(labels))


class Ordinal(Categorical):
    name = "ordinal"

    def encode(self, column: pd.Series, name: str, where: Where) -> Encoded:
        if isinstance(column.dtype, pd.CategoricalDtype) and not column.cat.ordered:
            labels = list(column.cat.categories)
            if any(isinstance(label, str) for label in labels):
                raise DataError(
                    f"The order of the labels in `{name}` ({listing(labels)}) is not known. "
                    f"Declare it, as in pd.Categorical(data[{name!r}], categories=[lowest, ..., "
                    "highest], ordered=True) or with a polars Enum, or code them as numbers."
                )
            column = column.astype(float)
        return super().encode(column, name, where)


def _constant(name: str, value: object) -> DataError:
    return DataError(
        f"The outcome `{name}` is {value} on every row used, so there is nothing to explain. "
        "Check how it was coded and which rows were selected."
    )


binary = Binary()
categorical = Categorical()
chosen = Chosen()
continuous = Continuous()
count = Count()
fraction = Fraction()
lower_limit = Limit("lower_limit", -np.inf)
ordinal = Ordinal()
rank = Rank()
upper_limit = Limit("upper_limit", np.inf)
