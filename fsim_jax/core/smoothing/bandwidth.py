"""Choosing a bandwidth: a ladder around a pilot value, and the rung with the least leave-out error."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from fsim_jax.core.numerics import constants, weighted
from fsim_jax.core.numerics.chunks import map_in_chunks, map_over, take_rows
from fsim_jax.core.numerics.compilation import step
from fsim_jax.core.numerics.weighted import Rows
from fsim_jax.core.smoothing.binned import Binning
from fsim_jax.core.smoothing.smoother import Smoother

UNBOUNDED = 1e6
"""The bandwidth that stands for infinity."""

_BLOCK_SAMPLE = 2048


class Choice(NamedTuple):
    """The criterion for each candidate index and rung of its ladder, and the candidate and rung that won."""

    errors: Float[Array, "C H"]
    ladder: Float[Array, "C H D"]
    candidate: Array
    bandwidth: Any


def choose(errors: Float[Array, "C H"], ladder: Float[Array, "C H D"], scores: Array | None = None) -> Choice:
    """The least error or, where flexibility has been charged for, the least of the `scores`."""
    candidate, rung = divmod(weighted.first_minimum(errors if scores is None else scores), errors.shape[1])
    return Choice(errors, ladder, candidate, ladder[candidate, rung])


def pilot(smoother: Smoother, weights: Rows) -> Float[Array, " D"]:
    """A Gaussian bandwidth for standardised points that suits most links, before anything is known of this one."""
    factors = [1.0 if smoother.degree < 2 else 1.5] * smoother.n_indices + [0.8] * smoother.timed
    return np.array(factors, weights.dtype) * weighted.count(weights) ** (-1 / (4 + smoother.n_indices))


def rungs(first: int, count: int, stride: int = 1) -> np.ndarray:
    """Multiples of the pilot bandwidth, in steps of √2."""
    return 2 ** (np.arange(first, first + count, stride) / 2)


def binned_error(binning: Binning, bandwidth: Array, y: Rows, binned_y: Array) -> tuple[Array, Array, Array]:
    """The leave-out error, the number of parameters that the fit spends, and a series' lag-one correlation."""
    operator = binning.operator(bandwidth)
    residuals = operator.residuals(y, binned_y)
    squares = operator.leave_out(residuals) ** 2
    error, memory = weighted.mean(squares, binning.weights), jnp.zeros((), y.dtype)
    if binning.smoother.blocked:
        # What the block adds to leave-one-out is small, so on a long series a sample of rows measures it.
        rows = jnp.arange(0, len(y), -(-len(y) // _BLOCK_SAMPLE))
        extra = operator.leave_block_out(residuals, rows) ** 2 - take_rows(squares, rows)
        error += weighted.mean(extra, take_rows(binning.weights, rows))
        memory = weighted.divide(weighted.mean(residuals[1:] * residuals[:-1], binning.weights[1:]), error)
    return error, (operator.self_influence() / binning.repeats).sum(), memory


def tune(
    binning: Binning, y: Rows, start: Array, narrowest: Any, widest: Any = UNBOUNDED, drifts: Any = True
) -> Choice:
    """The default link's choice: the indices' shared bandwidth between two limits, in turn with that of time.

    Its ladder runs from wide to narrow, so that a tie goes to the simpler link.
    """
    smoother, rows, binned_y = (
        binning.smoother,
        weighted.effective_count(binning.weights, binning.repeats),
        binning.spread(y[:, None]),
    )
    is_time = np.arange(len(smoother.kernels)) >= smoother.n_indices
    widths = np.outer(rungs(-6, 11)[::-1], 1 + 0.5 * is_time).astype(y.dtype) * pilot(smoother, binning.weights)[None]
    widths = jnp.concatenate([jnp.full_like(widths[:1], UNBOUNDED), widths])
    allowed = (widths[:, 0] >= narrowest) & (widths[:, 0] <= widest)

    def sweep(turn: Array | int, choice: Choice) -> Choice:
        of_time = turn % 2 == 0
        ladder = jnp.where((is_time == of_time)[None], widths, choice.bandwidth[None])
        errors, parameters, memory = map_over(
            lambda h: binned_error(binning, h, y, binned_y), ladder, binning.footprint
        )
        # Dependent errors imitate a drift, so the more they persist the more a drift must gain.
        persistence = jnp.clip(memory[weighted.first_minimum(errors)], 0, 0.9)
        flexibility = jnp.where(is_time, constants.DRIFT_COST * ((1 + persistence) / (1 - persistence)) ** 1.3, 0)
        cost = (
            jnp.where(of_time, 0, constants.PARAMETER_COST) * parameters
            + (ladder < UNBOUNDED).astype(y.dtype) @ flexibility
        )
        scores = jnp.where(
            jnp.where(of_time, drifts | (ladder[:, -1] >= UNBOUNDED), allowed),
            (errors + jnp.finfo(y.dtype).eps) * jnp.exp(cost / rows),
            jnp.inf,
        )
        return choose(errors[None], ladder[None], scores)

    first = Choice(jnp.zeros_like(widths[None, :, 0]), widths[None], jnp.zeros((), int), start)
    return lax.fori_loop(0, 4, sweep, first) if smoother.timed else sweep(1, first)


@step()
def local_errors(
    losses: Float[Array, "H n"], scores: Rows, weights: Rows, at: Float[Array, " m"], bandwidths: Float[Array, " H"]
) -> Float[Array, "m H"]:
    """The mean leave-out loss of the rows within each bandwidth of a score. Infinite with none."""

    def near(score: Array) -> Array:
        inside = jnp.where(jnp.abs(scores - score)[None] <= bandwidths[:, None], weights[None], 0)
        total = inside.sum(axis=1)
        return jnp.where(total > 0, weighted.divide((inside * losses).sum(axis=1), total), jnp.inf)

    return map_in_chunks(near, at, 2 * losses.size)
