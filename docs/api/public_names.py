"""What counts as public, for the API reference and for the test of its docstrings."""

import inspect
from types import ModuleType
from typing import Any

import fsim_jax


def _is_ours(value: Any) -> bool:
    return callable(value) and str(getattr(value, "__module__", None)).startswith("fsim_jax.")


def _exports(module: ModuleType) -> dict[str, Any]:
    """The names in `__all__`, or else those that the module or its namesakes in a sub-package define."""
    if hasattr(module, "__all__"):
        return {name: getattr(module, name) for name in module.__all__}
    ending = module.__name__.removeprefix("fsim_jax.")
    return {
        name: value
        for name, value in vars(module).items()
        if not name.startswith("_") and _is_ours(value) and value.__module__.endswith(ending)
    }


def methods(value: Any) -> dict[str, Any]:
    """A class's public methods, with those that it inherits from this package but not from others."""
    members = inspect.getmembers(value, _is_ours) if inspect.isclass(value) else []
    return {name: member for name, member in members if not name.startswith("_")}


def sections() -> dict[str, dict[str, Any]]:
    """Objects by their dotted names: a section for each public module, and one for the types that only results have."""
    found = {}
    for module in (fsim_jax, *filter(inspect.ismodule, _exports(fsim_jax).values())):
        exports = _exports(module).items()
        found[module.__name__] = {
            f"{module.__name__}.{name}": value for name, value in exports if not inspect.ismodule(value)
        }
    named = [value for section in found.values() for value in section.values()]
    functions = [value for value in named if callable(value) and not inspect.isclass(value)]
    functions += [method for value in named for method in methods(value).values()]
    results = {inspect.signature(function).return_annotation for function in functions}
    unnamed = [kind for kind in results if inspect.isclass(kind) and _is_ours(kind) and kind not in named]
    unnamed.sort(key=lambda kind: kind.__name__)
    return found | {"Result types": {f"{kind.__module__}.{kind.__name__}": kind for kind in unnamed}}
