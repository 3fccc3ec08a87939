"""The binned backend: local sums at the nodes of a mesh, by small matrix products. Linear in n."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fsim_jax.core.numerics import constants, weighted
from fsim_jax.core.numerics.chunks import apply_in_chunks, items_per_chunk, take_rows
from fsim_jax.core.numerics.weighted import Rows
from fsim_jax.core.smoothing import mesh, polynomial
from fsim_jax.core.smoothing.kernels import GAUSSIAN
from fsim_jax.core.smoothing.smoother import Points, Smoother

SCREENING, COARSE, MEDIUM, FINE = range(4)
"""How detailed a mesh is."""

# By the number of directions: the nodes on an axis of the default link at each detail, and the most for any other.
_ADAPTIVE_NODES = {1: (24, 64, 96, 256), 2: (14, 32, 40, 64), 3: (8, 14, 16, 24)}
_MOST_NODES = {1: 1024, 2: 128, 3: 32}
_MOST_SELF_INFLUENCE = 0.9


class Binning(NamedTuple):
    """Weighted rows laid on a mesh."""

    smoother: Smoother
    mesh: mesh.Mesh
    cells: mesh.Cells
    points: Points
    weights: Rows
    mass: Float[Array, "*G 1"]
    floors: list[Array]
    """For each axis, the smallest Gaussian bandwidth at each node that sees some rows and the next nodes."""
    repeats: Any
    """How many rows, each row's own among them, go when it is left out."""

    @property
    def footprint(self) -> int:
        """About how many numbers a fit at one bandwidth holds."""
        pairs = sum(len(axis.nodes) ** 2 for axis in self.mesh)
        return 8 * (len(self.weights) + pairs) + 8 ** len(self.mesh) * self.mass.size

    def spread(self, columns: Float[Array, "n C"]) -> Float[Array, "*G C"]:
        return mesh.spread(self.mesh, self.cells, self.weights[:, None] * columns)

    def operator(self, bandwidth: Float[Array, " D"], degree: int | None = None) -> "Operator":
        """The smoother at a bandwidth for each axis, widened where it would not reach the nearest rows."""
        smoother, axes = self.smoother, []
        for d, (kernel, axis, floor) in enumerate(zip(smoother.kernels, self.mesh, self.floors, strict=True)):
            width = jnp.maximum(bandwidth[d], floor if kernel == GAUSSIAN else 1.2 * floor / kernel.standard_deviation)
            # The ridge acts in these units: it flattens a drift as the bandwidth grows, but spares an index's slope.
            unit = jnp.minimum(width, 1) if smoother.adaptive and d < smoother.n_indices else width
            differences = axis.nodes[None] - axis.nodes[:, None]
            axes.append(Stencil(width, unit, kernel.weight(differences, width[:, None]), differences / unit[:, None]))
        degree = smoother.degree if degree is None else degree
        moments = {a: total[..., 0] for a, total in _node_sums(axes, self.mass, 2 * degree).items()}
        return Operator(self, axes, degree, polynomial.inverse_moments(moments, degree))


class Stencil(NamedTuple):
    """Along one axis: the bandwidth at each node, the unit of the offsets there, and what pairs of nodes get."""

    bandwidth: Float[Array, " G"]
    unit: Float[Array, " G"]
    kernel: Float[Array, "G G"]
    offsets: Float[Array, "G G"]


class Operator(NamedTuple):
    """A local polynomial smoother at one bandwidth, ready for any columns."""

    binning: Binning
    axes: list[Stencil]
    degree: int
    inverse: Float[Array, "terms terms *G"]

    def along(self, values: Float[Array, " G"], axis: int) -> Float[Array, "*G"]:
        """Repeat a value for each node of one axis over the whole mesh."""
        shape = self.inverse.shape[2:]
        return jnp.broadcast_to(values.reshape([-1 if d == axis else 1 for d in range(len(shape))]), shape)

    def coefficients(self, binned: Float[Array, "*G C"], terms: int = 1) -> Float[Array, "terms *G C"]:
        """The leading coefficients of each node's polynomial, in the stencils' units."""
        sums, basis = _node_sums(self.axes, binned, self.degree), polynomial.terms(len(self.axes), self.degree)
        return jnp.asarray(sum(self.inverse[:terms, i][..., None] * sums[a][None] for i, a in enumerate(basis)))

    def squared_shares(self, binned: Float[Array, "*G C"]) -> Float[Array, "*G C"]:
        matrix = polynomial.moment_matrix(_node_sums(self.axes, binned, 2 * self.degree, kernel_power=2), self.degree)
        row = self.inverse[0][..., None]
        return jnp.maximum((row[:, None] * (matrix * row[None])).sum(axis=(0, 1)), 0)

    def apply(self, columns: Float[Array, "n C"]) -> Float[Array, "*G C"]:
        """Σlᵢ·columnᵢ at each node, where the fit is Σlᵢyᵢ."""
        return self.coefficients(self.binning.spread(columns))[0]

    def apply_squared(self, columns: Float[Array, "n C"]) -> Float[Array, "*G C"]:
        """Σlᵢ²·columnᵢ at each node."""
        return self.squared_shares(self.binning.spread(self.binning.weights[:, None] * columns))

    def values_and_slopes(self, y: Rows) -> Float[Array, "*G 1+D"]:
        value, *slopes = self.coefficients(self.binning.spread(y[:, None]), 1 + len(self.axes))[..., 0]
        slopes = slopes or [jnp.zeros_like(value)] * len(self.axes)
        return jnp.stack([value, *(s / self.along(self.axes[d].unit, d) for d, s in enumerate(slopes))], axis=-1)

    def residuals(self, y: Rows, binned_y: Array | None = None) -> Rows:
        """`binned_y` saves spreading y again."""
        table = self.apply(y[:, None]) if binned_y is None else self.coefficients(binned_y)[0]
        return y - mesh.read(self.binning.cells, table)[:, 0]

    def self_influence(self) -> Rows:
        """Each row's share in its own fit, with that of its replicates."""
        shares = self.binning.weights * mesh.read(self.binning.cells, self.inverse[0, 0][..., None])[:, 0]
        return jnp.minimum(shares * self.binning.repeats, _MOST_SELF_INFLUENCE)

    def leave_out(self, residuals: Rows, blocked: bool = False) -> Rows:
        """What residuals become without the row, or without the block around it."""
        if blocked:
            return self.leave_block_out(residuals, jnp.arange(len(residuals)))
        return residuals / (1 - self.self_influence())

    def leave_block_out(self, residuals: Rows, rows: Array) -> Array:
        smoother, _, cells, points, weights, *_ = self.binning
        most = smoother.longest_block(len(weights))
        scales = [self.along(scale, d) for d, axis in enumerate(self.axes) for scale in (axis.bandwidth, axis.unit)]
        at_nodes, lag = jnp.stack([*self.inverse[0], *scales], axis=-1), jnp.arange(-most, most + 1)[:, None]

        def of_chunk(rows: Array) -> Array:
            first_row, local = jnp.split(mesh.read(take_rows(cells, rows), at_nodes).T[:, None], [len(self.inverse)])
            other = rows[None] + lag
            counted = (jnp.abs(lag) <= smoother.block_length(weights)) & (other >= 0) & (other < len(points))
            other = jnp.clip(other, 0, len(points) - 1)
            gaps = [take_rows(column, other) - take_rows(column, rows)[None] for column in points.T]
            offsets = [gap / unit for gap, unit in zip(gaps, local[1::2], strict=True)]
            kernel = math.prod(k.weight(gap, h) for k, gap, h in zip(smoother.kernels, gaps, local[::2], strict=True))
            basis = polynomial.terms(len(gaps), self.degree)
            shape = sum(first_row[i] * polynomial.monomial(offsets, a) for i, a in enumerate(basis))
            shares = jnp.where(counted, take_rows(weights, other) * kernel * shape, 0)
            # Dropping the block moves the fit by the block's share of the residuals, over the share that remains.
            remaining = jnp.maximum(1 - shares.sum(axis=0), 1 - _MOST_SELF_INFLUENCE)
            return take_rows(residuals, rows) + (shares * take_rows(residuals, other)).sum(axis=0) / remaining

        return apply_in_chunks(of_chunk, rows, items_per_chunk(16 * most))


def _node_sums(axes: list[Stencil], binned: Array, degree: int, kernel_power: int = 1) -> polynomial.Sums:
    """ΣK(d)ᵖ·dᵃ·column at each node, for exponents up to `degree`. The kernel factors, so axes go in turn."""
    exponents: list[polynomial.Exponents] = [()]
    sums = binned[None]
    for d, axis in enumerate(axes):
        factors = jnp.stack([axis.kernel**kernel_power * axis.offsets**power for power in range(degree + 1)])
        # One product for all exponents compiles far quicker than one for each, though some go unused.
        products = jnp.tensordot(factors, sums, (2, d + 1))
        kept = [(power, i) for i, a in enumerate(exponents) for power in range(degree + 1 - sum(a))]
        powers, sources = np.array(kept).T
        sums = jnp.moveaxis(products[powers, :, sources] if d else products[:, :, 0], 1, d + 1)
        exponents = [(*exponents[i], power) for power, i in kept]
    return dict(zip(exponents, sums, strict=True))


def _count_below(ordered: Array, limits: Array) -> Array:
    """`searchsorted` as a matrix product, which on a few nodes is far quicker than a loop or a reduction."""
    return ((ordered[None] < limits[:, None]).astype(limits.dtype) @ jnp.ones_like(ordered)).astype(jnp.int32)


def _radius_holding(nodes: Array, mass: Array, amount: Array | float) -> Array:
    """The distance from each node within which `amount` of the mass lies."""
    upto = jnp.cumsum(mass)
    # Just short of the amount, so that rounding never decides whether whole rows reach it.
    needed = upto - mass + 0.9973 * jnp.minimum(amount, upto[-1] / 2)
    # Where the shortest run that starts at each node and holds enough ends.
    ends = take_rows(jnp.append(nodes, jnp.inf), _count_below(upto, needed))
    # The best run is the last that is centred before the node, or the first after it.
    after = _count_below((nodes + ends) / 2, nodes)
    return jnp.minimum(nodes - take_rows(jnp.append(-jnp.inf, nodes), after), take_rows(ends, after) - nodes)


def node_counts(smoother: Smoother, rows: int, detail: int) -> tuple[int, ...]:
    directions = len(smoother.kernels)
    if smoother.adaptive:
        nodes = _ADAPTIVE_NODES[directions][detail]
        return (nodes,) * smoother.n_indices + (nodes * 3 // 2,) * smoother.timed
    nodes = min(_MOST_NODES[directions], max(32, rows // 8 if directions == 1 else int(rows**0.5)))
    return (nodes if detail == FINE else min(nodes, 512),) * directions


def bin_rows(
    points: Points, weights: Rows, smoother: Smoother, detail: int | tuple[int, ...], repeats: Any = 1
) -> Binning:
    """`detail` may also give the nodes on each axis outright."""
    counts = node_counts(smoother, len(points), detail) if isinstance(detail, int) else detail
    if smoother.adaptive:
        scales, neighbours = [1.0] * smoother.n_indices + [4.0], constants.LINK_NEIGHBOURS * 2 ** (len(counts) - 1)
    else:
        scales, neighbours = [weighted.typical_spread(column, weights) for column in points.T], 2  # type: ignore[misc]
    axes = tuple(mesh.axis_over(points[:, d], weights, count, scales[d]) for d, count in enumerate(counts))
    cells = mesh.locate(axes, points)
    mass, floors = mesh.spread(axes, cells, weights[:, None]), []
    for d, axis in enumerate(axes):
        marginal = mass.sum(axis=[other for other in range(mass.ndim) if other != d])
        radius = _radius_holding(axis.nodes, marginal, neighbours * weighted.mean(weights * repeats, weights))
        floors.append(jnp.maximum(radius / 2, 0.7 * jnp.asarray(jnp.gradient(axis.nodes))))
    return Binning(smoother, axes, cells, points, weights, mass, floors, repeats)
