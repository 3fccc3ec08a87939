"""What counts as an outlying response or a far-out curve, and how much it is trusted."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from fsim_jax.core.numerics import constants, weighted
from fsim_jax.core.numerics.batches import short_loop
from fsim_jax.core.numerics.chunks import apply_in_chunks, items_per_chunk
from fsim_jax.core.numerics.weighted import Rows, divide
from fsim_jax.core.smoothing.bandwidth import pilot
from fsim_jax.core.smoothing.binned import Binning


def cut_off(weights: Rows) -> Array:
    """The size of an outlying residual in standard deviations.

    It grows with n, as one row's pull on the fit fades, so that skewed noise is not trimmed in the limit.
    """
    rows = weighted.count(weights)
    return jnp.maximum(constants.LEAST_CUT_OFF, constants.CUT_OFF_GROWTH * jnp.sqrt(rows / jnp.log(rows + 1)))


def loss_shares(residuals: Rows, weights: Rows) -> Rows:
    """What makes a squared loss grow only linearly for the very largest residuals."""
    limit = constants.LOSS_CUT_OFF * jnp.sqrt(weighted.mean(residuals**2, weights))
    return jnp.where(jnp.abs(residuals) > limit, divide(limit, jnp.abs(residuals)), 1)


def say(weights: Rows, trust: Rows) -> Rows:
    """Weights for held-out errors. A far-out curve counts as if at the edge of the others, and a blunder not at all."""
    return weights * trust**0.5 * (trust > constants.BLUNDER_GAP**-4)


def resistant_weights(residuals: Rows, weights: Rows) -> Rows:
    """1 for ordinary residuals, and falling as 1/e² beyond the cut-off."""
    squares, multiple = residuals**2, cut_off(weights) ** 2
    limit = multiple * weighted.mean(squares, weights)
    limit = short_loop(4, lambda _, limit: multiple * weighted.mean(jnp.minimum(squares, limit), weights), limit)
    return jnp.where(squares > limit, divide(limit, squares), 1) + jnp.finfo(squares.dtype).eps


def clipped(binning: Binning, y: Rows, bandwidth: Array, resists: Array) -> Rows:
    """Pull in responses so far out that each would bend the link, and spread their excess over all rows.

    The cut-off follows the local noise and grows with n, so that the link still estimates the mean under
    skewed noise.
    """
    operator, weights = binning.operator(bandwidth), binning.weights
    wide, multiple = binning.operator(2 * pilot(binning.smoother, weights), 0), jnp.maximum(3, cut_off(weights))

    def clip(_: int, cleaned: Rows) -> Rows:
        others = cleaned - operator.leave_out(operator.residuals(cleaned))
        squares = (cleaned - others) ** 2
        variance = jnp.maximum(squares - wide.leave_out(wide.residuals(squares)), weighted.mean(squares, weights))
        return jnp.clip(y, others - multiple * jnp.sqrt(variance), others + multiple * jnp.sqrt(variance))

    cleaned = lax.cond(resists, lambda: lax.fori_loop(0, 4, clip, y), lambda: y)
    return cleaned + weighted.mean(y - cleaned, weights)


def squared_distances(columns: Array, centre: Array, size: int) -> Rows:
    """From each row's first `size` columns to the centre's, with no temporary as large as the columns."""
    ones = jnp.ones(size, columns.dtype)
    return apply_in_chunks(lambda rows: (rows - centre[None])[:, :size] ** 2 @ ones, columns, items_per_chunk(8 * size))


def trust_in_curves(columns: Array, weights: Rows, size: int) -> tuple[Rows, Array]:
    """A weight that falls for curves far from all the others, and the centre of the columns under it."""

    def update(state: tuple[Rows, Array, Array, int]) -> tuple[Rows, Array, Array, int]:
        trust, centre, _, rounds = state
        squares = squared_distances(columns, centre, size)
        floor = 0.1 * weighted.mean(squares, weights * trust) + jnp.finfo(squares.dtype).tiny
        limit = constants.FAR_OUT**2 * jnp.exp(weighted.mean(jnp.log(squares + floor), weights))
        revised = jnp.where(squares > limit, divide(limit, squares) ** 2, 1)
        change = (jnp.abs(revised - trust) * (weights > 0)).max()
        return revised, weighted.mean(columns, weights * revised), change, rounds + 1

    start = (jnp.ones_like(weights), weighted.mean(columns, weights), jnp.ones((), weights.dtype), 0)
    trust, centre, *_ = lax.while_loop(lambda state: (state[2] > 0.5) & (state[3] < 4), update, start)
    # Among many rows no rival is fitted without this, so more far-out curves than √n count as data.
    crowd = (len(weights) > constants.SMALL_SAMPLE) & (
        ((trust < 0.5) & (weights > 0)).sum() ** 2 > weighted.count(weights)
    )
    return jnp.where(crowd, 1, trust), jnp.where(crowd, start[1], centre)
