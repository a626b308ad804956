"""A model's formulas and columns, read on a sample."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dcjax.data import columns
from dcjax.data.design import Design
from dcjax.data.factors import Factor
from dcjax.data.formula import ParsedFormula, parse_formula
from dcjax.data.sample import Sample
from dcjax.data.table import Table
from dcjax.definition.arguments import Column
from dcjax.definition.likelihood import Likelihood
from dcjax.definition.outcomes import Encoded
from dcjax.errors import (
    DataError,
    LimitError,
    Note,
    SpecificationError,
    counted,
    quoted,
    suggestion,
)
from dcjax.estimation.signature import OUTCOME, offset_of
from dcjax.limits import MOST_PARAMETERS

ByIndex = Hashable | Mapping[str, Hashable] | None


@dataclass(frozen=True)
class Formulas:
    """What the user wrote. `context` holds the names that expressions may use besides columns."""

    formula: str | Mapping[str, str]
    offset: ByIndex
    exposure: ByIndex
    context: Mapping[str, Any]


class Equations:
    """The factors behind every input of a model. `learn` then fixes their levels and state."""

    def __init__(self, model: Likelihood, written: Formulas, table: Table) -> None:
        self.model = model
        self.formulas = _formulas(model, written.formula, table)
        self.factors: dict[str, Factor] = {}

        def factor(
            text: Any, is_code: bool, context: Mapping[str, Any] = written.context
        ) -> Factor:
            if text not in self.factors:
                self.factors[text] = Factor.parse(text, is_code, table, context)
            return self.factors[text]

        for formula in self.formulas.values():
            for text, is_code in formula.factors:
                factor(text, is_code)
        self.plain: dict[str, list[Factor]] = {}
        for name, kind in model.kinds.items():
            if isinstance(kind, Column):
                self.plain[name] = [factor(kind.name or name, False)]
        for index, column in self._by_index(written.offset, table).items():
            self.plain.setdefault(offset_of(index), []).append(factor(column, False))
        for index, column in self._by_index(written.exposure, table).items():
            logarithm = factor(f"log(`{column}`)", True, {})
            self.plain.setdefault(offset_of(index), []).append(logarithm)
        left = [outcome for formula in self.formulas.values() for outcome in formula.outcomes]
        if len(model.outcomes) == 1:
            left = list(dict.fromkeys(left))
        if len(left) != len(model.outcomes):
            raise SpecificationError(
                f"`{model.name}` takes {counted(len(model.outcomes), 'outcome')}, to the left of "
                f"`~`, but the formulas have {quoted(text for text, _ in left) or 'none'}."
            )
        self.outcomes = [Factor.parse(*outcome, table, written.context) for outcome in left]

    def _by_index(self, given: ByIndex, table: Table) -> Mapping[str, Hashable]:
        if given is None:
            return {}
        by_index = given if isinstance(given, Mapping) else {next(iter(self.formulas), ""): given}
        for index, column in by_index.items():
            table.require(column)
            _require_index(self.model, index)
        return by_index

    @property
    def required(self) -> list[str]:
        needed = [
            y
            for y, kind in zip(self.outcomes, self.model.outcomes, strict=True)
            if not kind.optional
        ]
        return [name for factor in (*needed, *self.factors.values()) for name in factor.required]

    @property
    def variables(self) -> list[str]:
        return [name for f in (*self.outcomes, *self.factors.values()) for name in f.variables]

    @property
    def context(self) -> dict[str, Any]:
        """The names that the formulas use besides columns."""
        expressions = [f.expression for f in (*self.outcomes, *self.factors.values())]
        return {
            k: v for expression in expressions if expression for k, v in expression.names.items()
        }

    @property
    def notes(self) -> list[Note]:
        return [note for factor in self.factors.values() for note in factor.notes]

    def encode_outcomes(self, sample: Sample) -> tuple[Encoded, ...]:
        encoded = []
        for kind, factor in zip(self.model.outcomes, self.outcomes, strict=True):
            series = factor.series(sample, complete=not kind.optional)
            if kind.numeric or series.dtype.kind in "mM":
                series = columns.as_numeric(series, factor.name, sample.where)
            encoded.append(kind.encode(series, factor.name, sample.where))
        return tuple(encoded)

    def check_requirements(self, sample: Sample, y: Any) -> None:
        for function, remedy in self.model.requirements:
            wanted = list(inspect.signature(function).parameters)[1:]
            given = {name: sample.numbers(self.plain[name][0].name) for name in wanted}
            invalid = ~np.broadcast_to(function(y, **given), sample.size)
            if invalid.any():
                names = [
                    factor.name for factor in (*self.outcomes, *(self.plain[n][0] for n in wanted))
                ]
                raise DataError(
                    f"`{self.model.name}` cannot use {quoted(names)} on {sample.where(invalid)}. "
                    + remedy
                )

    def learn(self, sample: Sample) -> dict[str, np.ndarray]:
        """Fix the levels and state of every factor, and give its values."""
        for factor in (factor for factors in self.plain.values() for factor in factors):
            for name in factor.variables:
                sample.numbers(name)
        return {name: factor.learn(sample) for name, factor in self.factors.items()}

    def designs(self, rows: float) -> dict[str, Design]:
        """The design of each input. That of the outcome is for predictions that depend on it."""
        designs = {
            name: Design.from_formula(formula, self.factors, self.model.indices[name].intercept)
            for name, formula in self.formulas.items()
        }
        for design in designs.values():
            _require_manageable(design, rows)
        for name, factors in self.plain.items():
            designs[name] = Design.from_factors(factors, () if name in self.model.kinds else None)
        return {**designs, OUTCOME: Design.from_factors(self.outcomes)}


def _require_index(model: Likelihood, name: str) -> None:
    if name not in model.indices:
        raise SpecificationError(
            f"`{model.name}` has no index `{name}`. {suggestion(name, model.indices)}"
        )


def _formulas(model: Likelihood, given: Any, table: Table) -> dict[str, ParsedFormula]:
    if not model.indices:
        raise SpecificationError(f"`{model.name}` has no index for a formula. Use dc.mle.")
    texts = dict(given) if isinstance(given, Mapping) else {next(iter(model.indices)): given}
    for name in texts:
        _require_index(model, name)
    for name, index in model.indices.items():
        if name not in texts and not index.intercept:
            example = ", ".join(f'"{each}": "{texts.get(each, "~ ...")}"' for each in model.indices)
            raise SpecificationError(f"`{model.name}` needs a formula for `{name}`: {{{example}}}.")
    return {name: parse_formula(texts.get(name, "~ 1"), table.names) for name in model.indices}


def _require_manageable(design: Design, rows: float) -> None:
    """Stop an identifier that is used as a factor before its dummies are built."""
    if design.width <= MOST_PARAMETERS and (design.width <= 200 or design.width < rows):
        return
    widest = max(design.products, key=lambda product: product.width)
    term = ":".join(factor.name for factor, _ in widest.factors)
    raise LimitError(
        f"The formula makes {design.width:,} columns from {rows:,} rows, {widest.width:,} of them "
        f"for `{term}`. The limit is {MOST_PARAMETERS:,}, and fewer than the rows. If that is an "
        "identifier, leave it out and cluster on it. If it is a number, convert it with "
        "pd.to_numeric. Otherwise merge its levels."
    )
