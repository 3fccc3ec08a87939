"""Which device computes, and the strategy that suits it. Nothing else in the library looks at the device."""

import functools
import multiprocessing
import os
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax

# A CPU is fastest on pieces that stay in its caches; an accelerator wants them as large as will fit.
_CPU_WORKSPACE_BYTES = 16 * 2**20
_WORKSPACE_SHARE = 1 / 8
# For an allocator that keeps no statistics.
_ASSUMED_BYTES = 4 * 10**9


class Strategy(NamedTuple):
    """How independent pieces of work are mapped. It changes results only by rounding."""

    batched: bool
    """Side by side, as an accelerator needs. A CPU takes them in turn, so that none waits for the slowest."""
    workspace: int
    """The bytes that the pieces in flight are meant to take."""
    memory: int = 0
    """The bytes that an accelerator's allocator may take."""

    @classmethod
    def for_accelerator(cls, memory: float) -> "Strategy":
        return cls(True, int(memory * _WORKSPACE_SHARE), int(memory))


FOR_CPU = Strategy(False, _CPU_WORKSPACE_BYTES)

following = jax.make_user_context(None)
"""A context manager that sets this thread's strategy. JAX keys its compiled programs by it."""


def spare_the_card() -> None:
    """Have JAX take GPU memory as it needs it, if it has not started. By default it takes three quarters at once."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def share_if_worker() -> None:
    """A worker of joblib, Dask or multiprocessing shares its card with the others."""
    if multiprocessing.parent_process() is not None:
        spare_the_card()


def in_use() -> list[Any]:
    """The device that `jax.default_device` names, or else all the local ones of its platform."""
    named = jax.default_device.value
    return jax.local_devices(backend=named) if named is None or isinstance(named, str) else [named]


@functools.cache
def _suited_to(device: Any) -> Strategy:
    if device.platform == "cpu":
        return FOR_CPU
    return Strategy.for_accelerator((device.memory_stats() or {}).get("bytes_limit") or _ASSUMED_BYTES)


def strategy() -> Strategy:
    return following.value or _suited_to(in_use()[0])


def is_batched() -> bool:
    return strategy().batched


def with_workspace(workspace: int) -> AbstractContextManager:
    return following(strategy()._replace(workspace=workspace))
