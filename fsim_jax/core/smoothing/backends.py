"""The smoother's entry points. They pick a backend from the settings, the sizes and the device."""

from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from fsim_jax.core.numerics import weighted
from fsim_jax.core.numerics.chunks import map_in_chunks, map_over, take_rows
from fsim_jax.core.numerics.compilation import compiled, step, widest_float
from fsim_jax.core.numerics.devices import is_batched
from fsim_jax.core.numerics.weighted import Rows
from fsim_jax.core.smoothing import binned, dense, mesh, windows
from fsim_jax.core.smoothing import sorted as sorted_backend
from fsim_jax.core.smoothing.smoother import Bandwidths, Points, Smoother

Loss = Callable[[Array], Array]

_DENSE_ROWS_ON_CPU = 64
_DENSE_ROWS_ON_ACCELERATOR = 256
_CERTIFIED_ERROR = 2e-9


def choose(smoother: Smoother, rows: int, coordinates: int) -> Literal["dense", "sorted", "binned"]:
    if coordinates == 1 and smoother.kernels[0].compact and not smoother.blocked:
        few = rows <= (_DENSE_ROWS_ON_ACCELERATOR if is_batched() else _DENSE_ROWS_ON_CPU)
        # With neighbours, the dense backend would rank every row's distances.
        return "dense" if few and not smoother.neighbors else "sorted"
    can_bin = coordinates == len(smoother.kernels) and not smoother.neighbors
    return "binned" if can_bin and rows > (smoother.exact_rows or rows) else "dense"


@step("smoother")
def smooth(
    points: Points, y: Rows, weights: Rows, at: Points | None, bandwidths: Bandwidths, smoother: Smoother
) -> Float[Array, "H m"]:
    """The fit for each bandwidth or number of neighbours: at new points or, with none, at each row left out."""
    centre = lax.stop_gradient(weighted.mean(y, weights))
    y, smoother = y - centre, smoother._replace(blocked=smoother.blocked and at is None)
    backend, queries = choose(smoother, *points.shape), points if at is None else at
    if backend == "sorted":
        rows = windows.sort_rows(points[:, 0], y, weights)
        places = rows.new_queries(queries[:, 0])
        if at is None:
            rank = jnp.zeros_like(rows.order).at[rows.order].set(jnp.arange(len(y), dtype=jnp.int32))
            left = jnp.where(weights > 0, rank, places.left)
            places = places._replace(left=left, right=left + (weights > 0))
        return centre + sorted_backend.fit(rows, places, bandwidths[:, 0], smoother)
    if backend == "dense":
        local_fit = lambda window: dense.local_fit(window, y, weights, smoother.degree)  # noqa: E731
        return centre + dense.over_windows(local_fit, points, weights, queries, bandwidths, smoother, at is None).T
    binning = binned.bin_rows(points, weights, smoother, binned.MEDIUM if at is None else binned.FINE)
    binned_y, cells = binning.spread(y[:, None]), mesh.locate(binning.mesh, queries)

    def at_bandwidth(bandwidth: Array) -> Array:
        operator = binning.operator(bandwidth)
        fitted = mesh.read(cells, operator.coefficients(binned_y)[0])[:, 0]
        return fitted if at is not None else y - operator.leave_out(y - fitted, smoother.blocked)

    return centre + map_over(at_bandwidth, bandwidths, binning.footprint)


@step("smoother")
def shares(points: Points, weights: Rows, at: Points, bandwidths: Bandwidths, smoother: Smoother) -> Array:
    """The lᵢ for which the fit is Σlᵢyᵢ, with shape (m, H, n)."""
    return dense.over_windows(
        lambda window: dense.row_shares(window, weights, smoother.degree), points, weights, at, bandwidths, smoother
    )


def _quick_errors(
    scores: Rows, y: Rows, weights: Rows, target: Rows, settings: Array, smoother: Smoother, loss: Loss
) -> Array:
    """Leave-one-out errors from the sorted backend's quick sums, or NaN where rounding may have spoilt them."""
    rows = windows.sort_rows(scores, y, weights)
    target, share = take_rows(target, rows.order), rows.weights / weights.sum()

    def judge(fitted: Rows, rounding: Rows | None) -> Array:
        residuals = target - fitted
        if rounding is None:
            return loss(residuals) @ share
        error, change = loss(residuals) @ share, loss(residuals + jnp.copysign(rounding, residuals)) - loss(residuals)
        # Rounding errors of different rows have no common sign, so they add in squares.
        return jnp.where(change**2 @ share <= rows.size * (_CERTIFIED_ERROR * error) ** 2, error, jnp.nan)

    if not smoother.neighbors:
        return sorted_backend.fit(rows, None, settings, smoother, judge)
    counts, errors = np.array(smoother.neighbors), jnp.zeros(len(settings), y.dtype)
    for part in filter(np.any, (counts <= sorted_backend.FEW_NEIGHBOURS, counts > sorted_backend.FEW_NEIGHBOURS)):
        own = smoother._replace(neighbors=tuple(counts[part].tolist()))
        errors = errors.at[part].set(sorted_backend.fit(rows, None, settings[part], own, judge))
    return errors


@compiled("smoother", "loss", "quick")
def cross_validate(
    points: Float[Array, "C n coordinates"],
    y: Rows,
    weights: Rows,
    bandwidths: Float[Array, "C H directions"],
    smoother: Smoother,
    loss: Loss = jnp.square,
    target: Rows | None = None,
    quick: bool = False,
) -> Float[Array, "C H"]:
    """The weighted mean leave-out loss for a batch of candidates, against `target` or else y.

    `quick` gives NaN where the quick sums are unsafe, which saves compiling those that always work.
    """
    rows, is_sorted = len(y), choose(smoother, *points.shape[1:]) == "sorted"
    if not is_batched() and y.dtype != widest_float() and is_sorted:
        # The quick sums need float64's digits, and save a CPU far more than float32 does.
        wide = jax.tree.map(lambda a: a.astype(widest_float()), (points, y, weights, bandwidths, target))
        return cross_validate(*wide[:4], smoother=smoother, loss=loss, target=wide[4], quick=quick).astype(y.dtype)  # type: ignore[misc]
    centre = lax.stop_gradient(weighted.mean(y, weights))
    y, target, candidates = y - centre, (y if target is None else target) - centre, (points, bandwidths)

    def exact(candidate: tuple[Points, Bandwidths]) -> Array:
        residuals = target[None] - smooth(candidate[0], y, weights, None, candidate[1], smoother)
        return loss(jnp.where(weights[None] > 0, residuals, 0)) @ weights / weights.sum()

    def quickly(candidate: tuple[Points, Bandwidths]) -> Array:
        return _quick_errors(candidate[0][:, 0], y, weights, target, candidate[1][:, 0], smoother, loss)

    def mend(item: Any) -> Array:
        return lax.cond(jnp.isnan(item[1]).any(), lambda: exact(item[0]), lambda: item[1])

    if not is_sorted:
        return map_in_chunks(exact, candidates, 16 * rows**2)
    # A CPU looks rows up fastest in one candidate's table at a time.
    numbers = 16 * rows * bandwidths.shape[1] * (smoother.degree + 1) ** 2
    # In a batch one unsafe candidate would send all the others to the exact sums too.
    if not sorted_backend.has_quick_sums(smoother, y.dtype) or (is_batched() and not quick):
        return map_over(exact, candidates, numbers + sorted_backend.table_footprint(smoother, rows))
    errors = map_over(quickly, candidates, numbers)
    if quick:
        return errors
    return lax.cond(jnp.isnan(errors).any(), lambda: map_over(mend, (candidates, errors), numbers), lambda: errors)
