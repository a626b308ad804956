"""The rank of a problem's designs, and the columns that it must do without."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dcjax.data.design import Design, Values
from dcjax.data.sample import Sample
from dcjax.definition.likelihood import Likelihood
from dcjax.diagnosis import rank as ranks
from dcjax.diagnosis.rank import Rank
from dcjax.errors import IdentificationWarning, Note
from dcjax.estimation.problem import Problem


class _Index(NamedTuple):
    """An index's design on the rows that it is seen on, less the rows `within`, if any."""

    name: str
    span: slice
    design: Design
    values: Values
    sample: Sample
    within: np.ndarray | None


def _indices(problem: Problem) -> Iterator[_Index]:
    form, groups = problem.formulas(), problem.groups
    for slot, span in problem.layout:
        name, sample, values = slot.argument, problem.sample, problem.values
        design, index = form.designs.get(name), form.model.indices.get(name)
        if design is None or not design.width:
            continue
        if name in problem.selectors:
            chosen = problem.outcomes[problem.selectors[name][1]].values == 1
            sample, values = (
                sample.keeping(chosen),
                {n: values[n][..., chosen] for n in design.factors},
            )
        within = groups.first[groups.codes] if groups and index and index.within else None
        yield _Index(name, span, design, values, sample, within)


def examine(problem: Problem) -> None:
    """Omit collinear columns, and find for each index the coefficients that make it 1."""
    for name, span, design, values, sample, within in _indices(problem):
        found: dict[bytes, Rank] = {}
        constant = problem.constants[name] = np.zeros(len(problem.fixed))
        for start in range(span.start, span.stop, design.width):  # each entry of a vector index
            entry = slice(start, start + design.width)
            free = ~problem.fixed[entry]
            if free.tobytes() not in found:
                found[free.tobytes()] = rank = Rank(design, values, sample, free, within)
                if rank.relations:
                    problem.notes.append(_collinear_note(rank, name, problem.formulas().model))
            rank = found[free.tobytes()]
            problem.omitted[start + rank.redundant] = True
            for at, relation in zip(rank.redundant, rank.relations.values(), strict=True):
                problem.relations[int(start + at)] = full = np.zeros(len(constant))
                full[start + rank.free] = relation
            problem.roots.append((entry, rank.root))
            if within is None:
                constant[start + rank.free] = rank.basis @ (rank.means[rank.free] @ rank.basis)
            for at, names in enumerate(design.variables, start):
                problem.sources[at] = tuple(n for n in names if n not in problem.derived.constants)


def _collinear_note(rank: Rank, index: str, model: Likelihood) -> Note:
    place = f"In `{index}`, " if len(model.indices) > 1 else ""
    inside = "" if rank.within is None else "choice sets" if model.sets else f"`{model.group}`"
    reasons = rank.explanations(inside)
    more = f"; and {len(reasons) - 10} more" if len(reasons) > 10 else ""
    verdict = "It is omitted." if len(reasons) == 1 else "They are omitted."
    column = model.sets and model.sets.alternative
    if model.sets and any("not vary" in each and f"{column}[" not in each for each in reasons):
        verdict += (
            " What all alternatives share cancels from the probabilities, so interact it with the "
            f"alternative, as in `income:{column or 'alternative'}`."
        )
    return Note(f"{place}{'; '.join(reasons[:10])}{more}. {verdict}", IdentificationWarning)


def exceptions(pilot: Problem, share: Problem) -> np.ndarray:
    """The positions of a share's rows that most defy the relations among the pilot's columns."""
    positions = [np.zeros(0, int)]
    for _, span, design, values, sample, within in _indices(share):
        own = [r[span] for at, r in pilot.relations.items() if span.start <= at < span.stop]
        if own and sample.size:
            # A relation lies in one entry of a vector index, and all entries have one design.
            relations = np.reshape(own, (len(own), -1, design.width)).sum(axis=1)
            rows = ranks.exceptions(relations, design, values, sample.size, within)
            positions.append(sample.positions[rows])
    return np.concatenate(positions)
