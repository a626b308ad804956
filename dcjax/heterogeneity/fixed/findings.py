"""The estimated effects, normalised and kept with the fit, and what its summary says of them."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dcjax.errors import DataError, Note, counted, listing, quoted
from dcjax.estimation.optimum import Optimum
from dcjax.heterogeneity.fixed.limits import Limits
from dcjax.heterogeneity.fixed.links import connected
from dcjax.heterogeneity.fixed.ways import Ways

if TYPE_CHECKING:
    from dcjax.heterogeneity.fixed.problem import FixedProblem


def left_out(names: tuple, ways: Ways, limits: Limits) -> list[Note]:
    if not limits.live.any():
        raise DataError(
            f"No group of {quoted(names)} has a finite effect: within each, the outcome never "
            "changes or is always at an extreme. Check that its groups have several rows."
        )
    counts = [int((limits.rounds[span] > 0).sum()) for span in ways.spans]
    groups = [
        f"{counted(n, 'group')} of `{way}`" for n, way in zip(counts, names, strict=True) if n
    ]
    sentences = []
    if groups:
        sentences.append(
            f"{listing(groups)} {'has' if sum(counts) == 1 else 'have'} no finite effect, because "
            "the outcome never changes from an extreme."
        )
    if limits.apart.size:
        rows = counted(limits.apart.shape[1], "row")
        sentences.append(f"The effects of both ways together fit {rows} with certainty.")
    if not sentences:
        return []
    lost = int((~limits.kept).sum())
    if lost:
        sentences.append(f"That leaves out {counted(lost, 'row')}.")
    if limits.pinned is not None:
        rows = counted(int((limits.pinned != 0).sum()), "such row")
        sentences.append(f"The fit keeps {rows}, for the other parameters.")
    return [Note(" ".join(sentences))]


def with_effects(problem: FixedProblem, optimum: Optimum, correction: str) -> Optimum:
    ways, limits, working = problem.objective.ways, problem.limits, optimum.working
    effects, slopes = problem.objective.effects(working)
    if problem.means is not None:
        effects, slopes = effects - problem.means @ working, slopes - problem.means
    live = limits.live[limits.kept]
    linked = ways if live.all() else ways.keeping(live)
    finite, notes, names = limits.rounds == 0, list(optimum.notes), problem.form.absorbed
    count, sets = int(finite.sum()), []
    for way in range(1, len(ways)):
        first, second = connected(linked, way)
        sets.append(np.concatenate([first, second]))
        # In each connected set the first group of a later way has no effect of its own.
        labels, bases = np.unique(second, return_index=True)
        offsets = np.zeros(labels.max() + 2)
        offsets[labels] = effects[ways.spans[way]][bases]
        effects[ways.spans[way]] -= offsets[second]
        effects[ways.spans[0]] += offsets[first]
        count -= (separate := int((labels >= 0).sum()))
        if separate > 1:
            pair = quoted([names[0], names[way]])
            text = f"{pair} fall into {separate:,} sets that no row connects."
            notes.append(Note(f"{text} Effects can be compared only within a set."))
    effects[~finite] = limits.sides[~finite] * np.inf
    rows, sides = limits.apart
    pairs, places = np.unique(problem.all_ways.keeping(rows).cells, return_index=True)
    problem.form.state.update(
        effects=effects,
        slopes=slopes,
        anchor=working,
        rounds=limits.rounds,
        sets=sets,
        far=limits.far,
        apart=(pairs, sides[places]),
    )
    facts = [
        (f"Groups of {name}", f"{finite[span].sum():,} used, {(~finite[span]).sum():,} dropped")
        for name, span in zip(names, ways.spans, strict=True)
    ]
    return replace(
        optimum,
        absorbed=count,
        notes=notes,
        facts=[*facts, ("Bias correction", correction)],
        measures={"groups_used": int(finite.sum()), "groups_dropped": int((~finite).sum())},
        state=problem.form.state,
    )
