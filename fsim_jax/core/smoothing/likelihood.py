"""Likelihood cross-validation: the leave-out kernel density of y given the score, at the best bandwidth in y."""

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm
from jaxtyping import Array, Float

from fsim_jax.core.numerics import weighted
from fsim_jax.core.numerics.chunks import map_over
from fsim_jax.core.numerics.weighted import Rows
from fsim_jax.core.smoothing import binned, dense, mesh
from fsim_jax.core.smoothing.smoother import Bandwidths, Points, Smoother

_RESPONSE_BANDWIDTHS = (0.06, 0.125, 0.25, 0.5, 1.0, 2.0)
_NODES = (128, 192)


def is_binned(smoother: Smoother, rows: int) -> bool:
    return not (smoother.neighbors or smoother.blocked) and rows > (smoother.exact_rows or rows)


def log_loss(points: Points, y: Rows, weights: Rows, bandwidths: Bandwidths, smoother: Smoother) -> Float[Array, " H"]:
    """−mean log density, for each bandwidth or number of neighbours."""
    widths = jnp.array(_RESPONSE_BANDWIDTHS, y.dtype) * weighted.deviation(y, weights) * weighted.count(weights) ** -0.2
    log_density = _binned if is_binned(smoother, len(y)) else _exact
    return -log_density(points, y, weights, bandwidths, widths, smoother).max(axis=1)


def _exact(points: Points, y: Rows, weights: Rows, bandwidths: Bandwidths, widths: Array, smoother: Smoother) -> Array:
    def density(window: dense.Window) -> Array:
        bumps = norm.pdf((y[None] - y[window.queries][:, None])[:, None], scale=widths[None, :, None])
        return jnp.einsum("tbn,tn->tb", bumps, dense.row_shares(window, weights, 0))

    densities = dense.over_windows(density, points, weights, points, bandwidths, smoother, True, len(widths))
    return weighted.mean(jnp.log(densities + jnp.finfo(y.dtype).tiny), weights)


def _own_term(cells: mesh.Cells, kernel: Float[Array, "G G"]) -> Rows:
    """What a binned row adds to the kernel sum that it reads back."""
    corners = list(zip(*cells, strict=True))
    return jnp.asarray(sum(s * t * kernel[i, j] for i, s in corners for j, t in corners))


def _binned(points: Points, y: Rows, weights: Rows, bandwidths: Bandwidths, widths: Array, smoother: Smoother) -> Array:
    joint = binned.bin_rows(jnp.column_stack([points, y]), weights, smoother, _NODES)
    of_score = binned.bin_rows(points, weights, smoother, _NODES[:1])
    levels, of_y = joint.mesh[1].nodes, mesh.locate(joint.mesh[1:], y[:, None])
    scales = jnp.maximum(widths[:, None], joint.floors[1][None])[..., None]
    bumps = norm.pdf((levels[:, None] - levels[None])[None], scale=scales)
    smoothed = jnp.einsum("zs,bys->zyb", joint.mass[..., 0], bumps)
    own_bumps = jax.vmap(_own_term, (None, 0), 1)(of_y, bumps)

    def at_bandwidth(bandwidth: Array) -> Array:
        kernel = of_score.operator(bandwidth).axes[0].kernel
        own = (weights * _own_term(of_score.cells, kernel))[:, None]
        total = mesh.read(joint.cells, jnp.tensordot(kernel, smoothed, 1)) - own * own_bumps
        density = weighted.divide(total, mesh.read(of_score.cells, kernel @ of_score.mass) - own)
        # Below this, all that is left after taking away the row's own term is rounding.
        return weighted.mean(jnp.log(jnp.maximum(density, 1e3 * jnp.finfo(y.dtype).eps / widths[None])), weights)

    return map_over(at_bandwidth, bandwidths, len(widths) * joint.footprint)
