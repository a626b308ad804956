"""Willingness to pay: what a unit of each term is worth in money."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from dcjax.engine.tracing import Bound
from dcjax.errors import SpecificationError, quoted, suggestion
from dcjax.estimation.parameterise import Parameterised
from dcjax.heterogeneity.form import Mixed
from dcjax.heterogeneity.ratios import summaries
from dcjax.inference.estimated import Estimated
from dcjax.inference.quantities import Target, named


class Terms(NamedTuple):
    """Positions in the plain model's parameters. In money space there is no price coefficient."""

    names: list[str]
    positions: np.ndarray
    price: int | None


def _price_of(form: Parameterised, price: str) -> tuple[str, int | None]:
    """The index that the price is in, and its column there."""
    for name, index in form.model.indices.items():
        design = form.designs[name]
        using = [
            term for term, used in zip(design.names, design.variables, strict=True) if price in used
        ]
        if price in index.without and not using:
            return name, None
        if using == [price] or (not using and price in design.names):
            return name, design.names.index(price)
        if using:
            raise SpecificationError(
                f"`{price}` enters through {quoted(using)}, so money has no single marginal "
                "utility. Name the one term that is the price, or divide two marginal utilities "
                f'with fit.partial_effects(prediction="{name}", at=...).delta(...).'
            )
    known = [term for name in form.model.indices for term in form.designs[name].names]
    raise SpecificationError(f"There is no term `{price}`. {suggestion(price, known)}")


def terms_of(estimated: Estimated, price: str, wanted: str | Sequence[str] | None) -> Terms:
    form = estimated.problem.formulas().plain
    index, column = _price_of(form, price)
    design = form.designs[index]
    slot, span = next(each for each in form.layout if each[0].argument == index)
    if len(slot.kind.shape) > 1:
        raise SpecificationError(
            f"`{price}` has a coefficient for each outcome. Form the ratio with fit.delta."
        )
    constants = estimated.problem.derived.constants
    variables = [[v for v in used if v not in constants] for used in design.variables]
    chosen = [at for at in range(design.width) if variables[at] and at != column]
    if wanted is not None:
        chosen = []
        for name in [wanted] if isinstance(wanted, str) else wanted:
            found = [
                at for at, term in enumerate(design.names) if term == name or name in variables[at]
            ]
            if not found:
                raise SpecificationError(
                    f"There is no term `{name}`. {suggestion(name, design.names)}"
                )
            chosen += [at for at in found if at not in chosen]
    if not chosen:
        raise SpecificationError("The model has no term to value besides the price.")
    names = [design.names[at] for at in chosen]
    return Terms(
        names, span.start + np.array(chosen), None if column is None else span.start + column
    )


def ratios(price: int | None, coefficients: Any, positions: Any, factor: Any) -> Any:
    return factor * coefficients[positions] / (1.0 if price is None else -coefficients[price])


def _mixed(population: Any, price: int | None, quantiles: tuple, working: Any, *given: Any) -> Any:
    positions, factors, traits = given
    lines = summaries(population, price, quantiles, working, positions, traits) * factors[:, None]
    if len(lines) > 1 and not quantiles:
        shares = jnp.exp(population.classes.log_priors(working, traits))
        lines = jnp.concatenate([lines, jnp.tensordot(shares, lines, 1)[None]])
    return lines.ravel()


def _over_groups(
    estimated: Estimated, form: Mixed, terms: Terms, factors: np.ndarray, quantiles: tuple
) -> Target:
    """The means or quantiles in each class, and then the means over the classes."""
    if terms.price is not None and not quantiles:
        form.require_ratio(form.plain.layout.names[terms.price], estimated.optimum.working)
    classes = [f"class{at + 1}." for at in range(len(form.classes))] * (len(form.classes) > 1)
    prefixes = classes if classes and quantiles else [*classes, ""]
    suffixes = [f"[{100 * each:g}%]" for each in quantiles] or [""]
    names = named(map("".join, itertools.product(prefixes, terms.names, suffixes)))
    turned = tuple(1 - each if np.nanmin(factors) < 0 else each for each in quantiles)
    function = Bound(_mixed, form.population, terms.price, turned)
    return Target.of(names, function, terms.positions, factors, estimated.optimum.state["means"])


def willingness_to_pay(
    estimated: Estimated, terms: Terms, factor: float, quantiles: Sequence[float] | None
) -> Target:
    form, omitted = estimated.problem.form, estimated.problem.omitted
    wanted = () if quantiles is None else tuple(np.ravel(quantiles).astype(float).tolist())
    if not all(0.001 <= each <= 0.999 for each in wanted):
        raise SpecificationError("`quantiles` must be numbers from 0.001 to 0.999.")
    if wanted and not (isinstance(form, Mixed) and form.dimensions):
        raise SpecificationError("`quantiles` are for coefficients in dc.random_parameters.")
    omitted = omitted[list(form.classes.positions[0])] if isinstance(form, Mixed) else omitted
    if terms.price is not None and omitted[terms.price]:
        raise SpecificationError("The price was omitted as collinear, so it has no coefficient.")
    factors = np.where(omitted[terms.positions], np.nan, factor)
    if isinstance(form, Mixed):
        return _over_groups(estimated, form, terms, factors, wanted)
    return Target.of(named(terms.names), Bound(ratios, terms.price), terms.positions, factors)
