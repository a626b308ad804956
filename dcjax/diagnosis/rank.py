"""Linear dependence among columns, and a basis in which the independent ones are orthonormal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dcjax.data.columns import is_single
from dcjax.data.design import Design, Values
from dcjax.data.sample import Sample
from dcjax.errors import quoted

# The relative error assumed in a column: well above double rounding, to allow for text files,
# and well below the 1e-10 by which a fourth power of the calendar year is independent.
_NOISE = 2e-13
_SINGLE_NOISE = 1e-7
_ROWS = 512


class Independent(NamedTuple):
    """`columns @ basis` is orthonormal, and `columns @ relation` is zero for each relation.

    A relation has 1 for the column that is redundant, which is the last one in it.
    """

    basis: np.ndarray
    relations: dict[int, np.ndarray]


def upper_factor(matrix: np.ndarray) -> np.ndarray:
    """R of the QR factorisation."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def triangular_root(pieces: Iterable[np.ndarray]) -> np.ndarray:
    """R with R'R the sum of p p' over pieces of shape (columns, rows), without squaring."""
    root = None
    for piece in pieces:
        # Slabs this small keep OpenBLAS on one thread. Its other threads would spin for a while
        # afterwards, and take cores from the engine.
        step = 8000 // len(piece) - len(piece) if len(piece) <= 40 else piece.shape[1]
        for start in range(0, piece.shape[1], step):
            slab = piece[:, start : start + step].T
            root = upper_factor(slab if root is None else np.vstack([root, slab]))
    assert root is not None
    return np.vstack([root, np.zeros((root.shape[1] - len(root), root.shape[1]))])


def whitening(root: np.ndarray) -> np.ndarray:
    """A square basis in which the independent columns are orthonormal, and the others zero."""
    found = independent(root)
    basis = np.empty((root.shape[1],) * 2)
    basis[:, [at not in found.relations for at in range(len(basis))]] = found.basis
    for at, relation in found.relations.items():
        basis[:, at] = relation
    return basis


def independent(root: np.ndarray, noise: np.ndarray | float = _NOISE) -> Independent:
    """Gram-Schmidt in column order, passing over columns that those before them explain."""
    norms = np.linalg.norm(root, axis=0)
    errors = norms * noise
    square = root if len(root) == root.shape[1] else upper_factor(root)
    if np.all(np.abs(square.diagonal()) > errors):
        basis = np.linalg.inv(square / norms) / norms[:, None]
        if np.all(errors @ np.abs(basis) < 1):
            return Independent(np.triu(basis), {})
    size, kept, relations = len(norms), 0, {}
    orthonormal, combinations = np.zeros((size, len(root))), np.zeros((size, size))
    for column in range(size):
        residual, combination = root[:, column], np.eye(1, size, column)[0]
        for _ in range(2):  # the second pass removes the rounding error of the first
            shares = orthonormal[:kept] @ residual
            residual = residual - shares @ orthonormal[:kept]
            combination = combination - shares @ combinations[:kept]
        length, parts = np.linalg.norm(residual), np.abs(combination) * norms
        if length <= errors @ np.abs(combination):
            # What noise in the other columns could account for is no part of the relation.
            relation = np.where(parts > 1e3 * max(length, 1e-13 * parts.sum()), combination, 0)
            relation[column] = 1
            relations[column] = relation
        else:
            orthonormal[kept], combinations[kept] = residual / length, combination / length
            kept += 1
    return Independent(combinations[:kept].T, relations)


class Rank:
    """The rank of a design on a sample, among the columns that are `free`.

    A few thousand rows usually show that it is full. The rest are read only to test a relation
    that holds in those few. With `within`, it is the rank of the differences from the rows there.
    """

    def __init__(
        self,
        design: Design,
        values: Values,
        sample: Sample,
        free: np.ndarray,
        within: np.ndarray | None = None,
    ) -> None:
        self.design, self.free, self.within = design, np.flatnonzero(free), within
        count = min(sample.size, max(_ROWS, 4 * design.width))
        rows = np.arange(count) * sample.size // count
        if within is not None and count < sample.size:
            # An even stride could fall on the same alternative of every set.
            rows = np.sort(np.random.default_rng(0).choice(sample.size, count, replace=False))
        matrix = _matrix(design, values, rows, within)
        self.means = matrix.mean(axis=1)
        self.root = triangular_root([matrix]) / np.sqrt(count)
        noise = _noise(design, values, sample, rows)[self.free]
        if within is not None:  # rounding error goes by the size of what was subtracted
            whole, left = (np.linalg.norm(m, axis=1) for m in (design.matrix(values, rows), matrix))
            ratios = np.divide(whole, left, out=np.ones(design.width), where=left > 0)
            noise *= ratios.clip(1)[self.free]
        self.basis, self.relations = independent(self.root[:, self.free], noise)
        while self.relations and count < sample.size:
            relations = np.zeros((len(self.relations), design.width))
            relations[:, self.free] = list(self.relations.values())
            rows = exceptions(relations, design, values, sample.size, within)
            more = _matrix(design, values, rows, within)
            self.root = triangular_root([self.root.T, more / np.sqrt(count)])
            before = len(self.relations)
            self.basis, self.relations = independent(self.root[:, self.free], noise)
            if len(self.relations) >= before:
                break

    @property
    def redundant(self) -> np.ndarray:
        return self.free[list(self.relations)]

    def explanations(self, inside: str = "") -> list[str]:
        names = [self.design.names[column] for column in self.free]
        sentences = []
        for column, relation in self.relations.items():
            others = [names[at] for at in np.flatnonzero(relation) if at != column]
            if not others and inside:
                reason = f"does not vary within {inside}"
            elif not others:
                reason = "is zero on every row used"
            elif others == ["Intercept"]:
                reason = "is constant, and so collinear with `Intercept`"
            else:
                reason = f"is collinear with {quoted(others)}" + f" within {inside}" * bool(inside)
            sentences.append(f"`{names[column]}` {reason}")
        return sentences


def _matrix(
    design: Design, values: Values, rows: np.ndarray, within: np.ndarray | None
) -> np.ndarray:
    matrix = design.matrix(values, rows)
    if within is None:
        return matrix
    differences = matrix - design.matrix(values, within[rows])
    return np.where(np.abs(differences) > _NOISE * np.abs(matrix), differences, 0)


def exceptions(
    relations: np.ndarray, design: Design, values: Values, size: int, within: np.ndarray | None
) -> np.ndarray:
    """The rows that are furthest from satisfying each relation."""
    step = max(2**21 // design.width, 1)
    worst, rows = np.zeros(len(relations)), np.zeros(len(relations), dtype=int)
    for start in range(0, size, step):
        span = np.arange(start, min(start + step, size))
        gaps = np.abs(relations @ _matrix(design, values, span, within))
        rows = np.where(gaps.max(axis=1) > worst, span[gaps.argmax(axis=1)], rows)
        worst = np.maximum(worst, gaps.max(axis=1))
    return np.unique(rows)


def _noise(design: Design, values: Values, sample: Sample, rows: np.ndarray) -> np.ndarray:
    """A total that was stored in float32 equals the sum of its parts to only 7 digits."""
    noise = np.full(design.width, _NOISE)
    # Rounding is no error between a variable and its own powers, which share it.
    uses = Counter(name for factor in design.factors.values() for name in factor.variables)
    for product, span in zip(design.products, design.spans, strict=True):
        for factor, _ in product.factors:
            alone = factor.coding is None and all(uses[name] == 1 for name in factor.variables)
            single = alone and any(
                is_single(sample.table.column(name)) for name in factor.variables
            )
            if single and (values[factor.name][:, rows] % 1).any():
                noise[span] = _SINGLE_NOISE
    return noise
