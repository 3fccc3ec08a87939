"""The papers' search: every candidate index against every bandwidth, by cross-validation."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fsim_jax.core import backends, dense, link, moments
from fsim_jax.core.dense import Bandwidths, Points, Window
from fsim_jax.core.execution import across_devices, apply_in_chunks, compiled, items_per_chunk, map_in_chunks
from fsim_jax.core.moments import Rows
from fsim_jax.core.smoother import Smoother

Criterion = Literal["least_squares", "likelihood"]

_RESPONSE_BANDWIDTHS = (0.06, 0.125, 0.25, 0.5, 1.0, 2.0)
_PAIRS_WORTH_SHARDING = 10**6


class SearchResult(NamedTuple):
    """The best candidate and its bandwidth or number of neighbours, and the whole surface."""

    coef: Float[Array, " p"]
    bandwidth: Array
    cv: Float[Array, "C H"]
    candidate: Array
    """The row of `cv` that won."""


def _log_loss(points: Points, y: Rows, weights: Rows, bandwidths: Bandwidths, smoother: Smoother) -> Array:
    """−mean log of the leave-out density of y given the score, at the best bandwidth in y."""
    rows = moments.count(weights)
    widths = jnp.array(_RESPONSE_BANDWIDTHS, y.dtype) * moments.deviation(y, weights) * rows**-0.2

    def reduce(own: Array) -> Callable[[Window], Array]:
        bumps = jax.scipy.stats.norm.pdf((y[None] - own[:, None])[:, None], scale=widths[None, :, None])
        return lambda window: jnp.einsum("tbn,tn->tb", bumps, dense.row_shares(window, weights, 0))

    block = backends.block_length(rows) if smoother.blocked else 0
    density = dense.over_windows(
        reduce, points, weights, points, bandwidths, smoother, leave_out=block, per_query=y, width=len(widths)
    )
    return -moments.mean(jnp.log(density + jnp.finfo(y.dtype).tiny), weights).max(axis=1)


@compiled("smoother", "criterion", "shard")
def surface(
    candidates: Float[Array, "C p"],
    features: Float[Array, "n p"],
    y: Rows,
    weights: Rows,
    bandwidths: Float[Array, "C H directions"],
    smoother: Smoother,
    criterion: Criterion = "least_squares",
    target: Rows | None = None,
    time: Rows | None = None,
    shard: bool = False,
) -> Float[Array, "C H"]:
    """The criterion for every pair, lower being better. Only a chunk of candidates has its scores in memory."""

    def of_chunk(chunk: tuple[Array, Array]) -> Array:
        points = jax.vmap(lambda scores: link.with_time(scores[:, None], time))(chunk[0] @ features.T)
        if criterion == "least_squares":
            return backends.cross_validate(points, y, weights, chunk[1], smoother, target)
        return map_in_chunks(
            lambda pair: _log_loss(pair[0], y, weights, pair[1], smoother),
            (points, chunk[1]),
            items_per_chunk(16 * len(y) ** 2),
        )

    def of_all(items: tuple[Array, Array]) -> Array:
        return apply_in_chunks(of_chunk, items, items_per_chunk(len(y)))

    if shard and len(candidates) * len(y) >= _PAIRS_WORTH_SHARDING:
        return across_devices(of_all, (candidates, bandwidths))
    return of_all((candidates, bandwidths))


@compiled()
def best_of(cv: Float[Array, "C H"], candidates: Float[Array, "C p"], settings: Array) -> SearchResult:
    """`settings` are the bandwidths or neighbour counts, of a shape that broadcasts to the surface's."""
    row, column = jnp.divmod(moments.first_minimum(cv), cv.shape[1])
    return SearchResult(candidates[row], jnp.broadcast_to(settings, cv.shape)[row, column], cv, row)


@compiled()
def local_criterion(
    residuals: Float[Array, "H n"],
    scores: Rows,
    weights: Rows,
    at: Float[Array, " m"],
    bandwidths: Float[Array, " H"],
) -> Float[Array, "m H"]:
    """The mean squared leave-out residual of the rows within each bandwidth of a score. Infinite with none."""

    def near(score: Array) -> Array:
        inside = jnp.where(jnp.abs(scores - score)[None] <= bandwidths[:, None], weights[None], 0)
        total = inside.sum(axis=1)
        return jnp.where(total > 0, moments.divide((inside * residuals**2).sum(axis=1), total), jnp.inf)

    return map_in_chunks(near, at, items_per_chunk(2 * residuals.size))
