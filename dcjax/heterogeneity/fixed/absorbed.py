"""What fixed effects absorb: columns of their index, and a constant that lives elsewhere."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dcjax.diagnosis.rank import independent, triangular_root
from dcjax.engine import run
from dcjax.engine.blocks import Source
from dcjax.engine.objective import each_unit
from dcjax.engine.tracing import Bound
from dcjax.errors import IdentificationWarning, Note, quoted
from dcjax.estimation.problem import Problem
from dcjax.estimation.signature import shift_of
from dcjax.heterogeneity.fixed.ways import Ways

_ROWS = 8192
_SAFE = 1e-2  # variation within groups, over a column's size, at which nothing cancels
_NOISE = 1e-12


class Within(NamedTuple):
    root: np.ndarray  # of the second moments of what the effects leave of the columns
    relations: dict[int, np.ndarray]  # by the column that is redundant
    means: np.ndarray | None  # by group: what to take from the columns, if anything need be


def _demeaned(matrix: np.ndarray, ways: Ways) -> tuple[np.ndarray, np.ndarray]:
    ones, means, rest = np.ones(matrix.shape[1]), np.zeros((ways.size, len(matrix))), matrix
    for _ in range(2):  # the second pass removes the error of the first
        means = means + ways.project(ones, ways.sums(rest))
        rest = matrix - ways.spread(means)
    return rest, means


def examine(plain: Problem, name: str, ways: Ways, live: np.ndarray, free: np.ndarray) -> Within:
    """The rank of the `free` columns within groups. A few groups usually show that it is full."""
    design, columns = plain.formulas().designs[name], np.flatnonzero(free)
    if not len(columns):
        return Within(np.eye(design.width), {}, None)
    main = ways.codes[ways.largest]
    enough = np.searchsorted(ways.counts[ways.spans[ways.largest]].cumsum(), _ROWS + 8 * len(free))
    rows = np.flatnonzero(live & (main <= enough))
    if len(rows):
        matrix = design.matrix(plain.values, rows)[columns]
        codes = [np.unique(each[rows], return_inverse=True) for each in ways.codes]
        some = Ways([each for _, each in codes], [len(labels) for labels, _ in codes])
        found = some.solve(np.ones(len(rows)), some.counts * 1.0, some.sums(matrix), 1e-8)
        assert found is not None
        root, norms = triangular_root([matrix - some.spread(found)]), np.linalg.norm(matrix, axis=1)
        if norms.all() and np.linalg.svd(root / norms, compute_uv=False)[-1] > _SAFE:
            return Within(_among(root / np.sqrt(len(rows)), columns, design.width), {}, None)
    rows = np.flatnonzero(live)
    matrix = design.matrix(plain.values, rows)[columns]
    rest, means = _demeaned(matrix, ways.keeping(rows))
    root = triangular_root([rest])
    # Rounding error goes by the size of what was subtracted.
    errors, norms = _NOISE * np.linalg.norm(matrix, axis=1), np.linalg.norm(root, axis=0)
    errors = np.maximum(
        errors, 1e-7 * norms * (matrix == matrix.astype(np.float32)).all(1) * (matrix % 1).any(1)
    )
    root[:, norms <= errors] = 0
    relations = {}
    for at, relation in independent(root, errors / np.maximum(norms, 1e-300)).relations.items():
        relations[int(columns[at])] = full = np.zeros(design.width)
        full[columns] = relation
    by_column = np.zeros((ways.size, design.width))
    by_column[:, columns] = means
    return Within(_among(root / np.sqrt(len(rows)), columns, design.width), relations, by_column)


def _among(root: np.ndarray, columns: np.ndarray, width: int) -> np.ndarray:
    whole = np.zeros((width, width))
    whole[np.ix_(columns, columns)] = root
    return whole


def absorbed_note(relations: dict[int, np.ndarray], names: list[str], ways: str) -> Note:
    reasons = []
    for column, relation in relations.items():
        others = [names[at] for at in np.flatnonzero(relation) if at != column]
        together = f"collinear with {quoted(others)} and" if others else "absorbed by"
        reasons.append(f"`{names[column]}` is {together} the effects of {ways}")
    more = f"; and {len(reasons) - 10} more" if len(reasons) > 10 else ""
    verdict = "It is omitted." if len(reasons) == 1 else "They are omitted."
    return Note(f"{'; '.join(reasons[:10])}{more}. {verdict}", IdentificationWarning)


def other_constant(plain: Problem, name: str, given: np.ndarray) -> tuple[int, np.ndarray] | None:
    """A parameter that the effects make redundant, as they do the first of some cut points.

    With it comes the natural change that, together with a unit more of the index, changes nothing.
    """
    layout, start, form = plain.layout, plain.natural(plain.starts[0]), plain.formulas()
    candidates = []
    for slot, span in layout:
        whole = np.zeros(len(start))
        whole[span] = 1
        if slot.argument in form.model.indices:
            ones = [at for at in range(span.start, span.stop) if plain.sources[at] == ()]
            candidates += [np.eye(1, len(start), at)[0] for at in ones[:1] if slot.argument != name]
        elif np.isinf([slot.kind.lower, slot.kind.upper]).all():
            candidates.append(whole)
    assert plain.row_blocks is not None

    def values(natural: np.ndarray, shift: float) -> np.ndarray:
        assert plain.row_blocks is not None
        blocks = plain.row_blocks.first().adding({shift_of(name): Source.of(np.array([shift]))})
        kernel = Bound(each_unit, form.loglik())
        return run.gathered(kernel, (layout.unconstrain(natural),), blocks)[0]

    for change in (sign * each for each in candidates for sign in (1, -1)):
        if not given[change != 0].any():
            before = values(start, 0.0)
            moved = not np.allclose(values(start, 1.0), before, 1e-12, 0)
            if moved and np.allclose(values(start + change, 1.0), before, 1e-10, 1e-12):
                return int(np.flatnonzero(change)[0]), change
    return None
