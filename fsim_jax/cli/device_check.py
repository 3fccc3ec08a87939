"""`fsim check`: the same work on the device that JAX found and on the CPU, compared and timed."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

import fsim_jax as fj
from fsim_jax.core.index.starts import sign_patterns
from fsim_jax.core.numerics import devices


class Trial(NamedTuple):
    work: str
    run: Callable[[], Any]
    tolerance: float
    """As a share of the largest result."""


class Outcome(NamedTuple):
    work: str
    seconds: float
    cpu_seconds: float | None = None
    speed_up: float | None = None
    difference: float | None = None
    agrees: bool | None = None


def _trials() -> list[Trial]:
    rng, candidates, (X, y, grid, _) = np.random.default_rng(0), sign_patterns(8), fj.datasets.load_tecator()
    features = rng.normal(size=(1000, 8))
    response, widths = np.sin(features[:, 0] - features[:, 1]) + rng.normal(size=1000), np.linspace(0.1, 2, 20)

    def search(dtype: str) -> Any:
        return fj.grid_search(candidates, features.astype(dtype), response.astype(dtype), widths).cv

    name = f"search of {len(candidates):,} candidates by {len(widths)} bandwidths"
    return [
        Trial(f"{name}, float64", lambda: search("float64"), 1e-8),
        Trial(f"{name}, float32", lambda: search("float32"), 1e-4),
        Trial("fit and intervals on Tecator", lambda: fj.predict_interval(fj.fit(X[:160], y[:160], grid), X), 1e-5),
    ]


def _timed(run: Callable[[], Any]) -> tuple[np.ndarray, float]:
    """The second call, which compiles nothing."""
    jax.block_until_ready(run())
    start = time.perf_counter()
    return np.asarray(run()), time.perf_counter() - start


def _outcome(trial: Trial) -> Outcome:
    found, seconds = _timed(trial.run)
    if not devices.is_batched():
        return Outcome(trial.work, seconds)
    with jax.default_device("cpu"), devices.following(devices.FOR_CPU):
        expected, cpu_seconds = _timed(trial.run)
    difference = float(abs(found - expected).max() / abs(expected).max())
    return Outcome(trial.work, seconds, cpu_seconds, cpu_seconds / seconds, difference, difference <= trial.tolerance)


def describe() -> str:
    found, memory = devices.in_use(), devices.strategy().memory
    text = f"JAX {jax.__version__} computes on {len(found)} × {found[0].device_kind}"
    if devices.is_batched():
        return f"{text}, and may take {memory / 1e9:.0f} GB of each."
    return f"{text}. It found no GPU, so there is nothing to compare. For an NVIDIA card, install the cuda extra."


def outcomes() -> list[Outcome]:
    if "cpu" not in (jax.config.jax_platforms or "cpu"):  # type: ignore[attr-defined]
        raise ValueError("The check needs the CPU too. Unset JAX_PLATFORMS, or add cpu to it.")
    return [_outcome(trial) for trial in _trials()]
