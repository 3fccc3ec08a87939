"""Imports point downward only."""

import ast
from pathlib import Path

import fsim_jax

LAYERS = [
    {"core"},
    {"_checks", "_files"},
    {"_dates", "_grids", "functions", "datasets"},
    {"preprocessing", "series"},
    {"estimators", "tables"},
    {"storage", "evaluation", "plots", "simulation"},
    {"report"},
    {"cli"},
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_point_downward():
    root = Path(fsim_jax.__file__).parent
    for path in set(root.rglob("*.py")) - set(root.glob("__*.py")):
        own = path.relative_to(root).parts[0].removesuffix(".py")
        for package, part, *_ in (f"{name}.".split(".") for name in imported(path)):
            assert own != "core" or package not in ("sklearn", "pandas", "pathlib", "rich"), path
            if package == "fsim_jax" and part not in (own, "", "__version__"):
                assert LEVEL[part] < LEVEL[own], f"{path} imports {part}"
