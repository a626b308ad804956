"""The parameters of one class: the plain model's, and those that describe how they vary."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dcjax.definition.layout import Layout, Slot
from dcjax.definition.parameters import Parameter, Positive, Real, Spread
from dcjax.errors import LimitError, SpecificationError, quoted, suggestion
from dcjax.estimation.parameterise import Parameterised
from dcjax.estimation.signature import Varying
from dcjax.heterogeneity.settings import (
    ByCoefficient,
    Coefficients,
    Effects,
    Settings,
    component_of,
    covariates_of,
    formula_for,
)
from dcjax.heterogeneity.variation import DISTRIBUTIONS, Covariates, Term, Variation

_MOST_DIMENSIONS = 64


class Random(NamedTuple):
    """One thing that varies, before its parameters have places."""

    label: str
    spread: str  # the name of its standard deviation
    varying: Varying
    distribution: str = "normal"
    mean: int | None = None


def _term(name: str) -> str:
    return "".join(name.split())


class Terms:
    def __init__(self, plain: Parameterised, settings: Settings) -> None:
        self.plain = plain
        self.slots = list(plain.layout.slots)
        self.random: list[Random] = []
        self.terms: list[Term] = []
        self.correlated: list[list[int]] = []  # sets of dimensions
        self.shared: list[str] = []  # slots that no class has to itself
        if settings.effects:
            self._add_effects(settings.effects)
        if settings.coefficients:
            self._add_coefficients(settings.coefficients)
        if len(self.terms) > _MOST_DIMENSIONS:
            raise LimitError(
                f"At most {_MOST_DIMENSIONS} things may be random, and {len(self.terms)} are."
            )
        self.layout = Layout(tuple(self.slots))
        self.variation = Variation(
            tuple(self.terms), len(plain.layout.names), len(self.layout.names)
        )

    def free_name(self, name: str, prefix: str) -> str:
        """A wrapper's name takes a prefix where the model has it already."""
        return f"{prefix}.{name}" if name in self.plain.layout.positions else name

    def _slot(
        self, argument: str, kind: type[Parameter], names: Sequence[str], shared: bool
    ) -> int:
        first = sum(len(slot.names) for slot in self.slots)
        if names:
            start = np.full(len(names), 1.0 * (kind is Spread))
            self.slots.append(Slot(f"({argument})", kind(start), list(names)))
            self.shared += [f"({argument})"] * shared
        return first

    def _add(self, what: str, random: list[Random], together: list[int], shared: bool) -> None:
        """Those in `together` are correlated, through the Cholesky factor of their covariance."""
        first, together = len(self.terms), together if len(together) > 1 else []
        names = [
            f"chol.{each.label}.{each.label}" if at in together else each.spread
            for at, each in enumerate(random)
        ]
        spreads = self._slot(f"{what} spreads", Spread, names, shared)
        pairs = [(row, column) for row in together for column in together if column < row]
        names = [f"chol.{random[row].label}.{random[column].label}" for row, column in pairs]
        below = self._slot(f"{what} loadings", Real, names, shared)
        for at, each in enumerate(random):
            loadings = [(first + on, below + k) for k, (row, on) in enumerate(pairs) if row == at]
            self.terms.append(
                Term(each.distribution, each.mean, (*loadings, (first + at, spreads + at)))
            )
        self.random += random
        if together:
            self.correlated.append([first + at for at in together])

    def _add_effects(self, effects: Effects) -> None:
        model, found = self.plain.model, []
        for name in effects.indices:
            if model.indices[name].within:
                raise SpecificationError(
                    f"An effect that all rows of an observation share cancels from `{name}`. Make "
                    "a constant or a slope random instead, with dc.random_parameters."
                )
            entries = self.plain.entries(model.indices[name])
            prefix = f"{name}." * (len(effects.indices) > 1)
            if entries is None:
                found.append((name * (len(effects.indices) > 1), Varying(name)))
            found += [
                (f"{prefix}{label}", Varying(name, at)) for at, label in enumerate(entries or ())
            ]
        sigma = self.free_name("sigma_u", "re")
        random = [
            Random(f"u.{label}", f"{sigma}.{label}", varying)
            if len(found) > 1
            else Random("u", sigma, varying)
            for label, varying in found
        ]
        self._add("effect", random, list(range(len(random))) * effects.correlated, effects.shared)

    def _position(self, name: str) -> int:
        layout = self.plain.layout
        known = {_term(each): at for at, each in enumerate(layout.names)}
        for spelling in (name, f"{layout.slots[0].argument}.{name}"):
            if _term(spelling) in known:
                return known[_term(spelling)]
        raise SpecificationError(
            f"There is no parameter `{name}` to vary. {suggestion(name, layout.names)}"
        )

    def _coefficient(self, at: int, distribution: str) -> Random:
        layout = self.plain.layout
        slot, span = next(each for each in layout if at < each[1].stop)
        name, within = layout.names[at], at - span.start
        if slot.argument in self.plain.model.indices:
            entry, column = divmod(within, slot.kind.shape[-1])
            varying = Varying(slot.argument, entry if len(slot.kind.shape) > 1 else None, column)
            return Random(name, f"sd.{name}", varying, distribution, at)
        if slot.kind.constrained and (type(slot.kind), distribution) != (Positive, "lognormal"):
            raise SpecificationError(
                f"`{name}` must stay {slot.kind.range()}. Of parameters with a range, only a "
                'positive one can be random, and it is "lognormal".'
            )
        distribution = "normal" if slot.kind.constrained else distribution  # on the log scale
        return Random(name, f"sd.{name}", Varying(slot.argument, within), distribution, at)

    def _component(self, name: str) -> Random:
        index, kind = next(iter(self.plain.model.indices.items()))
        if self.plain.designs[component_of(name)].width != 1 or self.plain.entries(kind):
            raise SpecificationError(
                f"The error component `{name}` must be one column, in an index that is one number."
            )
        return Random(name, f"sd.{name}", Varying(index, None, 0, component_of(name)))

    def _add_coefficients(self, given: Coefficients) -> None:
        written = {self._position(name): name for name in given.distributions}
        random = [self._coefficient(at, given.distributions[written[at]]) for at in sorted(written)]
        random += map(self._component, given.components)
        names = [*(written[at] for at in sorted(written)), *given.components]
        for option in (given.correlated, given.means, given.spreads):
            listed = option if isinstance(option, tuple | Mapping) else ()
            if unknown := [name for name in listed if name not in names]:
                raise SpecificationError(
                    f"{quoted(unknown)} is not among the random {quoted(names)}."
                )
        normal = [
            at for at, each in enumerate(random) if not DISTRIBUTIONS[each.distribution].shape
        ]
        together = (
            normal * given.correlated
            if isinstance(given.correlated, bool)
            else sorted(map(names.index, given.correlated))
        )
        if not set(together) <= set(normal):
            raise SpecificationError("Uniform and triangular coefficients cannot be correlated.")
        first = len(self.terms)
        self._add("coefficient", random, together, given.shared)
        for at, (name, each) in enumerate(zip(names, random, strict=True), first):
            # The mean of the intercept moves with a covariate just as the index does.
            stem = (
                each.label.removesuffix("Intercept")
                if each.label.endswith("Intercept")
                else f"{each.label}:"
            )
            means = (
                None
                if each.mean is None
                else self._covariates(given.means, name, stem, given.shared)
            )
            spreads = self._covariates(given.spreads, name, f"{each.spread}:", given.shared)
            self.terms[at] = self.terms[at]._replace(means=means, spreads=spreads)

    def _covariates(
        self, given: ByCoefficient, name: str, stem: str, shared: bool
    ) -> Covariates | None:
        formula = formula_for(given, name)
        if formula is None:
            return None
        terms = self.plain.designs[covariates_of(formula)].names
        columns = tuple(at for at, term in enumerate(terms) if term != "Intercept")
        names = [self.free_name(stem + terms[at], "rp") for at in columns]
        return Covariates(
            covariates_of(formula), columns, self._slot(f"{stem} {name}", Real, names, shared)
        )


def in_classes(terms: Terms, settings: Settings) -> tuple[list[Slot], list[list[int]]]:
    """The slots of all classes, and where each class's parameters lie among them."""
    single, count = terms.layout, settings.classes
    if settings.latent is None:
        return list(single.slots), [list(range(len(single.names)))]
    shared = _shared(terms, settings)
    slots: list[Slot] = []
    positions = np.zeros((count, len(shared)), dtype=int)
    parts = [(f"class{at + 1}.", ~shared, [at]) for at in range(count)] + [
        ("", shared, list(range(count)))
    ]
    for prefix, mask, owners in parts:
        for slot, span in single:
            kept = np.flatnonzero(mask[span])
            if not len(kept):
                continue
            first, whole = sum(len(each.names) for each in slots), len(kept) == len(slot.names)
            positions[np.ix_(owners, span.start + kept)] = first + np.arange(len(kept))
            kind = slot.kind if whole else _part_of(slot, kept)
            names = [prefix + slot.names[at] for at in kept.tolist()]
            slots.append(
                replace(
                    slot,
                    argument=prefix + slot.argument + " (shared)" * (not prefix and not whole),
                    kind=kind,
                    names=names,
                )
            )
    return slots, positions.tolist()


def _part_of(slot: Slot, kept: np.ndarray) -> Parameter:
    if type(slot.kind) not in (Real, Positive, Spread):
        raise SpecificationError(f"Classes share all of {quoted(slot.names)}, or none of them.")
    return type(slot.kind)(slot.kind.start[kept])


def _shared(terms: Terms, settings: Settings) -> np.ndarray:
    latent, single = settings.latent, terms.layout
    assert latent is not None
    named = np.zeros(len(single.names), dtype=bool)
    spans = {slot.argument: span for slot, span in single}
    for name in latent.varying or latent.shared or ():
        # A name stands for a parameter, an argument, or a term or variable in any equation.
        found = np.array([_matches(name, each) for each in single.names])
        found[spans.get(name, slice(0))] = True
        if not found.any():
            raise SpecificationError(
                f"There is no parameter `{name}`. {suggestion(name, single.names)}"
            )
        named |= found
    shared = ~named if latent.varying else named
    for argument in terms.shared:
        shared[spans[argument]] = True
    if shared.all() and latent.classes > 1:
        raise SpecificationError("The classes share every parameter, so they cannot be told apart.")
    return shared


def _matches(name: str, parameter: str) -> bool:
    name, parameter = _term(name), _term(parameter)
    spellings = (
        [parameter]
        if parameter.startswith(("sd.", "chol."))
        else [parameter, parameter.partition(".")[2]]
    )
    return any(each == name or each.startswith(f"{name}[") for each in spellings)
