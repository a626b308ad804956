"""Imports run one way, and built-in models use only the public API."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    "errors",
    "limits",
    "special",
    "definition",
    "data",
    "engine",
    "solvers",
    "diagnosis",
    "estimation",
    "heterogeneity",
    "inference",
    "report",
    "api",
    "sklearn",
    "__init__",
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_before_it(layer):
    paths = [*(ROOT / "dcjax").glob(f"{layer}.py"), *(ROOT / "dcjax" / layer).rglob("*.py")]
    assert paths
    used = {
        name.split(".")[1] for path in paths for name in imports(path) if name.startswith("dcjax.")
    }
    assert used <= set(LAYERS[: LAYERS.index(layer) + 1])
    assert not any(name.startswith("dcjax_models") for path in paths for name in imports(path))


def test_models_and_examples_use_only_the_public_api():
    paths = [*(ROOT / "models").glob("*.py"), *(ROOT / "examples").glob("*.py")]
    inside = [name for path in paths for name in imports(path) if name.startswith("dcjax.")]
    assert all(name.startswith("dcjax.special") for name in inside)
