"""Users' own parts, named in a config as "module:function" or "file.py:function", and their fingerprints."""

import ast
import datetime
import functools
import hashlib
import importlib
import importlib.util
import inspect
import json
import re
import runpy
import sys
import sysconfig
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fsim_jax import _checks

# Their functions go by name, so that an upgrade does not lock a study's folder.
_LIBRARIES = ("fsim_jax", "jax", "numpy", "optax", "scipy")


# For each plug-in's home that has been loaded: its names, and the digests that its files then had.
_loaded: dict[str, tuple[dict[str, Any], dict[str, str]]] = {}


def _is_users(module: Any) -> bool:
    """Whether its file is neither installed nor this library's."""
    path, folders = (
        getattr(module, "__file__", None),
        [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")],
    )
    installed = isinstance(path, str) and (path.startswith(tuple(folders)) or "site-packages" in Path(path).parts)
    return (
        isinstance(path, str)
        and path.endswith(".py")
        and not installed
        and module.__name__.split(".")[0] not in _LIBRARIES
    )


def _helpers(path: str, package: str | None, seen: dict[str, Any]) -> dict[str, Any]:
    """The user's own modules that a file imports, and that those import, by their files. The deepest come first."""
    for node in ast.walk(ast.parse(Path(path).read_bytes())):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
        if isinstance(node, ast.ImportFrom) and (package or not node.level):
            home = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = [home, *(f"{home}.{name}" for name in names)]
        for module in filter(_is_users, map(sys.modules.get, names)):
            if (file := str(module.__file__)) not in seen and file != path:  # type: ignore[union-attr]
                seen[file] = None
                _helpers(file, module.__package__, seen)  # type: ignore[union-attr]
                del seen[file]
                seen[file] = module
    return seen


def _sources(names: dict[str, Any]) -> dict[str, Any]:
    """The helpers of a loaded file or module."""
    path = names.get("__file__") or ""
    return _helpers(path, names.get("__package__"), {}) if path.endswith(".py") else {}


def _namespace(home: str) -> dict[str, Any]:
    """Loaded again once it or a helper has been edited, so that the code which runs is that of the fingerprint."""
    module = None if home.endswith(".py") else importlib.import_module(home)
    if module is not None and not _is_users(module):
        return vars(module)
    names, digests = _loaded.get(home, ({}, {}))
    if names and all(Path(path).exists() and file_digest(path) == digest for path, digest in digests.items()):
        return names
    for stale in [*_sources(names).values(), *filter(None, [module])] if names else ():
        # Bytecode is told from its source by the second, which a quick edit may share.
        Path(importlib.util.cache_from_source(str(stale.__file__))).unlink(missing_ok=True)
        importlib.reload(stale)
    names = runpy.run_path(home) if module is None else vars(module)
    _loaded[home] = names, {path: file_digest(path) for path in (names["__file__"], *_sources(names))}
    return names


def is_named(value: Any) -> bool:
    return isinstance(value, str) and ":" in value


def anchored(name: Any, folder: Path) -> Any:
    """A plug-in's file is found from the config's folder."""
    if isinstance(name, str) and ".py:" in name:
        path, function = name.rsplit(":", 1)
        return f"{(folder / path).resolve()}:{function}"
    return name


def resolve(role: str, name: Any, built_in: Mapping[str, Any]) -> Any:
    """A name gives the same object each time, until its file changes, so that `jit` finds its program again."""
    if callable(name):
        return name
    if not is_named(name):
        _checks.one_of(f"{role}, unless it is 'module:function',", name, built_in)
        return built_in[name]
    home, function = name.rsplit(":", 1)
    found = _namespace(home)
    if not callable(found.get(function)):
        raise ValueError(f"The {role} {name!r} names no function.{_checks.suggestion(function, found)}")
    return found[function]


def keywords(function: Callable[..., Any], skip: int) -> list[str] | None:
    """The names of a function's parameters after the first `skip`, or None if it takes any keyword."""
    parameters = inspect.signature(function).parameters
    return None if any(p.kind is p.VAR_KEYWORD for p in parameters.values()) else list(parameters)[skip:]


def label(value: Any) -> Any:
    """What stands for a setting in keys and tables: a plug-in goes by its name, wherever its file lies."""
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    if isinstance(value, datetime.date):
        return value.isoformat()
    return Path(value).name if isinstance(value, str) and ".py:" in value else value


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=label).encode()).hexdigest()


def file_digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def _used(value: Any, home: str) -> Any:
    """What stands for a function's global: a user's module is its file, and an installed function is its name."""
    if inspect.ismodule(value) and _is_users(value):
        return sorted(map(file_digest, [str(value.__file__), *_sources(vars(value))]))
    owner = getattr(value, "__module__", None)
    return value if owner == home or _is_users(sys.modules.get(owner or "")) else label(value)


def _content(value: Any, parents: tuple[int, ...] = ()) -> Any:
    """A function's code and the values that it uses, as text that is the same in every process."""
    if id(value) in parents or inspect.ismodule(value):
        return label(value) if callable(value) else ""
    parents, value = (*parents, id(value)), inspect.unwrap(value) if callable(value) else value
    if inspect.isfunction(value):
        if str(value.__module__).split(".")[0] in _LIBRARIES and value.__qualname__.isidentifier():
            return value.__name__
        around = inspect.getclosurevars(value)
        used = [_used(v, value.__module__) for v in around.globals.values()]
        value = [value.__code__, value.__defaults__, value.__kwdefaults__, around.nonlocals, used]
    elif inspect.iscode(value):
        value = [value.co_code.hex(), value.co_names, value.co_consts]
    elif isinstance(value, functools.partial):
        value = [value.func, value.args, value.keywords]
    elif inspect.ismethod(value):
        value = [value.__func__, value.__self__]
    elif callable(value) and inspect.isfunction(type(value).__call__):
        value = [type(value).__call__, repr(value), getattr(value, "__dict__", None)]
    elif isinstance(value, np.ndarray | jax.Array) and not jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = repr(value.tolist())
    if isinstance(value, list | tuple | dict):
        return [_content(part, parents) for part in (list(value.items()) if isinstance(value, dict) else value)]
    return re.sub(r" at 0x\w+", "", repr(sorted(value, key=repr) if isinstance(value, set | frozenset) else value))


def fingerprint(part: Any) -> Any:
    """Changes when a named part's file or its helpers' do, or a function's code and the values that it uses."""
    if not is_named(part):
        return _content(part)
    home, function = part.rsplit(":", 1)[0], inspect.unwrap(resolve("plug-in", part, {}))
    if home.split(".")[0] in _LIBRARIES:
        return part
    paths = [_namespace(home).get("__file__"), inspect.isfunction(function) and inspect.getfile(function)]
    helpers = _sources(_namespace(home)) if home in _loaded else {}
    return [file_digest(path) for path in paths if path] + sorted(map(file_digest, helpers))


def first_fingerprint(part: Any) -> str:
    """A plug-in's fingerprint in the folders of release 0.1.0. It must never change."""
    if not (callable(part) or is_named(part)):
        return ""
    function = inspect.unwrap(resolve("plug-in", part, {}))
    if not inspect.isfunction(function):
        return repr(function)
    if function.__module__ == "fsim_jax.simulation.curves":
        # The package's own simulators have been edited since, so the digests that they had are stored.
        stored = json.loads(Path(__file__).with_name("first_fingerprints.json").read_text())
        return stored.get("file" if is_named(part) else f"{function.__name__} 3.{sys.version_info.minor}", "")
    if is_named(part):
        return file_digest(inspect.getfile(function))
    around, code = inspect.getclosurevars(function), function.__code__
    values = [function.__defaults__, function.__kwdefaults__, *around.nonlocals.values(), *around.globals.values()]
    constants = [c for c in code.co_consts if not inspect.iscode(c)]
    plain = [v for v in values if not callable(v) and not inspect.ismodule(v)]
    return hashlib.sha256(repr((code.co_code, code.co_names, constants, plain)).encode()).hexdigest()
