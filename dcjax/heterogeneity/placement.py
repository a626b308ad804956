"""Where each group's nodes go: to its posterior's mean and covariance (Naylor and Smith 1982).

The moments come from the nodes as they stand, so no mode is sought and the step is repeated.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dcjax.heterogeneity.rules import Rule

# The share of the data's precision that draws are given. Wider draws keep their weights bounded.
_TEMPERING = 0.8


def _eigh(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if matrices.shape[-1] == 1:
        return matrices[..., 0], np.ones_like(matrices)
    sizes, axes = np.linalg.eigh(matrices)
    return sizes, axes


def _rebuilt(sizes: np.ndarray, axes: np.ndarray) -> np.ndarray:
    return np.einsum("...ik,...k,...jk->...ij", axes, sizes, axes)


class Placement(NamedTuple):
    """A node t goes to `centre + root @ t`. The leading axes are (classes, groups)."""

    centre: np.ndarray
    root: np.ndarray

    @classmethod
    def prior(cls, classes: int, groups: int, dimensions: int) -> Placement:
        root = np.tile(np.eye(dimensions), (classes, groups, 1, 1))
        return cls(np.zeros(root.shape[:-1]), root)

    def improved(self, rule: Rule, moments: np.ndarray, slack: float) -> tuple[Placement, float]:
        """With the nodes moved for groups that are off by over `slack`, and the share that are.

        That is measured as a Kullback-Leibler divergence, beyond what noise accounts for.
        """
        size = rule.dimensions
        known = np.isfinite(moments).all(axis=(-2, -1), keepdims=True)
        moments = np.where(known, moments, np.eye(size + 1))
        effective, mean = moments[..., 0, :1], moments[..., 0, 1:]
        sizes, axes = _eigh(moments[..., 1:, 1:] - mean[..., None] * mean[..., None, :])
        if rule.simulated:
            # A few draws with all the weight say little about the shape.
            sizes = (effective * sizes + size * _TEMPERING) / (effective + size)
            precision = (
                _TEMPERING * _rebuilt(1 / sizes, axes) + (1 - _TEMPERING) * self.root.mT @ self.root
            )
            sizes, axes = _eigh(precision)
            sizes, slack = 1 / sizes, slack * size + size * (size + 3) / rule.count * 2
        # Weight at the edge of the nodes means that the posterior lies beyond them.
        inside = np.abs(mean).max(axis=-1, keepdims=True) < (2.5 if rule.size > 6 else 1.5)
        sizes = sizes.clip(np.where(inside, 1 / 9, 1), 9)
        off = known[..., 0, 0] & ((mean**2 + sizes - 1 - np.log(sizes)).sum(axis=-1) > 2 * slack)
        if not off.any():
            return self, 0.0
        centre, root, old = self.centre.copy(), self.root.copy(), self.root[off]
        centre[off] += np.einsum("gij,gj->gi", old, mean[off])
        cov = _rebuilt(sizes[off], axes[off])
        root[off] = old * np.sqrt(cov) if size == 1 else old @ np.linalg.cholesky(cov)
        return Placement(centre, root), off.sum() / known.sum()
