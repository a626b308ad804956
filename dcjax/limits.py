"""Limits of size, checked before anything large is allocated."""

from __future__ import annotations

import os

from dcjax.errors import LimitError

# Past this many parameters one Newton step takes minutes.
MOST_PARAMETERS = 5_000
MOST_DRAWS = 2**17  # for one observation, over all dimensions


def memory() -> float:
    """Bytes of physical memory. Windows has no `sysconf`, so no limit is set there."""
    if not hasattr(os, "sysconf"):
        return float("inf")
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def require_memory(numbers: float, what: str, remedy: str) -> None:
    """Refuse to hold so many float64 numbers if they would take most of the machine's memory."""
    if 8 * numbers > 0.7 * memory():
        raise LimitError(
            f"{what} would need {8 * numbers / 1e9:,.1f} GB, and this machine has "
            f"{memory() / 1e9:,.1f} GB in all. {remedy}"
        )
