"""Regression of a number on a curve through a functional single index, on JAX."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `fsim --help` and a script that needs one function pay for nothing else.
_HOMES = {
    "functions.smoothing": ["knn_cv", "loo_cv", "nadaraya_watson"],
    "functions.index": ["grid_search", "refine_index", "smooth_cv"],
    "functions.survival": ["censoring_weights", "kaplan_meier"],
    "functions.time_varying": ["time_varying_cv", "time_varying_nadaraya_watson"],
    "core.refine": ["Status"],
    "estimators.base": ["ExtrapolationWarning"],
    "estimators.functional_kernel": ["FunctionalKernelRegressor"],
    "estimators.single_index": ["SingleIndexRegressor"],
    "estimators.time_varying": ["TimeVaryingSingleIndexRegressor"],
    "preprocessing": ["CurveTransformer"],
    "storage": ["load", "save"],
    "tables": ["read_table"],
    "simulation.runner": ["run_study"],
    "series": ["cut_series"],
    "evaluation": ["backtest"],
}
_MODULES = ["datasets", "plots", "simulation"]
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}

__all__ = [*_HOME_OF, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOME_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
