"""A fitted link: the default's table on a mesh, or the rows that the papers' plain smoother reads.

Its points have a column for each index and, last, one for time if it drifts.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fsim_jax.core.numerics import constants
from fsim_jax.core.numerics.compilation import step
from fsim_jax.core.numerics.weighted import Rows, divide, first_minimum
from fsim_jax.core.smoothing import backends, bandwidth, binned, mesh
from fsim_jax.core.smoothing.smoother import Bandwidths, Points, Smoother


class TabulatedLink(NamedTuple):
    """On standardised points and a standardised response."""

    mesh: mesh.Mesh
    table: Float[Array, "*G 1+D"]
    """The link's value at each node, then its slope in each direction."""
    bandwidth: Float[Array, " D"]
    reach: Float[Array, "2 k"]
    """How far below and above the mesh each score's end slope is followed."""


class PlainLink(NamedTuple):
    """In the data's own units, so that a bandwidth means exactly what the user gave."""

    points: Points
    y: Rows
    weights: Rows
    bandwidth: Any
    ladder: Bandwidths | None = None
    """With local cross-validation: the bandwidths that each query chooses among, and the rows' losses at them."""
    losses: Float[Array, "H n"] | None = None


Link = TabulatedLink | PlainLink


def with_time(scores: Float[Array, "n k"], time: Rows | None) -> Points:
    return scores if time is None else jnp.column_stack([scores, time])


def sharpened(binning: binned.Binning, y: Rows, width: Array) -> Rows:
    """Add back the broad part of what smoothing takes away, so that the link has no bias on average."""
    residuals = binning.operator(width).residuals(y)
    return y + residuals - binning.operator(constants.SHARPENING * width).residuals(residuals)


def tabulate(binning: binned.Binning, y: Rows, width: Array) -> TabulatedLink:
    """An end slope is followed a few bandwidths, at most half the scores' range, and not far past the values."""
    table, reach = binning.operator(width).values_and_slopes(y), []
    for d, axis in enumerate(binning.mesh[: binning.smoother.n_indices]):
        slopes = jnp.abs(jnp.moveaxis(table[..., 1 + d], d, 0)[np.array([0, -1])]).reshape(2, -1).mean(axis=1)
        supported = jnp.minimum((axis.nodes[-1] - axis.nodes[0]) / 2, 4 * width[d])
        reach.append(jnp.minimum(supported, divide(constants.CURVE_REACH * jnp.ptp(table[..., 0]), slopes)))
    return TabulatedLink(binning.mesh, table, width, jnp.stack(reach, axis=1))


def straight(axes: mesh.Mesh, level: Array, slope: Array) -> TabulatedLink:
    """A line in the one score, which does not drift."""
    scores, shape = axes[0].nodes, mesh.shape_of(axes)
    values = jnp.broadcast_to((level + slope * scores).reshape(-1, *[1] * len(axes[1:])), shape)
    table = jnp.stack([values, jnp.full(shape, slope), *[0 * values] * len(axes[1:])], axis=-1)
    reach = jnp.full((2, 1), constants.LINE_REACH * (scores[-1] - scores[0]))
    return TabulatedLink(axes, table, jnp.full(len(axes), bandwidth.UNBOUNDED, scores.dtype), reach)


def overshoot(link: TabulatedLink, points: Points, smoother: Smoother) -> Float[Array, "n D"]:
    """How far past the mesh the link's end slope is followed in each direction.

    An index goes on within its reach, and is then held. Time goes on for a short way, and
    further out returns to the link at the last time.
    """
    columns = []
    for d, axis in enumerate(link.mesh):
        low, high = axis.nodes[0], axis.nodes[-1]
        excess = points[:, d] - jnp.clip(points[:, d], low, high)
        if d < smoother.n_indices:
            limit = jnp.where(excess < 0, link.reach[0, d], link.reach[1, d])
        else:
            limit = jnp.clip(2 * constants.TIME_REACH * (high - low) - jnp.abs(excess), 0, link.bandwidth[d])
        columns.append(jnp.clip(excess, -limit, limit))
    return jnp.stack(columns, axis=1)


@step("smoother")
def evaluate(link: Link, points: Points, smoother: Smoother) -> Rows:
    if isinstance(link, TabulatedLink):
        local = mesh.interpolate(link.mesh, link.table, points)
        return local[:, 0] + (local[:, 1:] * overshoot(link, points, smoother)).sum(axis=1)
    if link.ladder is None or link.losses is None:
        return backends.smooth(*link[:3], points, link.bandwidth[None], smoother)[0]
    errors = bandwidth.local_errors(link.losses, link.points[:, 0], link.weights, points[:, 0], link.ladder[:, 0])
    # With no row near a curve at any bandwidth, the global choice stands.
    overall = (link.ladder == link.bandwidth[None]).all(axis=1).argmax()
    best = jnp.where(jnp.isfinite(errors).any(axis=1), jax.vmap(first_minimum)(errors), overall)
    return backends.smooth(*link[:3], points, link.ladder, smoother)[best, jnp.arange(len(points))]
