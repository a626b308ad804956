"""A model's formulas and columns, read on a sample."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dcjax.data import columns
from dcjax.data.choices import CODES, Alternatives, Codes
from dcjax.data.derived import Derived
from dcjax.data.design import Design, Product
from dcjax.data.factors import Constant, Factor
from dcjax.data.formula import ParsedFormula, parse_formula
from dcjax.data.sample import Sample
from dcjax.data.table import Table
from dcjax.data.units import Groups
from dcjax.definition.arguments import Alternative, Column, Given, Index, Instruments, Sized
from dcjax.definition.likelihood import Likelihood
from dcjax.definition.outcomes import Encoded
from dcjax.definition.snapshot import snapshot_fields
from dcjax.errors import (
    DataError,
    LimitError,
    Note,
    SpecificationError,
    counted,
    quoted,
)
from dcjax.estimation.group_means import GroupMeans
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

    def __post_init__(self) -> None:
        snapshot_fields(self, "formula", "offset", "exposure")

    @property
    def texts(self) -> list[str]:
        return list(self.formula.values()) if isinstance(self.formula, Mapping) else [self.formula]


class Equations:
    """The factors behind every input of a model. `learn` then fixes their levels and state."""

    def __init__(
        self, model: Likelihood, written: Formulas, table: Table, derived: Derived
    ) -> None:
        self.model, self.derived = model, derived
        self.formulas = _formulas(model, written.formula, table, derived)
        self.table = table = derived.extend(table)
        self.shared: frozenset[str] = frozenset()  # variables that describe the chooser
        self.factors: dict[str, Factor] = {}
        sets = model.sets
        if sets is not None and sets.alternative is not None:
            table.require(sets.alternative)
            self.factors[sets.alternative] = Alternatives(sets)
            if model.takes(Alternative) or model.takes(Sized):
                self.factors[CODES] = Codes(sets)
        self.filled: set[str] = set()  # factors that hold filler on some unselected rows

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
            elif isinstance(kind, Alternative):
                self.plain[name] = [self.factors[CODES]]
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
        self.means = (
            GroupMeans(model.wrapper.group) if model.wrapper and model.wrapper.mundlak else None
        )
        self.outcomes = [Factor.parse(*outcome, table, written.context) for outcome in left]
        # For each equation under selection, its outcome's position and that of the selector.
        owners = [name for name, formula in self.formulas.items() for _ in formula.outcomes]
        if not set(owners) >= {*model.selected, *model.selected.values()}:
            raise SpecificationError(
                f"`{model.name}` needs an outcome in each of {quoted(model.indices)}."
            )
        self.selected = {
            name: (owners.index(name), owners.index(by)) for name, by in model.selected.items()
        }
        for at, outcome in enumerate(self.outcomes if len(owners) > 1 else []):
            for name in owners[: at + 1]:
                if outcome.name in dict(self.formulas[name].factors):
                    raise SpecificationError(
                        f"The outcome `{outcome.name}` is a regressor in `{name}`, and such a "
                        "model is not coherent. It may be one only in a later equation."
                    )

    def _by_index(self, given: ByIndex, table: Table) -> Mapping[str, Hashable]:
        if given is None:
            return {}
        by_index = given if isinstance(given, Mapping) else {next(iter(self.formulas), ""): given}
        for index, column in by_index.items():
            table.require(column)
            self.model.index_named(index)
        return by_index

    def _factors_of(self, name: str) -> list[Factor]:
        return [self.factors[text] for text, _ in self.formulas[name].factors]

    @property
    def _everywhere(self) -> list[Factor]:
        """The factors that every row needs."""
        partial = {at for at, _ in self.selected.values()}
        kinds = enumerate(zip(self.outcomes, self.model.outcomes, strict=True))
        factors = [y for at, (y, kind) in kinds if not kind.optional and at not in partial]
        factors += [
            f for name in self.formulas if name not in self.selected for f in self._factors_of(name)
        ]
        return factors + [factor for plain in self.plain.values() for factor in plain]

    @property
    def required(self) -> list[str]:
        return [name for factor in self._everywhere for name in factor.required]

    def incomplete(self, sample: Sample) -> np.ndarray:
        """Rows that are selected into an equation, yet miss its outcome or a regressor."""
        gaps = np.zeros(sample.size, dtype=bool)
        for name, (own, by) in self.selected.items():
            chosen = self._encode(by, sample).values == 1
            gaps |= chosen & ~_present([self.outcomes[own], *self._factors_of(name)], sample)
        return gaps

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

    def _encode(self, at: int, sample: Sample) -> Encoded:
        kind, factor = self.model.outcomes[at], self.outcomes[at]
        series = factor.series(sample, complete=not kind.optional)
        if kind.numeric or series.dtype.kind in "mM":
            series = columns.as_numeric(series, factor.name, sample.where)
        return kind.encode(series, factor.name, sample.where)

    def encode_outcomes(self, sample: Sample) -> tuple[Encoded, ...]:
        selectors, encoded = dict(self.selected.values()), []
        for at in range(len(self.outcomes)):
            if at not in selectors:
                encoded.append(self._encode(at, sample))
                continue
            # What an unselected row holds is never read: it is often 0, whose log is not finite.
            chosen = self._encode(selectors[at], sample).values == 1
            part = self._encode(at, sample.keeping(chosen))
            encoded.append(replace(part, values=_filled(part.values, chosen)))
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

    def learn(self, sample: Sample, again: bool = False) -> dict[str, np.ndarray]:
        """Fix the levels and state of every factor, or `again` keep them, and give its values."""
        for factor in (factor for factors in self.plain.values() for factor in factors):
            for name in factor.variables:
                sample.numbers(name)
        values, everywhere = {}, self._everywhere
        for name, factor in self.factors.items():
            read = factor.values if again else factor.learn
            if factor in everywhere or (known := _present([factor], sample)).all():
                values[name] = read(sample)
            else:
                values[name] = _filled(read(sample.keeping(known)), known)
                self.filled.add(name)
        if self.means is not None:
            first, lagged = next(iter(self.formulas)), {f.name for f in self.outcomes}
            if first in self.selected:
                raise SpecificationError(
                    f"`{first}` is seen only on selected rows. Write the means that you want in "
                    "its formula, as group_mean(x)."
                )
            excluded = {name for name, term in self.derived.terms.items() if term[1] in lagged}
            means = self.means.of(self._design(first))
            values[means.name] = means.choose(values, sample, self.model.wrapper.mundlak, excluded)
        return values

    @property
    def alternatives(self) -> list[Hashable] | None:
        factor = self.factors.get(CODES) or self.factors.get(self.derived.alternative or CODES)
        return factor.state()["levels"] if factor else None

    def find_shared(self, sample: Sample, sets: Groups) -> None:
        def values(name: str) -> np.ndarray:
            column = sample.column(name)
            return (
                np.nan_to_num(sample.numbers(name))
                if columns.is_numeric(column)
                else pd.factorize(column)[0]
            )

        names = {v for factor in self.factors.values() for v in factor.variables}
        self.shared = frozenset(name for name in names if sets.is_shared(values(name)))

    def _design(self, name: str) -> Design:
        index = self.model.indices.get(name, Index())
        intercept = index.intercept and not index.within
        design = Design.from_formula(self.formulas[name], self.factors, intercept)
        if not index.within:
            return design
        products = map(self._against_base, design.products)
        if self.derived.alternative in self.formulas[name].main_effects:
            products = map(self._beside_constant, products)
        return Design(products)

    def _beside_constant(self, product: Product) -> Product:
        """The levels of `sex:asc_air` add up to `asc_air`, which the model has already."""
        others = [f for f, _ in product.factors if f.column not in self.derived.constants]
        if len(product.factors) != 2 or len(others) != 1 or not others[0].spans_intercept:
            return product
        return Product(tuple((f, f in others) for f, _ in product.factors), product.scale)

    def _against_base(self, product: Product) -> Product:
        """A trait of the chooser can move utilities only relative to that of the base."""
        column = self.derived.alternative
        others = [f for f, _ in product.factors if column is None or f.column != column]
        if not all(self.shared.issuperset(f.variables) for f in others):
            return product
        factors = [
            (f, reduced or (f not in others and bool(f.coding))) for f, reduced in product.factors
        ]
        return Product(tuple(factors), product.scale)

    def designs(self, rows: float) -> dict[str, Design]:
        """The design of each input. That of the outcome is for predictions that depend on it."""
        designs = {name: self._design(name) for name in self.formulas}
        if self.means is not None:
            name, source = next(iter(designs.items()))
            designs[name] = Design([*source.products, Product(((self.means.of(source), False),))])
        for design in designs.values():
            _require_manageable(design, rows)
        for name, factors in self.plain.items():
            designs[name] = Design.from_factors(factors, () if name in self.model.kinds else None)
        for name, kind in self.model.kinds.items():
            if isinstance(kind, Given):
                designs[name] = _given(designs[kind.index], self.outcomes[0], kind.value)
        return {**designs, OUTCOME: Design.from_factors(self.outcomes)}


def _present(factors: list[Factor], sample: Sample) -> np.ndarray:
    gaps = [sample.table.missing(name) for factor in factors for name in factor.required]
    known = np.ones(len(sample.table), dtype=bool)
    for mask in gaps:
        known &= True if mask is None else ~mask
    return known[sample.positions]


def _filled(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Values for the known rows, spread over all rows. The others repeat a neighbour's."""
    return values[..., np.maximum(np.cumsum(known) - 1, 0)]


def _given(design: Design, outcome: Factor, value: int) -> Design:
    """The design with a binary outcome, wherever it is a factor, set to 0 or 1."""

    def part(factor: Factor, reduced: bool) -> tuple[Factor, bool]:
        if factor.name == outcome.name or (factor.column or "") == outcome.name:
            level = np.array([value]) if factor.coding else np.full((1, 1), float(value))
            return Constant(
                f"{factor.name} = {value}{reduced}", factor.encode(level, reduced)
            ), False
        if outcome.name in factor.variables:
            raise SpecificationError(
                f"Use the outcome `{outcome.name}` as a regressor on its own or in an interaction "
                f"such as `{outcome.name}:x`, and not inside `{factor.name}`."
            )
        return factor, reduced

    return Design(
        Product(tuple(part(*each) for each in p.factors), p.scale) for p in design.products
    )


def _differenced(index: Index, formula: ParsedFormula, derived: Derived) -> ParsedFormula:
    """In a choice set the intercept stands for the constants, unless the formula lists its own."""
    listed = any(name in derived.constants for name in formula.main_effects)
    wanted = index.intercept and formula.has_intercept and not listed
    constants = [derived.alternative] if wanted and derived.alternative else []
    return formula.edited(constants, index.without)


def _formulas(
    model: Likelihood, given: Any, table: Table, derived: Derived
) -> dict[str, ParsedFormula]:
    if not model.indices:
        raise SpecificationError(f"`{model.name}` has no index for a formula. Use dc.mle.")
    texts = dict(given) if isinstance(given, Mapping) else {next(iter(model.indices)): given}
    others = {n: kind.formula for n, kind in model.kinds.items() if isinstance(kind, Instruments)}
    for name in texts.keys() - others.keys():
        model.index_named(name)
    texts = {**{name: text for name, text in others.items() if text}, **texts}
    for name in [*model.indices, *others]:
        if name not in texts and (name in others or not model.indices[name].intercept):
            example = ", ".join(
                f'"{n}": "{texts.get(n, "~ ...")}"' for n in [*model.indices, *others]
            )
            raise SpecificationError(f"`{model.name}` needs a formula for `{name}`: {{{example}}}.")
    names = [name for name in table.names if name not in model.structure]
    parsed = {
        name: parse_formula(derived.rewritten(texts.get(name, "~ 1")), names)
        for name in [*model.indices, *others]
    }
    for name, index in model.indices.items():
        if index.within:
            parsed[name] = _differenced(index, parsed[name], derived)
    first = next(iter(parsed.values()))
    if len(texts) == 1 and len(first.outcomes) == len(model.indices) and not model.selected:
        # "a + b ~ x" gives each outcome an equation of its own on the same regressors.
        return {
            n: replace(first, outcomes=(y,)) for n, y in zip(parsed, first.outcomes, strict=True)
        }
    return parsed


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
