"""How parameters vary over groups, as JAX functions that hold no data.

Each class has its own copy of the *class parameters*: the plain model's, and then those of the
distribution. Given them and a standard normal vector, `Variation` gives the parts that vary.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dcjax.definition.layout import Layout
from dcjax.special import ndtr

MEMBERSHIP = "membership"
# A kink would leave the simulated Hessian without the mass that crosses zero. Rounding it over
# this share of a standard deviation changes the mean by less than 0.0003 of one.
_ROUNDING = 0.02


def _censored(value: Array, mean: Array, variance: Array) -> Array:
    width = _ROUNDING * jnp.sqrt(variance + 1e-12 * mean**2 + 1e-100)
    return width * jax.nn.softplus(value / width)


class Distribution(NamedTuple):
    """The coefficient is `link(value, mean, variance)`, for value = mean + spread * `shape(z)`."""

    link: Callable[..., Array] | None = None  # None: the value itself
    shape: Callable[[Array], Array] | None = None  # None: normal, and so it may be correlated
    sign: int = 0  # of the coefficient, if it has only one
    logarithmic: bool = False


DISTRIBUTIONS = {
    "normal": Distribution(),
    "lognormal": Distribution(lambda value, *_: jnp.exp(value), None, 1, True),
    "-lognormal": Distribution(lambda value, *_: -jnp.exp(value), None, -1, True),
    "uniform": Distribution(None, lambda z: 2 * ndtr(z) - 1),
    "triangular": Distribution(None, lambda z: jnp.sign(z) * (1 - jnp.sqrt(2 * ndtr(-jnp.abs(z))))),
    "censored_normal": Distribution(_censored, None, 1),
    "-censored_normal": Distribution(lambda value, *rest: -_censored(-value, *rest), None, -1),
}


class Covariates(NamedTuple):
    """Coefficients from `first` on, for these columns of a design."""

    design: str
    columns: tuple[int, ...]
    first: int

    @property
    def positions(self) -> range:
        return range(self.first, self.first + len(self.columns))

    def position(self, design: str, column: int) -> int | None:
        used = design == self.design and column in self.columns
        return self.first + self.columns.index(column) if used else None


class Term(NamedTuple):
    """One thing that varies. The numbers are positions in the class parameters."""

    distribution: str
    mean: int | None
    loadings: tuple[tuple[int, int], ...]  # on each dimension; its own spread comes last
    means: Covariates | None = None
    spreads: Covariates | None = None

    @property
    def spread(self) -> int:
        return self.loadings[-1][1]

    @property
    def parameters(self) -> list[int]:
        shifts = [at for each in (self.means, self.spreads) if each for at in each.positions]
        return [
            *([] if self.mean is None else [self.mean]),
            *(at for _, at in self.loadings),
            *shifts,
        ]


@dataclass(frozen=True)
class Variation:
    terms: tuple[Term, ...]
    plain: int  # how many parameters the plain model has
    size: int

    @property
    def means(self) -> list[int]:
        return [term.mean for term in self.terms if term.mean is not None]

    @property
    def own(self) -> list[int]:
        """The parameters that act through what varies."""
        return [*self.means, *range(self.plain, self.size)]

    @property
    def common(self) -> list[int]:
        return [at for at in range(self.plain) if at not in self.means]

    def column(self, dimension: int) -> list[int]:
        """The loadings on one dimension. They can all change sign without changing the model."""
        return [at for term in self.terms for on, at in term.loadings if on == dimension]

    def base(self, parameters: Array) -> Array:
        """The plain model's working parameters, with 0 for those that vary."""
        return jnp.where(np.isin(np.arange(self.plain), self.means), 0, parameters[: self.plain])

    @property
    def table(self) -> np.ndarray:
        """A column for each term with the parameters that move it, and no other term, or -1."""
        columns = [term.parameters for term in self.terms]
        depth = max(map(len, columns), default=0)
        return (
            np.array([each + [-1] * (depth - len(each)) for each in columns], dtype=int)
            .reshape(len(columns), depth)
            .T
        )

    def values(self, parameters: Array, z: Array, covariates: Mapping[str, Array]) -> Array:
        """`z` and the covariates have their entries first, and any axes that broadcast after."""
        terms, padded = self.terms, jnp.append(parameters, 0)
        if not terms:
            return z

        def each(positions: Iterable[int | None]) -> Array:
            places = np.array([-1 if at is None else at for at in positions])
            return padded[places].reshape(-1, *[1] * (z.ndim - 1))

        def index(parts: list[Covariates | None]) -> Any:
            used = {
                (part.design, column) for part in filter(None, parts) for column in part.columns
            }
            return sum(
                each(part and part.position(design, column) for part in parts)
                * covariates[design][column]
                for design, column in sorted(used)
            )

        def of_kind(name: str) -> np.ndarray:
            return np.array([t.distribution == name for t in terms]).reshape(
                -1, *[1] * (z.ndim - 1)
            )

        kinds = {term.distribution: DISTRIBUTIONS[term.distribution] for term in terms}
        for name, kind in kinds.items():
            z = jnp.where(of_kind(name), kind.shape(z), z) if kind.shape else z
        spread = each(term.spread for term in terms)
        deviation, variance = spread * z, spread**2
        for on in sorted({on for term in terms for on, _ in term.loadings[:-1]}):
            loading = each(dict(term.loadings[:-1]).get(on) for term in terms)
            deviation, variance = deviation + loading * z[on], variance + loading**2
        if any(term.spreads for term in terms):
            scale = jnp.exp(index([term.spreads for term in terms]))
            deviation, variance = deviation * scale, variance * scale**2
        mean = each(term.mean for term in terms) + index([term.means for term in terms])
        values = mean + deviation
        for name, kind in kinds.items():
            if kind.link is not None:
                mine = of_kind(name)
                linked = kind.link(jnp.where(mine, values, 0), mean, variance)
                values = jnp.where(mine, linked, values)
        return values


@dataclass(frozen=True)
class Classes:
    """Where each class's parameters lie among all the working parameters."""

    positions: tuple[tuple[int, ...], ...]
    # (class, class parameter, working value) for what is fixed in some classes but not in all.
    pinned: tuple[tuple[int, int, float], ...]
    prior: Layout | None  # of the shares or the membership coefficients, which come last

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def priors(self) -> int:
        return len(self.prior.names) if self.prior else 0

    def parameters(self, working: Array | np.ndarray) -> Array | np.ndarray:
        pinned = np.full(np.shape(self.positions), np.nan)
        for row, at, value in self.pinned:
            pinned[row, at] = value
        where: Any = np.where if isinstance(working, np.ndarray) else jnp.where
        return where(np.isnan(pinned), working[np.array(self.positions)], pinned)

    def log_priors(self, working: Array, covariates: Mapping[str, Array]) -> Array:
        """From the last of the working parameters, with the classes on the first axis."""
        if self.prior is None:
            return jnp.zeros(1)
        (values,) = self.prior.unpack(working[len(working) - self.priors :]).values()
        if values.ndim == 1:
            return jnp.log(jnp.maximum(values, 1e-300))
        index = values @ covariates[MEMBERSHIP]
        return jax.nn.log_softmax(jnp.concatenate([index, jnp.zeros_like(index[:1])]), axis=0)
