"""How well predicted probabilities sort the outcomes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from dcjax.definition.outcomes import MOST_LEVELS
from dcjax.errors import LimitError, SpecificationError
from dcjax.inference.estimated import Estimated
from dcjax.inference.predictions import fitted
from dcjax.inference.scenario import Scenario, choose_predictor


def choices_made(estimated: Estimated) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's choice set, the rows that were chosen, and their weights."""
    problem = estimated.problem
    assert problem.sets is not None
    picked = np.flatnonzero(problem.outcomes[0].values == 1)
    weights = np.ones(len(picked)) if problem.weights is None else problem.weights.values[picked]
    return problem.sample.codes(problem.sets.situation)[0], picked, weights


def likeliest(sets: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """1 on the likeliest row of each set, shared among any that tie."""
    top = np.zeros(sets.max() + 1)
    np.maximum.at(top, sets, chances)
    best = chances >= top[sets] - 1e-12
    return best / np.bincount(sets, best)[sets]


class Scored(NamedTuple):
    """Each row's outcome as the position of its level, its probabilities, and its weight."""

    outcomes: np.ndarray
    probabilities: np.ndarray  # (levels, rows)
    weights: np.ndarray
    levels: tuple

    @classmethod
    def of(cls, estimated: Estimated, binary: bool = False) -> Scored:
        problem = estimated.problem
        if problem.sets is not None and not binary:
            return cls._of_sets(estimated)
        levels = problem.outcomes[0].levels if len(problem.outcomes) == 1 else None
        if (
            problem.sets
            or not levels
            or "probability" not in problem.predictors
            or (binary and len(levels) > 2)
        ):
            needed = "a binary outcome" if binary else "an outcome with levels"
            raise SpecificationError(f"This needs a model of the probability of {needed}.")
        chances = fitted(estimated, "probability")
        chances = np.vstack([1 - chances, chances]) if len(chances) == 1 else chances
        weights = (
            np.ones(problem.sample.size) if problem.weights is None else problem.weights.values
        )
        return cls(problem.outcomes[0].values.astype(int), chances, weights, levels)

    @classmethod
    def _of_sets(cls, estimated: Estimated) -> Scored:
        problem = estimated.problem
        menus = Scenario.of(problem, choose_predictor(problem, "probability")).menus
        assert menus is not None
        if len(menus.labels) > MOST_LEVELS:
            raise LimitError(f"A table of choices takes at most {MOST_LEVELS} alternatives.")
        sets, picked, weights = choices_made(estimated)
        chances = np.zeros((len(menus.labels), len(picked)))
        chances[menus.codes, sets] = fitted(estimated, "probability")[0]
        return cls(menus.codes[picked], chances[:, sets[picked]], weights, menus.labels)

    def mean(self, values: np.ndarray, rows: np.ndarray | slice = slice(None)) -> float:
        return float(np.average(values[rows], weights=self.weights[rows]))


@dataclass(frozen=True)
class PredictionTable:
    """Actual outcomes in the rows of `table` and predicted ones in its columns.

    The rates are shares, and those other than `correct` take the last level as the event.
    """

    table: pd.DataFrame
    correct: float
    sensitivity: float
    specificity: float
    positive_predictive: float
    negative_predictive: float

    def __repr__(self) -> str:
        rates = {name: value for name, value in vars(self).items() if name != "table"}
        shown = list(rates.items())[: 5 if len(self.table) == 2 else 1]
        lines = [f"{name.replace('_', ' ').capitalize()}: {value:.2%}" for name, value in shown]
        return "\n".join([self.table.to_string(), *lines])


def prediction_table(scored: Scored, threshold: float | None) -> PredictionTable:
    size = len(scored.levels)
    if threshold is not None and (size > 2 or not 0 <= threshold <= 1):
        raise SpecificationError("A `threshold` is a probability, and needs a binary outcome.")
    if size == 2:
        predicted = scored.probabilities[1] >= (0.5 if threshold is None else threshold)
    else:
        predicted = scored.probabilities.argmax(axis=0)
    counts = np.bincount(size * scored.outcomes + predicted, scored.weights, size**2).reshape(
        size, size
    )
    table = pd.DataFrame(
        counts if (counts % 1).any() else counts.astype(int),
        pd.Index(scored.levels, name="actual"),
        pd.Index(scored.levels, name="predicted"),
    )
    hits, rejections = counts[-1, -1], counts[:-1, :-1].sum()
    parts = [counts.trace(), hits, rejections, hits, rejections]
    wholes = [
        counts.sum(),
        counts[-1].sum(),
        counts[:-1].sum(),
        counts[:, -1].sum(),
        counts[:, :-1].sum(),
    ]
    return PredictionTable(
        table, *(float(p / w) if w else np.nan for p, w in zip(parts, wholes, strict=True))
    )


def roc(scored: Scored) -> pd.DataFrame:
    """The curve at each distinct probability, taken as a threshold from the highest down."""
    thresholds, ranks = np.unique(-scored.probabilities[1], return_inverse=True)
    rates = {}
    for name, level in (("false_positive_rate", 0), ("sensitivity", 1)):
        counts = np.bincount(ranks, scored.weights * (scored.outcomes == level)).cumsum()
        rates[name] = np.append(0, counts / counts[-1])
    return pd.DataFrame({"threshold": np.append(np.inf, -thresholds), **rates})


def roc_area(curve: pd.DataFrame) -> float:
    return float(np.trapezoid(curve.sensitivity, curve.false_positive_rate))
