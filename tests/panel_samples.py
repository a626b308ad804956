"""Panels with known parameters, and the published fixed effects formulas with explicit dummies."""

import numpy as np
import pandas as pd
from scipy import stats

COLUMNS = ["x", "d"]


def make_panel(groups=60, periods=8, seed=0):
    """Slopes of 1 and -0.5, with effects that are correlated with `x`."""
    random = np.random.default_rng(seed)
    ids, rows = np.arange(groups).repeat(periods), groups * periods
    effect = random.normal(size=groups)[ids]
    x, d = effect / 2 + random.normal(size=rows), random.integers(0, 2, rows)
    index = effect + x - 0.5 * d
    latent = index + random.logistic(size=rows)
    columns = {
        "id": ids,
        "t": np.tile(np.arange(periods), groups),
        "x": x,
        "d": d,
        "y": (latent > 0) * 1,
        "grade": np.digitize(latent, [-1, 1]),
        "count": random.poisson(np.exp(index - 1)),
        "wage": index + random.normal(size=rows),
        "spell": random.exponential(np.exp(-index)),
        "female": random.integers(0, 2, groups)[ids],
        "copies": random.integers(1, 4, groups)[ids],
        "firm": random.integers(0, 12, rows),
        "region": random.integers(0, 4, rows),
    }
    return pd.DataFrame(columns)


def changing(data, ways=("id",)):
    """The rows of the groups in which `y` takes both values."""
    keep = np.all([data.groupby(way).y.transform("nunique") > 1 for way in ways], axis=0)
    return data if keep.all() else changing(data[keep], ways)


def dummies(data, ways):
    each = [pd.get_dummies(data[way], drop_first=way != ways[0], dtype=float) for way in ways]
    return np.hstack(each)


class Binary:
    """Fernandez-Val and Weidner (2016), section 4, for P(y = 1) = F(index), in NumPy.

    A panel with `lags` must be balanced and sorted by id and period.
    """

    def __init__(self, link, data, ways=("id",), columns=COLUMNS, lags=0):
        self.law = {"logit": stats.logistic, "probit": stats.norm}[link]
        self.rows, self.data, self.ways, self.lags = len(data), changing(data, ways), ways, lags
        self.x, self.y = self.data[columns].to_numpy(float), self.data.y.to_numpy()
        self.dummies = dummies(self.data, ways)
        self.plain = self.maximum(np.hstack([self.x, self.dummies]), 0.0)[: len(columns)]

    def terms(self, index):
        """H = f / (F (1 - F)), the information H f, the score, and the first two slopes of f."""
        chance, f = self.law.cdf(index), self.law.pdf(index)
        h = f / (chance * self.law.sf(index))
        if self.law is stats.norm:
            slope, bend = -index * f, (index**2 - 1) * f
        else:
            slope, bend = f * (1 - 2 * chance), f * (1 - 6 * f)
        return h, h * f, h * (self.y - chance), slope, bend

    def maximum(self, design, offset):
        values = np.zeros(design.shape[1])
        for _ in range(200):
            _, weight, score, *_ = self.terms(offset + design @ values)
            step = np.linalg.solve(design.T * weight @ design, design.T @ score)
            values += step / max(1, np.abs(step).max())
            if np.abs(step).max() < 1e-11:
                return values
        raise AssertionError("Scoring did not converge.")

    def index(self, beta):
        return self.x @ beta + self.dummies @ self.maximum(self.dummies, self.x @ beta)

    def projected(self, values, weight):
        weighted = self.dummies.T * weight
        return self.dummies @ np.linalg.solve(weighted @ self.dummies, weighted @ values)

    def per_information(self, weight, ways):
        by = pd.Series(weight, self.data.index).groupby
        return sum(1 / by(self.data[way]).transform("sum").to_numpy() for way in ways)

    def earlier(self, score):
        by, total = pd.Series(score).groupby(self.data.id.to_numpy()), np.zeros(len(score))
        for lag in range(1, self.lags + 1):
            periods = by.transform("size")
            total += (by.shift(lag).fillna(0) * periods / (periods - lag)).to_numpy()
        return total

    def bias(self, beta):
        h, weight, score, slope, _ = self.terms(self.index(beta))
        within = self.x - self.projected(self.x, weight)
        terms = self.per_information(weight, self.ways) * h * slope / 2
        terms += self.per_information(weight, ["id"]) * self.earlier(score) * weight
        return -np.linalg.solve(within.T * weight @ within, within.T @ terms)

    def effect(self, beta, corrected=True):
        """Of the first column, averaged over all rows: those left out count as zero."""
        index = self.index(beta)
        h, weight, score, slope, bend = self.terms(index)
        psi = self.projected(beta[0] * slope / weight, weight)
        bias = self.per_information(weight, self.ways) @ (beta[0] * bend - psi * h * slope) / 2
        left = beta[0] * slope - psi * weight
        bias += self.per_information(weight, ["id"]) @ (self.earlier(score) * left)
        return (beta[0] * self.law.pdf(index).sum() - corrected * bias) / self.rows


def make_dynamic(groups=60, periods=10, seed=0):
    """A probit with 0.8 times the last outcome. `before` is blank in the first period."""
    random = np.random.default_rng(seed)
    effect, x = random.normal(0, 0.5, groups), random.normal(size=(periods + 1, groups))
    y = [random.random(groups) < 0.5]
    for each in x[1:]:
        y.append(effect - 0.4 + 0.5 * each + 0.8 * y[-1] + random.normal(size=groups) > 0)
    ids, t = np.divmod(np.arange(x.size), periods + 1)
    data = pd.DataFrame({"id": ids, "t": t, "x": x.T.ravel(), "y": np.transpose(y).ravel() * 1})
    return data.assign(before=data.groupby("id").y.shift())
