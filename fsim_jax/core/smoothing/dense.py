"""The dense backend: every pair of rows, in tiles of bounded memory. Any kernel, any directions."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from fsim_jax.core.numerics.chunks import apply_in_chunks, items_per_chunk, map_over
from fsim_jax.core.numerics.ordering import least_in_order
from fsim_jax.core.numerics.weighted import Rows, divide
from fsim_jax.core.smoothing import polynomial
from fsim_jax.core.smoothing.kernels import Kernel
from fsim_jax.core.smoothing.smoother import Bandwidths, Points, Smoother

_FEW_COORDINATES = 8


class Window(NamedTuple):
    """What a tile of queries sees at one bandwidth. Observation weights are not yet applied."""

    kernel: Float[Array, "tile n"]
    offsets: list[Float[Array, "tile n"]]
    nearest: Float[Array, "tile n"]
    queries: Int[Array, " tile"]


class Shares(NamedTuple):
    """The lᵢ for which the fit at each query is Σlᵢyᵢ. `binned.Operator` has the same two methods."""

    matrix: Float[Array, "tile n"]

    def apply(self, columns: Float[Array, "n C"]) -> Float[Array, "tile C"]:
        return self.matrix @ columns

    def apply_squared(self, columns: Float[Array, "n C"]) -> Float[Array, "tile C"]:
        return self.matrix**2 @ columns


def _squared_distances(points: Points, at: Points, allowed: Bool[Array, "tile n"]) -> Float[Array, "tile n"]:
    def directly() -> Array:
        return ((points[None] - at[:, None]) ** 2).sum(axis=2)

    if points.shape[1] <= _FEW_COORDINATES:
        return directly()
    # Inner products are far quicker, but cancel for rows that are close. Twins must stay at distance 0.
    sizes = (points**2).sum(axis=1)[None] + (at**2).sum(axis=1)[:, None]
    squared = sizes - 2 * at @ points.T
    close = allowed & (squared <= jnp.finfo(at.dtype).eps ** 0.3 * sizes)
    return lax.cond(close.any(), directly, lambda: squared)


def _differences(points: Points, at: Points, allowed: Bool[Array, "tile n"], directions: int) -> list[Array]:
    if points.shape[1] == directions:
        return [points[None, :, d] - at[:, d, None] for d in range(directions)]
    squared = _squared_distances(points, at, allowed)
    return [jnp.where(squared > 0, jnp.sqrt(jnp.where(squared > 0, squared, 1)), 0)]


def _smallest(distance: Array, allowed: Bool[Array, "tile n"]) -> Array:
    distance = jnp.where(allowed, lax.stop_gradient(distance), jnp.inf)
    least, eps = distance.min(axis=1, keepdims=True), jnp.finfo(distance.dtype).eps
    # XLA may compute the distances twice, rounded differently. If none then equals the least, near-ties stand in.
    return jnp.where(distance == least, 1, jnp.where(distance <= least * (1 + eps**0.5), eps**2, 0)) * allowed


def over_windows(
    reduce: Callable[[Window], Any],
    points: Points,
    weights: Rows,
    at: Points,
    bandwidths: Bandwidths,
    smoother: Smoother,
    leave_out: bool = False,
    width: int = 1,
) -> Any:
    """`reduce(window)` for every query and bandwidth, with shape (m, H, ...).

    With `leave_out`, query i is row i, which is dropped, with the block around it in a series.
    `width` is how many numbers `reduce` holds for each pair.
    """
    rows, directions = len(points), len(smoother.kernels)
    terms = len(polynomial.terms(directions, smoother.degree))
    per_query = rows * (width + 4 * directions + 4 * terms + points.shape[1])

    def on_tile(tile: tuple[Array, Array]) -> Any:
        query, place = tile
        allowed = jnp.broadcast_to((weights > 0)[None], (len(query), rows))
        if leave_out:
            allowed &= jnp.abs(jnp.arange(rows)[None] - place[:, None]) > smoother.block_length(weights)
        differences = _differences(points, query, allowed, directions)
        distance: Any = jnp.abs(differences[0])
        if directions > 1:
            distance = sum((d * (bandwidths[0, 0] / h)) ** 2 for d, h in zip(differences, bandwidths[0], strict=True))
        nearest = _smallest(distance, allowed)
        settings = bandwidths[:, :, None, None]
        if smoother.neighbors:
            ranked = least_in_order(jnp.where(allowed, distance, jnp.inf), max(smoother.neighbors) + 1)
            k = bandwidths.astype(jnp.int32)
            settings = (ranked.T[k - 1] + ranked.T[k])[..., None] / 2

        def at_bandwidth(bandwidth: Array) -> Any:
            # Ties can make a bandwidth by neighbours 0, and then the nearest rows stand in.
            usable = jnp.where(bandwidth > 0, bandwidth, 1)
            parts = list(zip(smoother.kernels, differences, usable, strict=True))
            product = math.prod(kernel.weight(d, h) for kernel, d, h in parts)
            product = jnp.where(allowed & (bandwidth[0] > 0), product, 0)
            offsets = [jnp.where(product != 0, d / h, 0) for _, d, h in parts]
            return reduce(Window(product, offsets, nearest, place))

        return jax.tree.map(lambda a: jnp.moveaxis(a, 0, 1), map_over(at_bandwidth, settings, len(query) * per_query))

    return apply_in_chunks(on_tile, (at, jnp.arange(len(at))), items_per_chunk(per_query))


def _sums(window: Window, columns: Float[Array, "n C"], degree: int) -> dict:
    basis = polynomial.terms(len(window.offsets), degree)
    return {a: (window.kernel * polynomial.monomial(window.offsets, a)) @ columns for a in basis}


def local_fit(window: Window, y: Rows, weights: Rows, degree: int) -> Float[Array, " tile"]:
    columns = jnp.stack([weights, weights * y], axis=1)
    sums, nearest = _sums(window, columns, 2 * degree), window.nearest @ columns
    moments, responses = ({a: total[:, column] for a, total in sums.items()} for column in (0, 1))
    return polynomial.fitted_value(moments, responses, degree, divide(nearest[:, 1], nearest[:, 0]))


def row_shares(window: Window, weights: Rows, degree: int) -> Float[Array, "tile n"]:
    moments = {a: total[:, 0] for a, total in _sums(window, weights[:, None], 2 * degree).items()}
    basis = polynomial.terms(len(window.offsets), degree)
    first_row = polynomial.inverse_moments(moments, degree)[0]
    local = sum(first_row[i][:, None] * polynomial.monomial(window.offsets, a) for i, a in enumerate(basis))
    nearest = divide(window.nearest, (window.nearest @ weights)[:, None])
    filled = polynomial.is_filled(moments[basis[0]])[:, None]
    return jnp.where(filled, window.kernel * local, nearest) * weights[None]


def band_bandwidths(scores: Rows, present: Bool[Array, " n"], neighbors: tuple[int, ...]) -> Float[Array, "H n"]:
    """For each k and each of the sorted scores, midway between its k-th and its next neighbour."""
    reach = max(neighbors) + 1
    padded = jnp.pad(jnp.where(present, scores, jnp.inf), reach, constant_values=jnp.inf)

    def kth_distance(k: int) -> Array:
        # The k nearest are adjacent: some on the left and the rest on the right.
        gaps = [jnp.abs(padded[reach + by :][: len(scores)] - scores) for by in range(-k, k + 1)]
        best = functools.reduce(jnp.minimum, map(jnp.maximum, gaps[: k + 1], gaps[k:]))
        return jnp.where(jnp.isfinite(best), best, 0)

    return jnp.stack([(kth_distance(k) + kth_distance(k + 1)) / 2 for k in neighbors])


def band_sums(
    scores: Rows, columns: list[Rows], bandwidth: Rows, kernel: Kernel, degree: int, reach: int
) -> list[polynomial.Sums]:
    """Each column's local sums around each of the sorted scores, over the `reach` rows on either side of it."""
    padded, inverse = [jnp.pad(values, reach) for values in (scores, *columns)], divide(1, bandwidth)
    sums = [dict.fromkeys(polynomial.terms(1, d), jnp.zeros_like(scores)) for d in (2 * degree, degree)]
    for by in (*range(-reach, 0), *range(1, reach + 1)):
        others, *shifted = (values[reach + by :][: len(scores)] for values in padded)
        difference = others - scores
        inside = kernel.reaches(jnp.abs(difference), bandwidth)
        offset = jnp.where(inside, difference * inverse, 0)
        weight = jnp.where(inside, kernel.shape(offset), 0)
        for totals, values in zip(sums, shifted, strict=True):
            for a in totals:
                totals[a] += weight * values * offset ** a[0]
    return sums
