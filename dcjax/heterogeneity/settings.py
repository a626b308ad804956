"""What the user asked of a mixture. Any stack of its wrappers comes down to one of these."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from dcjax.definition.snapshot import snapshot_fields
from dcjax.heterogeneity.variation import MEMBERSHIP

# A formula for every random coefficient, or one for each of some.
ByCoefficient = str | Mapping[str, str] | None


@dataclass(frozen=True)
class Effects:
    indices: tuple[str, ...]
    correlated: bool
    shared: bool  # by all classes, because it was wrapped around them


@dataclass(frozen=True)
class Coefficients:
    distributions: Mapping[str, str]
    correlated: bool | tuple[str, ...]
    means: ByCoefficient
    spreads: ByCoefficient
    components: Mapping[str, str]
    shared: bool

    def __post_init__(self) -> None:
        snapshot_fields(self, "means", "spreads")


@dataclass(frozen=True)
class Latent:
    classes: int
    membership: str | None
    shared: tuple[str, ...] | None
    varying: tuple[str, ...] | None
    starts: int | None


@dataclass(frozen=True)
class Integration:
    """With neither `nodes` nor `draws`, there are as many as the answer needs."""

    nodes: int | None = None
    draws: int | None = None
    sequence: str | None = None  # None: quadrature, if there are few dimensions
    skip: int = 100
    adaptive: bool | None = None


def formula_for(given: ByCoefficient, name: str) -> str | None:
    return given.get(name) if isinstance(given, Mapping) else given


def covariates_of(formula: str) -> str:
    return f"covariates {formula}"


def component_of(name: str) -> str:
    return f"component {name}"


@dataclass(frozen=True)
class Settings:
    group: str | None
    effects: Effects | None = None
    coefficients: Coefficients | None = None
    latent: Latent | None = None
    integration: Integration = field(default_factory=Integration)
    mundlak: bool | tuple[str, ...] = False

    @property
    def classes(self) -> int:
        return self.latent.classes if self.latent else 1

    @property
    def covariates(self) -> dict[str, str]:
        """The formulas of what describes a whole group, by the name of their design."""
        formulas = {}
        if self.latent and self.latent.membership and self.classes > 1:
            formulas[MEMBERSHIP] = self.latent.membership
        for given in (
            (self.coefficients.means, self.coefficients.spreads) if self.coefficients else ()
        ):
            texts = given.values() if isinstance(given, Mapping) else filter(None, [given])
            formulas |= {covariates_of(text): text for text in texts}
        return formulas

    @property
    def components(self) -> dict[str, str]:
        given = self.coefficients.components if self.coefficients else {}
        return {component_of(name): f"~ 0 + {term}" for name, term in given.items()}
