"""A table of estimates with facts above it and notes below, as text or HTML."""

from __future__ import annotations

import html
import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

_MOST_ROWS = 300
_STATISTICS = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]


def number(value: float) -> str:
    """Seven significant digits at most, in nine characters and a sign."""
    if math.isnan(value):
        return "."
    if value == 0:
        return "0"
    if not 1e-4 <= abs(value) < 1e7:
        return f"{value:.3e}"
    whole_digits = max(math.floor(math.log10(abs(value))) + 1, 0)
    return f"{value:.{7 - whole_digits}f}"


@dataclass(frozen=True)
class Summary:
    """Printing it gives text, and a notebook shows it as HTML."""

    title: str
    facts: Sequence[tuple[str, str]]
    table: pd.DataFrame  # as `tidy()` gives it
    level: float
    notes: Sequence[str] = ()
    remarks: Mapping[str, str] = field(default_factory=dict)  # by term, in place of its errors
    student: bool = False

    def _cells(self) -> tuple[list[str], list[list[str]], int]:
        """The header, the rows, and how many leading columns are labels."""
        labels = list(self.table.columns[: -len(_STATISTICS)])
        header = ["", *map(str, labels[1:]), "Estimate", "Std. err."]
        header += ["t", "P>|t|"] if self.student else ["z", "P>|z|"]
        header += [f"[{100 * self.level:g}% conf.", "interval]"]
        rows = []
        for row in self.table.head(_MOST_ROWS).itertuples(index=False):
            names = [f"{v:g}" if isinstance(v, float) else str(v) for v in row[: len(labels)]]
            estimate, error, z, p, low, high = row[len(labels) :]
            if row[0] in self.remarks:
                rows.append([*names, number(estimate), f"({self.remarks[row[0]]})", "", "", "", ""])
                continue
            tests = ["." if math.isnan(z) else f"{z:.2f}", "." if math.isnan(p) else f"{p:.3f}"]
            rows.append(
                [*names, number(estimate), number(error), *tests, number(low), number(high)]
            )
        return header, rows, len(labels)

    def _notes(self) -> list[str]:
        hidden = len(self.table) - _MOST_ROWS
        return [*([f"{hidden:,} more rows are in tidy()."] if hidden > 0 else []), *self.notes]

    def __str__(self) -> str:
        header, rows, labels = self._cells()
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]

        def line(cells: list[str]) -> str:
            padded = [
                c.ljust(w) if at < labels else c.rjust(w)
                for at, (c, w) in enumerate(zip(cells, widths, strict=True))
            ]
            return f"{'  '.join(padded[:labels])} | {'  '.join(padded[labels:])}".rstrip()

        rule = "-" * len(line(header))
        margin = max((len(name) for name, _ in self.facts), default=0) + 1
        facts = [f"{name + ':':<{margin}} {value}" for name, value in self.facts]
        notes = [
            textwrap.fill(f"Note: {n}", max(len(rule), 78), subsequent_indent="      ")
            for n in self._notes()
        ]
        return "\n".join(
            [self.title, *facts, rule, line(header), rule, *map(line, rows), rule, *notes]
        )

    __repr__ = __str__

    def _repr_html_(self) -> str:
        header, rows, labels = self._cells()

        def line(cells: Sequence[str], tag: str, left: int) -> str:
            sides = ["left" if at < left else "right" for at in range(len(cells))]
            inner = [
                f'<{tag} style="text-align:{side}">{html.escape(c)}</{tag}>'
                for c, side in zip(cells, sides, strict=True)
            ]
            return f"<tr>{''.join(inner)}</tr>"

        facts = "".join(line(fact, "td", 2) for fact in self.facts)
        body = "".join(line(row, "td", labels) for row in rows)
        notes = "".join(f"<p>Note: {html.escape(note)}</p>" for note in self._notes())
        # The classes stop notebooks from reading $...$ in a name as mathematics.
        return (
            f'<div class="dcjax tex2jax_ignore mathjax_ignore"><p><strong>{html.escape(self.title)}'
            f"</strong></p><table>{facts}</table><table><thead>{line(header, 'th', labels)}"
            f"</thead><tbody>{body}</tbody></table>{notes}</div>"
        )
