"""What counts as an outlying response or a far-out curve, and how much it is trusted."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from fsim_jax.core import moments
from fsim_jax.core.moments import Rows, divide

_LEAST_CUT_OFF = 2.15
_GROWTH = 0.55
_FAR_OUT = 3.6


def cut_off(weights: Rows) -> Array:
    """The size of an outlying residual in standard deviations.

    It grows with n, as one row's pull on the fit fades, so that skewed noise is not trimmed in the limit.
    """
    rows = moments.count(weights)
    return jnp.maximum(_LEAST_CUT_OFF, _GROWTH * jnp.sqrt(rows / jnp.log(rows + 1)))


def resistant_weights(residuals: Rows, weights: Rows) -> Rows:
    """1 for ordinary residuals, and falling as 1/e² beyond the cut-off."""
    squares, multiple = residuals**2, cut_off(weights) ** 2
    limit = multiple * moments.mean(squares, weights)
    limit = lax.fori_loop(
        0, 4, lambda _, limit: multiple * moments.mean(jnp.minimum(squares, limit), weights), limit
    )
    return jnp.where(squares > limit, divide(limit, squares), 1) + jnp.finfo(squares.dtype).eps


def trust_in_curves(columns: Array, weights: Rows, size: int) -> tuple[Rows, Array]:
    """A weight that falls for curves far from all the others, and the centre of the columns under it."""
    centre = moments.mean(columns, weights)

    def update(_: int, state: tuple[Rows, Array]) -> tuple[Rows, Array]:
        squares = ((columns[:, :size] - state[1][None, :size]) ** 2).sum(axis=1)
        floor = 0.1 * moments.mean(squares, weights * state[0]) + jnp.finfo(squares.dtype).tiny
        limit = _FAR_OUT**2 * jnp.exp(moments.mean(jnp.log(squares + floor), weights))
        trust = jnp.where(squares > limit, divide(limit, squares) ** 2, 1)
        return trust, moments.mean(columns, weights * trust)

    return lax.fori_loop(0, 3, update, (jnp.ones_like(weights), centre))
