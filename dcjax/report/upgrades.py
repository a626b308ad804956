"""Bring what an earlier format version holds up to the current one."""

from __future__ import annotations

from typing import Any


def upgraded(content: dict[str, Any], version: int) -> dict[str, Any]:
    if version < 2 and "formulas" in content:  # which had no choice sets or panels
        content["formulas"] |= {"derived": {}, "shared": [], "alternatives": None, "wrappers": []}
    return content
