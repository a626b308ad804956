"""Choice data from wide form, with a row for each choice, to long form."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dcjax.data.choices import labels_of
from dcjax.data.table import Table
from dcjax.errors import DataError, SpecificationError, listing, quoted

Attributes = Mapping[str, str | Mapping[Hashable, Any]]


def to_long(
    data: Any,
    choice: str | None,
    attributes: Attributes,
    *,
    alternatives: Sequence[Hashable] | Mapping[Hashable, Hashable] | None = None,
    situation: str = "situation",
    alternative: str = "alternative",
) -> pd.DataFrame:
    """A pandas frame with a row for each alternative of each choice. Other columns are repeated.

    Args:
        choice: The column that names the chosen alternative. It becomes 1 or 0 on each row.
        attributes: For each new column, a pattern such as "price_{}", or a dict that gives each
            alternative a column or a number. Every alternative needs one.
        alternatives: Their names, or a dict from the codes in `choice` to names. By default they
            are those that the attributes name.
        situation: The name for the column that numbers the choices, unless the data have it.
        alternative: The name for the column of alternatives.
    """
    table = Table(data)
    codes = dict(alternatives) if isinstance(alternatives, Mapping) else {}
    names = (
        _found(table, choice, attributes)
        if alternatives is None
        else list(codes.values() or alternatives)
    )
    sources = {new: _sources(table, new, given, names) for new, given in attributes.items()}
    used = {each for columns in sources.values() for each in columns if isinstance(each, str)}
    kept = [name for name in table.names if name not in used]
    if clash := [name for name in (alternative, *attributes) if name in kept]:
        raise SpecificationError(f"The data already have {quoted(clash)}. Choose another name.")
    if situation in table and table.column(situation).duplicated().any():
        raise DataError(
            f"`{situation}` repeats, so it does not tell the choices apart. Give `situation` a "
            "name that the data do not have, and the choices will be numbered."
        )
    rows, slots = np.divmod(np.arange(len(table) * len(names)), len(names))
    long = {situation: rows, alternative: pd.Index(names).take(slots)}
    long |= {name: table.column(name).array.take(rows) for name in kept}
    if choice is not None:
        long[choice] = _chosen(table, choice, list(codes) or names)[rows, slots]
    for new, columns in sources.items():
        parts = [
            table.column(c) if isinstance(c, str) else pd.Series([c] * len(table)) for c in columns
        ]
        if not all(map(pd.api.types.is_bool_dtype, parts)):  # or pandas would make objects of all
            parts = [part * 1 if pd.api.types.is_bool_dtype(part) else part for part in parts]
        long[new] = pd.concat(parts, ignore_index=True).array.take(slots * len(table) + rows)
    return pd.DataFrame(long)


def _found(table: Table, choice: str | None, attributes: Attributes) -> list[Hashable]:
    """The alternatives that the attributes name, as numbers if `choice` holds them so."""
    labels = [] if choice is None else labels_of(table.column(choice))
    as_chosen = {str(label): label for label in labels}
    numbered = any(isinstance(label, int) for label in labels)
    candidates = [name for name in table.names if name != choice and name not in attributes]
    found: list[Hashable] = []
    for given in attributes.values():
        if isinstance(given, Mapping):
            found += given
        else:
            pattern = re.compile(re.escape(given).replace(r"\{\}", "(.+)"))
            matches = (pattern.fullmatch(str(name)) for name in candidates)
            texts = [match[1] for match in matches if match and match.groups()]
            found += [as_chosen.get(t, int(t) if numbered and t.isdecimal() else t) for t in texts]
    if len(set(found)) < 2:
        raise SpecificationError(
            'The attributes name fewer than two alternatives. Write a pattern as in "price_{}", '
            "or list the `alternatives`."
        )
    return list(dict.fromkeys(found))


def _sources(table: Table, new: str, given: Any, names: Sequence[Hashable]) -> list[Any]:
    if isinstance(given, str):
        given = {n: column for n in names if (column := given.replace("{}", str(n))) in table}
    if absent := [name for name in names if name not in given]:
        raise SpecificationError(
            f"There is no column of `{new}` for {quoted(absent)}. Give `{new}` a dict with a "
            f"column or a number for each alternative, as in {{..., {absent[0]!r}: 0}}, or "
            "list the `alternatives`."
        )
    return [given[name] for name in names]


def _chosen(table: Table, choice: str, codes: Sequence[Hashable]) -> np.ndarray:
    column = table.column(choice)
    chosen = np.column_stack([column.isin([code]) for code in codes])
    blank = column.isna().to_numpy()
    if (unknown := ~chosen.any(axis=1) & ~blank).any():
        values = listing([repr(label) for label in labels_of(column[unknown])])
        raise DataError(
            f"`{choice}` is {values} on {table.describe(np.flatnonzero(unknown))}, but the "
            f"alternatives are {quoted(codes)}. Map codes to names with `alternatives=`, and "
            "replace codes for missing answers with NaN."
        )
    return np.where(blank[:, None], np.nan, chosen) if blank.any() else chosen.astype(int)
