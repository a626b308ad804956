"""Which kind of batch evaluates a scenario's contrasts, and which of them can share one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dcjax.inference.contrasts import Batch, Contrast
from dcjax.inference.scenario import Scenario
from dcjax.inference.set_contrasts import SetBatch


class Summed(Batch):
    """Contrasts of a prediction that is a sum over passes, each with inputs of its own."""

    def __init__(self, base: Scenario, contrasts: Sequence[Contrast]) -> None:
        self.base, self.contrasts, self.positions = base, contrasts, list(range(len(contrasts)))

    def _sum(self, evaluate: Callable[[Batch], Any]) -> Any:
        base = self.base
        totals: list[Any] = [None] * len(self.contrasts)
        assert base.predictor.passes is not None
        once = replace(base.predictor, passes=None)
        for extra in base.predictor.passes(base.sample):
            for batch in batches(replace(base, predictor=once, extra=extra), self.contrasts):
                for at, parts in zip(
                    batch.positions, zip(*evaluate(batch), strict=True), strict=True
                ):
                    totals[at] = (
                        parts if totals[at] is None else tuple(map(np.add, totals[at], parts))
                    )
        return [np.array(each) for each in zip(*totals, strict=True)]

    def averages(self, working: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._sum(lambda batch: batch.averages(working))

    def by_row(self, working: np.ndarray) -> np.ndarray:
        return self._sum(lambda batch: [batch.by_row(working)])[0]

    def spread_by_row(self, working: np.ndarray, root: np.ndarray) -> list[np.ndarray]:
        return self._sum(lambda batch: batch.spread_by_row(working, root))


def batches(base: Scenario, contrasts: Sequence[Contrast]) -> Iterator[Batch]:
    """One at a time, so that only one patch that varies by row is in memory."""
    if base.shared is not None:
        raise base.shared.refuse("A result for each row")
    if base.predictor.passes is not None:
        yield Summed(base, contrasts)
        return
    shared: dict[tuple[int, int], Batch] = {}
    for position, contrast in enumerate(contrasts):
        batch = (SetBatch if base.predictor.by_set else Batch)(base, contrast, position)
        if batch.form is None:
            yield batch
        elif shared.setdefault(batch.form, batch) is not batch:
            shared[batch.form].absorb(batch)
    yield from shared.values()


def plain_batch(scenario: Scenario) -> Batch:
    """The prediction itself."""
    return next(batches(scenario, [Contrast(((1.0, scenario),))]))
