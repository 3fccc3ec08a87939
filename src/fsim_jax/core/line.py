"""Scores in order along a line, and the runs of rows that a query reaches."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from fsim_jax.core.execution import take_rows
from fsim_jax.core.kernels import KERNELS, Kernel
from fsim_jax.core.moments import Rows
from fsim_jax.core.ordering import longest_run, sorting_order


class Line(NamedTuple):
    """Rows in order of score. The `size` rows with weight come first, and the rest repeat the last score."""

    order: Int[Array, " n"]
    scores: Rows
    weights: Rows
    weighted_y: Rows
    size: Int[Array, ""]

    def score(self, row: Array) -> Array:
        return take_rows(self.scores, jnp.clip(row, 0, len(self.scores) - 1))


class Queries(NamedTuple):
    """Places on a line. Rows before `left` and from `right` on are used, and any between are left out."""

    at: Array
    left: Array
    right: Array


def arrange(scores: Rows, y: Rows, weights: Rows) -> Line:
    present = weights > 0
    order = sorting_order(jnp.where(present, scores, jnp.inf))
    size = present.sum(dtype=jnp.int32)
    filled = take_rows(order, jnp.clip(jnp.arange(len(order), dtype=jnp.int32), 0, size - 1))
    return Line(order, take_rows(scores, filled), *take_rows((weights, weights * y), order), size)


def own_rows(line: Line) -> Queries:
    row = jnp.arange(len(line.scores), dtype=jnp.int32)
    return Queries(line.scores, jnp.minimum(row, line.size), jnp.minimum(row + 1, line.size))


def new_points(line: Line, at: Array) -> Queries:
    limit = jnp.full(at.shape, line.size)
    place = longest_run(lambda count: line.score(count - 1) < at, limit, len(line.scores))
    return Queries(at, place, place)


def _distance(line: Line, queries: Queries, side: int, rank: Array | int) -> Array:
    """The distance to the `rank`-th row on one side: infinite past the end, and negative for rank 0."""
    row = queries.left - rank if side < 0 else queries.right + rank - 1
    distance = jnp.where((row >= 0) & (row < line.size), side * (line.score(row) - queries.at), jnp.inf)
    return jnp.where(rank > 0, distance, -1)


def window(line: Line, queries: Queries, bandwidth: Array, kernel: Kernel, most: int) -> tuple[Array, Array]:
    """The first row that the kernel reaches, and the one after the last."""
    at, left, right = queries
    bandwidth = lax.stop_gradient(bandwidth)
    shape = jnp.broadcast_shapes(at.shape, bandwidth.shape)
    below = longest_run(
        lambda count: kernel.reaches(at - line.score(left - count), bandwidth),
        jnp.broadcast_to(jnp.minimum(left, most), shape),
        most,
    )
    above = longest_run(
        lambda count: kernel.reaches(line.score(right + count - 1) - at, bandwidth),
        jnp.broadcast_to(jnp.minimum(line.size - right, most), shape),
        most,
    )
    return left - below, right + above


def neighbour_bandwidth(line: Line, queries: Queries, k: Array, most: int) -> Array:
    """Midway between the k-th and the next distance, for k ≤ `most`."""
    k = jnp.broadcast_to(k, jnp.broadcast_shapes(k.shape, queries.at.shape))

    def distances(on_left: Array, on_right: Array) -> tuple[Array, Array]:
        return _distance(line, queries, -1, on_left), _distance(line, queries, 1, on_right)

    left = longest_run(lambda count: jnp.less(*distances(count, k - count + 1)), k, most)
    kth = jnp.maximum(*distances(left, k - left))
    following = jnp.minimum(*distances(left + 1, k - left + 1))
    return (kth + following) / 2


def nearest_rows(line: Line, queries: Queries) -> tuple[Array, Array]:
    """The window that holds the nearest row and all that tie with it."""
    nearest = jnp.minimum(_distance(line, queries, -1, 1), _distance(line, queries, 1, 1))
    return window(line, queries, nearest, KERNELS["uniform"], len(line.scores))
