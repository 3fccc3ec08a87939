"""Cheap guesses at an index, chosen so that monotone, symmetric and wavy links each have one."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fsim_jax.core.index.problem import Problem
from fsim_jax.core.numerics import weighted
from fsim_jax.core.numerics.batches import eigh
from fsim_jax.core.numerics.chunks import map_in_chunks
from fsim_jax.core.numerics.weighted import Rows, divide
from fsim_jax.core.response.outliers import resistant_weights
from fsim_jax.core.smoothing import bandwidth, binned, link
from fsim_jax.core.smoothing.smoother import Smoother

_MOMENT_COMPONENTS = 16
_GRID_COMPONENTS = 5
_TIME_WAVES = 7


def sign_patterns(size: int) -> np.ndarray:
    """Every nonzero vector of −1, 0 and 1, with one of each ± pair."""
    codes = np.arange(3**size // 2 + 1, 3**size)
    return np.stack([codes // 3**power % 3 - 1 for power in reversed(range(size))], axis=1).astype(np.int8)


def _whitened_components(problem: Problem, found: Float[Array, "p k"]) -> Float[Array, "p r"]:
    """Smooth principal directions with scores of variance 1, uncorrelated with the indices already found."""
    loadings = problem.covariance @ found
    scale = problem.priors[min(2, len(problem.priors) - 1)]
    values, vectors = eigh(scale[:, None] * (problem.covariance - loadings @ loadings.T) * scale[None])
    values, vectors = values[::-1][:_MOMENT_COMPONENTS], vectors[:, ::-1][:, :_MOMENT_COMPONENTS]
    inverse_root = jnp.where(values > 1e-10 * values[0], divide(1, jnp.sqrt(jnp.abs(values))), 0)
    directions = scale[:, None] * vectors * inverse_root[None]
    return (directions - found @ (loadings.T @ directions)).astype(found.dtype)


def _moment_directions(scores: Float[Array, "n r"], y: Rows, weights: Rows, time: Rows | None) -> Array:
    """The least-squares direction, and the two principal Hessian directions, of y times waves in time."""
    signals = y[:, None]
    if time is not None:
        low, high = weighted.extent(time, weights)
        signals = y[:, None] * jnp.cos(jnp.pi * jnp.outer((time - low) / (high - low), jnp.arange(_TIME_WAVES)))
    signals = weights[:, None] * (signals - weighted.mean(signals, weights)[None])
    slopes = scores.T @ signals
    hessians = jnp.einsum("nk,ni,nj->kij", signals, scores, scores)
    squares = jnp.stack([slopes @ slopes.T, jnp.einsum("kij,kjl->il", hessians, hessians)])
    first, second = eigh(squares)[1]
    return jnp.stack([first[:, -1], second[:, -1], second[:, max(-2, -len(second))]])


def _screen(scores: Float[Array, "n r"], grid: Float[Array, "C r"], problem: Problem, y: Rows) -> Array:
    """The leave-one-out error of a coarse link for each direction of the grid."""
    smoother = Smoother((), timed=problem.time is not None).as_adaptive(1)
    width, nodes = 0.8 * bandwidth.pilot(smoother, problem.weights), binned.node_counts(smoother, 0, binned.SCREENING)

    def error(direction: Array) -> Array:
        points = link.with_time(scores @ direction[:, None], problem.time)
        operator = binned.bin_rows(points, problem.weights, smoother, nodes).operator(width)
        return weighted.mean(operator.leave_out(operator.residuals(y)) ** 2, problem.weights)

    return map_in_chunks(error, grid, 8 * (len(y) + int(np.prod(nodes))))


def next_index(problem: Problem, found: Float[Array, "p k"], residuals: Rows) -> Float[Array, "starts p"]:
    """Starts for one more index, given what the indices found so far leave unexplained."""
    directions = _whitened_components(problem, found)
    scores = (problem.columns[:, : problem.size] - problem.centre[None, : problem.size]) @ directions
    y = residuals * jnp.sqrt(jnp.minimum(2 * resistant_weights(residuals, problem.weights), 1))
    patterns = sign_patterns(min(_GRID_COMPONENTS, scores.shape[1]))
    grid = jnp.asarray(patterns / np.linalg.norm(patterns, axis=1, keepdims=True), y.dtype)
    errors = _screen(scores[:, : grid.shape[1]], grid, problem, y)
    best = grid[weighted.first_minimum(errors)]
    other = grid[weighted.first_minimum(jnp.where(jnp.abs(grid @ best) < 0.8, errors, jnp.inf))]
    from_grid = jnp.stack([best, other]) @ directions[:, : grid.shape[1]].T
    guesses = jnp.concatenate([_moment_directions(scores, y, problem.weights, problem.time) @ directions.T, from_grid])
    # With no signal at all, a guess may point where the curves do not vary.
    return jnp.where(jnp.any(guesses != 0, axis=1, keepdims=True), guesses, directions[None, :, 0])
