"""The sorted backend: exact local sums for compact kernels in one direction, in n log n time.

A compact kernel is a polynomial, so its local sums are combinations of power sums over a run of rows. Anchored
power sums are exact on any scores. Plain running sums take a fraction of their time, and come with an estimate of
their rounding, by which cross-validation judges whether they will do.
"""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from fsim_jax.core.numerics.chunks import map_in_chunks, take_rows
from fsim_jax.core.numerics.weighted import divide, mean
from fsim_jax.core.smoothing import dense, polynomial, power_sums
from fsim_jax.core.smoothing.kernels import UNIFORM, Kernel
from fsim_jax.core.smoothing.polynomial import Sums
from fsim_jax.core.smoothing.smoother import Smoother
from fsim_jax.core.smoothing.windows import Queries, SortedRows

Adder = Callable[[Array, Array, Array, Kernel, int], tuple[Sums, Sums, Any]]
"""From a window's bandwidth, start, stop, kernel and degree: the sums of w and of w·y, and the rounding of each."""

FEW_NEIGHBOURS = 32
"""Up to this many, adding a window's rows one by one beats any table."""


def _multiply(first: list, second: list) -> list:
    """The product of two polynomials, as lists of coefficients."""
    return [
        sum(a * second[power - i] for i, a in enumerate(first) if 0 <= power - i < len(second))
        for power in range(len(first) + len(second) - 1)
    ]


def _powers(smoother: Smoother) -> tuple[range, range]:
    """Those of the score that must be summed with w, and with w·y."""
    terms = smoother.kernels[0].order * (smoother.kernels[0].power or 0) + 1 + smoother.degree
    return range(terms + smoother.degree), range(terms)


def _power_columns(rows: SortedRows, smoother: Smoother) -> tuple[list[tuple[Array, int]], int]:
    """The (value, power) pairs that must be summed, and the place of the first that holds y."""
    of_weights, of_y = _powers(smoother)
    return [(rows.weights, i) for i in of_weights] + [(rows.weighted_y, i) for i in of_y], len(of_weights)


def table_footprint(smoother: Smoother, rows: int) -> int:
    """How many numbers the anchored sums hold while they are built."""
    return 3 * sum(map(len, _powers(smoother))) * rows * (rows.bit_length() + 1)


def _local_sums(
    sums: Any, of_y: int, offset: Array, step: Array, side: int, kernel: Kernel, degree: int
) -> tuple[Sums, Sums]:
    """Turn power sums of t into local sums, where a row lies at d = offset + step·t."""
    base = [1 - side * offset, -side * step]
    if kernel.order == 2:
        base = [1 - offset * offset, -2 * offset * step, -step * step]
    expansion: list = [1]
    for _ in range(kernel.power or 0):
        expansion = _multiply(expansion, base)
    moments: Sums = {}
    responses: Sums = {}
    for power in range(2 * degree + 1):
        moments[power,] = jnp.asarray(sum(factor * sums[i] for i, factor in enumerate(expansion)))
        if power <= degree:
            responses[power,] = jnp.asarray(sum(factor * sums[of_y + i] for i, factor in enumerate(expansion)))
        expansion = _multiply(expansion, [offset, step])
    return moments, responses


def _anchored(rows: SortedRows, queries: Queries, smoother: Smoother, widest: Array | float) -> Adder:
    span = jnp.maximum(rows.scores[-1] - rows.scores[0], jnp.finfo(rows.scores.dtype).tiny ** 0.5)
    unit = lax.stop_gradient(2 * jnp.minimum(span, widest))
    columns, of_y = _power_columns(rows, smoother)
    table = power_sums.build(rows.scores, columns, unit)

    def add(bandwidth: Array, start: Array, stop: Array, kernel: Kernel, degree: int) -> tuple[Sums, Sums, Any]:
        # Each side has its own anchor, so a left-out row is never added and then subtracted.
        def one_side(side: int, first: Array, last: Array) -> tuple[Sums, Sums]:
            anchor, sums = power_sums.look_up(table, first, last)
            inverse = jnp.where(last > first, divide(1, bandwidth), 0)
            return _local_sums(sums, of_y, (anchor - queries.at) * inverse, unit * inverse, side, kernel, degree)

        sides = zip(one_side(-1, start, queries.left), one_side(1, queries.right, stop), strict=True)
        moments, responses = ({a: left[a] + right[a] for a in left} for left, right in sides)
        return moments, responses, (0, 0)

    return add


def _running(rows: SortedRows, smoother: Smoother) -> Adder:
    """Around the rows themselves, each without its own term."""
    centred = rows.scores - lax.stop_gradient(mean(rows.scores, rows.weights))
    columns, of_y = _power_columns(rows, smoother)
    # A row's totals lie side by side, so that one look-up finds them all.
    totals = jnp.cumsum(jnp.stack([value * centred**power for value, power in columns], axis=1), axis=0)
    totals = jnp.pad(totals, [(1, 0), (0, 0)])
    sizes = jnp.finfo(centred.dtype).eps * jnp.abs(totals[::-16]).max(axis=0)

    def add(bandwidth: Array, start: Array, stop: Array, kernel: Kernel, degree: int) -> tuple[Sums, Sums, Any]:
        step, sums = divide(1, bandwidth), take_rows(totals, stop) - take_rows(totals, start)
        moments, responses = _local_sums(list(sums.T), of_y, -centred * step, step, 1, kernel, degree)
        moments[0,], responses[0,] = moments[0,] - rows.weights, responses[0,] - rows.weighted_y

        def rounding(sizes: Array) -> Array:
            """The totals' rounding errors, as the highest power of (|at| + |score|)/bandwidth magnifies them."""
            top = len(sizes) - 1
            growth = sum(math.comb(top, i) * sizes[i] * jnp.abs(centred) ** (top - i) for i in range(top + 1))
            return sizes[0] + growth * step**top

        return moments, responses, (rounding(sizes[:of_y]), rounding(sizes[of_y:]))

    return add


def has_quick_sums(smoother: Smoother, dtype: jnp.dtype) -> bool:
    """Whether they are likely enough to be accurate to be worth trying."""
    kernel, neighbors = smoother.kernels[0], smoother.neighbors
    if neighbors and (not kernel.power or max(neighbors) <= FEW_NEIGHBOURS):
        return bool(kernel.power)
    return dtype == jnp.float64 and kernel.order == 2 and (kernel.power or 0) + smoother.degree <= 2


def fit(
    rows: SortedRows,
    queries: Queries | None,
    settings: Float[Array, " H"],
    smoother: Smoother,
    reduce: Callable[[Array, Any], Any] = lambda fitted, rounding: fitted,
) -> Any:
    """`reduce` of the local polynomial and its rounding, for each bandwidth or number of neighbours.

    With no `queries` they are the rows themselves, each left out, and the sums are the quick ones.
    """
    (kernel,), degree, most, quick = smoother.kernels, smoother.degree, max(smoother.neighbors or [0]), queries is None
    queries, banded = queries or rows.own_queries(), quick and 0 < most <= FEW_NEIGHBOURS
    if quick:
        add = _running(rows, Smoother((UNIFORM,)) if banded else smoother)
    else:
        add = _anchored(rows, queries, smoother, jnp.inf if most else settings.max())
    gap = jnp.minimum(rows.distance(queries, -1, 1), rows.distance(queries, 1, 1))
    weight, total, _ = add(gap, *rows.window(queries.at, gap, UNIFORM), UNIFORM, 0)
    nearest = divide(total[0,], weight[0,])

    def with_setting(setting: Array) -> Any:
        if banded:
            sums = dense.band_sums(rows.scores, [rows.weights, rows.weighted_y], setting, kernel, degree, most)
            return reduce(polynomial.fitted_value(sums[0], sums[1], degree, nearest), None)
        bandwidth, start, stop = rows.neighbourhood(queries, setting, most) if most else (setting, *queries[1:])
        if not (quick and most):
            start, stop = rows.window(queries.at, bandwidth, kernel)
        moments, responses, rounding = add(bandwidth, start, stop, kernel, degree)
        # With one other row in the window, the fit is that row's response, as it is with none.
        sparse, remaining = quick & ((stop - start <= 2) | (bandwidth == 0)), jnp.abs(moments[0,])
        fitted = polynomial.fitted_value(
            moments | {(0,): jnp.where(sparse, 0, moments[0,])}, responses, degree, nearest
        )
        error = (rounding[1] + jnp.abs(fitted) * rounding[0]) / remaining
        return reduce(fitted, jnp.where(sparse | (queries.left == queries.right), 0, error))

    if banded:
        settings = dense.band_bandwidths(rows.scores, rows.weights > 0, smoother.neighbors or ())
    return map_in_chunks(with_setting, settings, 8 * len(nearest) * (degree + 1) ** 2)
