"""The stack as a pure function."""

import dataclasses
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from fsim_jax import _checks
from fsim_jax.core import stack as core
from fsim_jax.core.numerics.compilation import computing, widest_float
from fsim_jax.core.numerics.constants import SMALL_SAMPLE
from fsim_jax.core.numerics.widening import needs_float64
from fsim_jax.core.stack import Stack
from fsim_jax.functions import basis_options, training
from fsim_jax.functions.options import Options

# Two indices on this many functions have as many coefficients as the default's one.
_TWO_INDEX_BASIS = 50


@computing()
@needs_float64
def fit_stack(
    X: ArrayLike, y: ArrayLike, grid: Any = None, *, weights: ArrayLike | None = None, groups: Any = None
) -> Stack:
    """Fit ŷ = Σwₖ·fₖ(X): index models, lines and kernel ridges, with the weights that do best on held-out groups.

    Like `fit`, it works under `jit` and `vmap`. It computes in float64, which its kernels need.

    Parameters
    ----------
    X, y, grid, weights, groups
        As in `fit`.

    Returns
    -------
    Stack
        For `predict`, `predict_quantiles`, and `predict_interval` with `kind="observation"`.
    """
    rows = training.checked(options := Options(dtype="float64"), X, y, weights, None, None, groups, None)
    curves, points = rows.curves.astype(widest_float(), copy=False), rows.curves.shape[1]
    grids = [np.linspace(0, 1, points)] if grid is None else _checks.grids(grid, points)
    is_curve = points >= (basis_options.FEWEST_POINTS_OF_A_CURVE if grid is None else 2)

    problems = [training.prepare(options, rows, grid, with_line=len(curves) > SMALL_SAMPLE)[:3]]
    if points > 1:
        size = _TWO_INDEX_BASIS if min(map(len, grids)) > _TWO_INDEX_BASIS else None
        problems.append(training.prepare(dataclasses.replace(options, n_indices=2, n_basis=size), rows, grid)[:3])
    stack = core.fit(curves, grids if is_curve else None, problems)
    first = dataclasses.replace(stack.models[0], blunders=rows.blunders)
    return dataclasses.replace(stack, models=(first, *stack.models[1:]))
