"""Doing once what the fits of several responses have in common."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np

from fsim_jax.core.numerics.compilation import T, in_transformation

# Decompositions take memory with the square of the rows, so only those of a few rows are kept.
_MOST_ROWS = 1024

_results: ContextVar[dict | None] = ContextVar("shared results", default=None)


@contextmanager
def sharing() -> Iterator[None]:
    token = _results.set({})
    try:
        yield
    finally:
        _results.reset(token)


def shared(function: Callable[..., T], *arguments: Any, rows: int) -> T | None:
    """Within `sharing`, the result for these arguments, computed once. Otherwise None: the caller does the work."""
    if (results := _results.get()) is None or in_transformation() or rows > _MOST_ROWS:
        return None
    key = (function, *(hashlib.sha1(np.ascontiguousarray(leaf).data).digest() for leaf in jax.tree.leaves(arguments)))
    if key not in results:
        results[key] = function(*arguments)
    return results[key]
