"""A mixture's parameters and predictions. Like the plain model's form, it needs no rows."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dcjax.data.sample import Sample
from dcjax.definition.layout import Layout, Slot
from dcjax.definition.parameters import Real, Simplex
from dcjax.engine.blocks import BLOCK_ROWS
from dcjax.engine.tracing import Bound
from dcjax.errors import DataError, LimitError, SpecificationError, listing
from dcjax.estimation.parameterise import Implied, Parameterised
from dcjax.estimation.predictor import Predictor, UnitFunction
from dcjax.estimation.problem import Problem
from dcjax.heterogeneity import averages
from dcjax.heterogeneity.averages import Population
from dcjax.heterogeneity.rules import prior_nodes
from dcjax.heterogeneity.settings import Settings
from dcjax.heterogeneity.terms import Terms, in_classes
from dcjax.heterogeneity.variation import DISTRIBUTIONS, MEMBERSHIP, Classes
from dcjax.limits import MOST_PARAMETERS


class Mixed(Parameterised):
    def __init__(self, plain: Parameterised, settings: Settings, fixed: Mapping[str, Any]) -> None:
        self.model, self.designs, self.outcomes = plain.model, plain.designs, plain.outcomes
        self.levels, self.settings = plain.levels, settings
        self.terms = terms = Terms(plain, settings)
        slots, positions = in_classes(terms, settings)
        layout = Layout((*slots, *self._prior()))
        if len(layout.names) > MOST_PARAMETERS:
            raise LimitError(
                f"The model has {len(layout.names):,} parameters, and the limit is "
                f"{MOST_PARAMETERS:,}. Use fewer classes, or let them share parameters."
            )
        self.fixed = layout.select(fixed)
        self.layout = layout.fixing(*self.fixed)
        held, pinned = self._held(np.array(positions))
        varying = tuple(each.varying for each in terms.random)
        self._plain = Parameterised(
            plain.model, plain.designs, plain.outcomes, held, plain.levels, varying
        )
        self.signature = self._plain.signature
        prior = Layout(self.layout.slots[-1:]) if settings.classes > 1 else None
        self.classes = Classes(tuple(map(tuple, positions)), pinned, prior)
        self.population = Population(terms.variation, self.classes, tuple(settings.covariates))
        self.predictors = {name: self.transformed(name) for name in self._plain.predictors}
        if {"mean", "variance"} <= self.predictors.keys():
            self.predictors["variance"] = self._total_variance()

    def _prior(self) -> list[Slot]:
        numbers = range(1, self.settings.classes + 1)
        if len(numbers) == 1:
            return []
        if MEMBERSHIP not in self.designs:
            return [Slot("(shares)", Simplex(len(numbers)), [f"class{n}.share" for n in numbers])]
        terms = self.designs[MEMBERSHIP].names
        names = [f"prior{number}.{term}" for number in numbers[:-1] for term in terms]
        return [Slot(MEMBERSHIP, Real(np.zeros((len(numbers) - 1, len(terms)))), names)]

    def _held(self, positions: np.ndarray) -> tuple[dict[str, float], tuple]:
        """What the plain model holds fixed, and working values for what only some classes do."""
        masks, values = (each[positions] for each in self.fixed)
        held: dict[str, float] = {}
        pinned, random = [], self.terms.variation.means
        for slot, span in self.terms.plain.layout:
            mask, kind = masks[:, span], slot.kind
            if not kind.constrained or not mask.any():
                continue
            if (mask == mask[0]).all() and not set(range(span.start, span.stop)) & set(random):
                held |= {
                    slot.names[at]: values[0, span][at] for at in np.flatnonzero(mask[0]).tolist()
                }
                continue
            if (mask.any(axis=1) != mask.all(axis=1)).any():
                raise SpecificationError(
                    f"Fix all of `{slot.argument}` in a class, or the same entries in every class."
                )
            for row in np.flatnonzero(mask[:, 0]).tolist():
                working = kind.unconstrain(values[row, span], slot.pattern).clip(-700, 700)
                pinned += [(row, at, float(value)) for at, value in enumerate(working, span.start)]
        return held, tuple(pinned)

    @property
    def plain(self) -> Parameterised:
        return self._plain

    @property
    def dimensions(self) -> int:
        return len(self.terms.terms)

    @property
    def signed(self) -> bool:
        return any(DISTRIBUTIONS[term.distribution].sign for term in self.terms.terms)

    def _lifted(
        self, predictor: Predictor, how: Callable[..., Any], *settings: Any, nodes: int = 1
    ) -> Predictor:
        wrap = functools.partial(Bound, how, self.population, *settings)
        further = {
            name: self.designs[name] for name in self.settings.covariates | self.settings.components
        }
        total = predictor.total and replace(predictor, function=predictor.total).wrapped(
            functools.partial(Bound, averages.typical, self.population, 0)
        )
        # Many nodes fill the vector lanes themselves, if a block has one unit.
        cost = BLOCK_ROWS if nodes > 256 else max(nodes // 4, 1)
        return replace(
            predictor.wrapped(wrap),
            designs={**predictor.designs, **further},
            rows_each=predictor.rows_each * cost,
            total=total and total.function,
        )

    def _averaged(self, predictor: Predictor, which: int | None = None) -> Predictor:
        nodes = len(prior_nodes(self.dimensions)[1]) * len(self.classes)
        lifted = self._lifted(predictor, averages.average, which, nodes=nodes)
        heavy = [r.label for r in self.terms.random if DISTRIBUTIONS[r.distribution].logarithmic]
        if not heavy or np.isfinite(predictor.upper - predictor.lower):
            return lifted
        reason = (
            f"The average {predictor.name} is infinite: it grows exponentially in a coefficient "
            'that is itself lognormal. Ask for conditional="typical", or use another distribution.'
        )
        return replace(lifted, exists=(self._lifted(predictor, averages.far_out).function, reason))

    def transformed(
        self, name: str, wrap: Callable[[UnitFunction], UnitFunction] | None = None
    ) -> Predictor:
        predictor = self.plain.predictors[name]
        return self._averaged(predictor.wrapped(wrap) if wrap else predictor)

    def _total_variance(self) -> Predictor:
        mean, variance = (self.plain.predictors[name] for name in ("mean", "variance"))
        both = Bound(averages.raw_moments, mean.function, variance.function)
        moments = self._averaged(
            replace(variance, function=both, designs={**mean.designs, **variance.designs})
        )
        return moments.wrapped(functools.partial(Bound, averages.central))

    def conditional(
        self, predictor: Predictor, given: Any, problem: Problem, working: Any
    ) -> Predictor:
        plain = self.plain.predictors[predictor.name]
        classes = [f"class{at + 1}" for at in range(len(self.classes))] * bool(self.settings.latent)
        if given is True:
            passes = functools.partial(self._posterior_inputs, problem, working)
            lifted = self._lifted(plain, averages.given_nodes, nodes=16)
            return replace(
                lifted,
                passes=passes,
                has_errors=False,
                name=f"{plain.name}, given the group's outcomes",
            )
        if given in classes:
            return replace(
                self._averaged(plain, classes.index(given)), name=f"{plain.name} in {given}"
            )
        if given == "typical" and len(self.classes) == 1:
            return replace(
                self._lifted(plain, averages.typical, 0), name=f"{plain.name} of a typical group"
            )
        choices = [True, *(classes if len(classes) > 1 else ["typical"])]
        raise SpecificationError(
            f"`conditional` can be {listing([repr(c) for c in choices])}, not {given!r}."
        )

    def _posterior_inputs(
        self, problem: Problem, working: np.ndarray, sample: Sample
    ) -> Iterator[Any]:
        if problem.groups is None and sample.table is not problem.sample.table:
            raise DataError("Without a `group`, only the fit's own rows have a posterior.")
        if problem.groups is None:
            owners = np.searchsorted(problem.sample.positions, sample.positions)
        else:
            codes, labels = sample.codes(problem.groups.name)
            known = {label: at for at, label in enumerate(problem.groups.labels)}
            owners = np.array([known.get(label, -1) for label in labels])[codes]
            if owners.min() < 0:
                raise DataError(
                    f"`{problem.groups.name}` names a group that the fit has not seen on "
                    f"{sample.where(owners < 0)}, so there is no posterior. "
                    "Leave out `conditional`."
                )
        objective: Any = problem.objective
        for which, z, _, weights in objective.nodes(working):
            yield {
                averages.CLASS: np.full(1, which),
                averages.NODES: z[..., owners],
                averages.WEIGHTS: weights[:, owners],
            }

    def require_ratio(self, variable: str, working: Any) -> None:
        designs, layout = self.plain.designs, self.plain.layout
        moving = {
            at
            for slot, span in layout
            if slot.argument in designs and slot.argument in self.model.indices
            for at, used in enumerate(designs[slot.argument].variables, span.start)
            if variable in used or layout.names[at] == variable
        }
        for random, term in zip(self.terms.random, self.terms.terms, strict=True):
            kind = DISTRIBUTIONS[term.distribution]
            if term.mean not in moving or kind.logarithmic:
                continue
            each = self.classes.parameters(working)
            bounded = kind.shape and not (term.means or term.spreads) and len(moving) == 1
            if not (bounded and np.all(np.abs(each[:, term.mean]) > np.abs(each[:, term.spread]))):
                raise SpecificationError(
                    f"That mean does not exist: the coefficient of `{random.label}` is "
                    f"{term.distribution}, so it comes arbitrarily near 0, and dividing by it "
                    "gives any value. Ask willingness_to_pay for `quantiles=[0.25, 0.5, 0.75]`, "
                    'make the coefficient "-lognormal", or fit in willingness-to-pay space with '
                    "`price=`."
                )

    @functools.cached_property
    def implied(self) -> Implied | None:
        """Standard deviations and correlations from a Cholesky factor, and an effect's share."""
        terms = self.terms
        lines: list[tuple[str, tuple, float, float]] = []
        for dimensions in terms.correlated:
            lines += [(terms.random[at].spread, ("sd", at, at), 0.0, np.inf) for at in dimensions]
            lines += [
                (f"corr.{terms.random[a].label}.{terms.random[b].label}", ("corr", a, b), -1.0, 1.0)
                for a, b in itertools.combinations(dimensions, 2)
            ]
        model, variance = self.model.plain, self.model.plain.latent_variance
        alone = self.dimensions == 1 and terms.random[0].varying == (
            next(iter(model.indices)),
            None,
            None,
            None,
        )
        if alone and (variance or model.error_scale):
            scale = model.error_scale and terms.layout.position(model.error_scale)
            lines.append((terms.free_name("rho", "re"), ("rho", variance, scale), 0.0, 1.0))
        if not lines:
            return None
        prefixes = (
            [f"class{at + 1}." for at in range(len(self.classes))] if self.settings.latent else [""]
        )
        names, recipes, lower, upper = zip(*lines, strict=True)
        function = Bound(averages.implied, self.population, self.plain.layout, recipes)
        return Implied(
            [p + name for p in prefixes for name in names],
            function,
            lower * len(prefixes),
            upper * len(prefixes),
        )

    support = None

    def loglik(self, length: tuple[int, ...] = ()) -> UnitFunction:
        raise SpecificationError(
            f"That needs a likelihood for each row, and `{self.model.name}` is a mixture."
        )

    @property
    def inputs(self) -> dict[str, Any]:
        return dict(self.designs)

    def density(self) -> None:
        return None

    def quadrature(self) -> None:
        return None

    def sampler(self) -> Predictor | None:
        sampler = self.plain.sampler()
        return sampler and self._lifted(sampler, averages.drawn)
