"""The sorted backend: exact local sums for compact kernels in one direction, in n log n time.

A compact kernel is a polynomial, so its local sums are combinations of power sums over a run of rows.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from fsim_jax.core import polynomial, range_sums
from fsim_jax.core.execution import items_per_chunk, map_in_chunks, take_rows
from fsim_jax.core.kernels import Kernel
from fsim_jax.core.line import Line, Queries, nearest_rows, neighbour_bandwidth, own_rows, window
from fsim_jax.core.moments import divide, mean
from fsim_jax.core.polynomial import Sums

_FEW_NEIGHBOURS = 32


def _multiply(first: list, second: list) -> list:
    """The product of two polynomials, as lists of coefficients."""
    return [
        sum(a * second[power - i] for i, a in enumerate(first) if 0 <= power - i < len(second))
        for power in range(len(first) + len(second) - 1)
    ]


def _columns(line: Line, kernel: Kernel, degree: int) -> tuple[list[tuple[Array, int]], int]:
    """The (value, power) pairs that must be summed, and the place of the first that holds y."""
    kernel_terms = kernel.order * (kernel.power or 0) + 1
    of_weights = [(line.weights, power) for power in range(kernel_terms + 2 * degree)]
    return of_weights + [(line.weighted_y, power) for power in range(kernel_terms + degree)], len(of_weights)


def _local_sums(
    sums: list[Array], y_column: int, offset: Array, step: Array, side: int, kernel: Kernel, degree: int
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
            responses[power,] = jnp.asarray(sum(c * sums[y_column + i] for i, c in enumerate(expansion)))
        expansion = _multiply(expansion, [offset, step])
    return moments, responses


def _nearest_response(line: Line, queries: Queries, run_sums: Callable, y_column: int) -> Array:
    start, stop = nearest_rows(line, queries)
    left, right = run_sums(start, queries.left), run_sums(queries.right, stop)
    return divide(left[y_column] + right[y_column], left[0] + right[0])


def _over_settings(function: Callable, settings: Array, queries: int, degree: int) -> Array:
    return map_in_chunks(function, settings, items_per_chunk(8 * queries * (degree + 1) ** 2))


def fit(
    line: Line,
    queries: Queries,
    bandwidths: Float[Array, " H"],
    neighbors: tuple[int, ...] | None,
    kernel: Kernel,
    degree: int,
) -> Float[Array, "H m"]:
    """The local polynomial at each query, for each bandwidth or, if given, each number of neighbours."""
    columns, y_column = _columns(line, kernel, degree)
    span = jnp.maximum(line.scores[-1] - line.scores[0], jnp.finfo(line.scores.dtype).tiny ** 0.5)
    unit = lax.stop_gradient(2 * (span if neighbors else jnp.minimum(span, bandwidths.max())))
    table = range_sums.build(line.scores, columns, unit)
    nearest = _nearest_response(line, queries, lambda *run: range_sums.look_up(table, *run)[1], y_column)
    # Only the uniform kernel gives weight to rows that tie with the k-th neighbour.
    most = max(neighbors) if neighbors and kernel.power else len(line.scores)

    def with_setting(setting: Array) -> Array:
        bandwidth = neighbour_bandwidth(line, queries, setting, max(neighbors)) if neighbors else setting
        start, stop = window(line, queries, bandwidth, kernel, most)

        # Each side has its own anchor, so a left-out row is never added and then subtracted.
        def one_side(side: int, first: Array, last: Array) -> tuple[Sums, Sums]:
            anchor, sums = range_sums.look_up(table, first, last)
            inverse = jnp.where(last > first, divide(1, bandwidth), 0)
            return _local_sums(sums, y_column, (anchor - queries.at) * inverse, unit * inverse, side, kernel, degree)

        sides = zip(one_side(-1, start, queries.left), one_side(1, queries.right, stop), strict=True)
        moments, responses = ({a: left[a] + right[a] for a in left} for left, right in sides)
        return polynomial.fitted_value(moments, responses, degree, nearest)

    settings = jnp.array(neighbors, jnp.int32) if neighbors else bandwidths
    return _over_settings(with_setting, settings, len(nearest), degree)


def has_shortcut(neighbors: tuple[int, ...] | None, kernel: Kernel, degree: int, dtype: jnp.dtype) -> bool:
    """Whether `shortcut` is likely enough to be accurate to be worth trying before `fit`."""
    if neighbors:
        return bool(kernel.power) and max(neighbors) <= _FEW_NEIGHBOURS
    return dtype == jnp.float64 and kernel.order == 2 and 2 * ((kernel.power or 0) + degree) <= 4


def shortcut(
    line: Line, bandwidths: Array, neighbors: tuple[int, ...] | None, kernel: Kernel, degree: int
) -> tuple[Float[Array, "H n"], Float[Array, "H n"]]:
    """Leave-one-out fits at a third of the cost of `fit`, each with the size of its rounding error."""
    if neighbors:
        return _from_adjacent_rows(line, neighbors, kernel, degree)
    return _from_running_sums(line, bandwidths, kernel, degree)


def _from_running_sums(line: Line, bandwidths: Array, kernel: Kernel, degree: int) -> tuple[Array, Array]:
    queries = own_rows(line)
    columns, y_column = _columns(line, kernel, degree)
    centred = line.scores - lax.stop_gradient(mean(line.scores, line.weights))
    running = jnp.cumsum(jnp.stack([value * centred**power for value, power in columns]), axis=1)
    totals = list(jnp.pad(running, [(0, 0), (1, 0)]))

    def run_sums(start: Array, stop: Array) -> list[Array]:
        return [take_rows(total, stop) - take_rows(total, start) for total in totals]

    nearest = _nearest_response(line, queries, run_sums, y_column)
    largest = jnp.finfo(centred.dtype).eps * jnp.abs(running).max(axis=1)

    def with_bandwidth(bandwidth: Array) -> tuple[Array, Array]:
        start, stop = window(line, queries, bandwidth, kernel, len(centred))
        step = 1 / bandwidth
        moments, responses = _local_sums(run_sums(start, stop), y_column, -centred * step, step, 1, kernel, degree)
        # With one other row in the window, the fit is that row's response, as it is with none.
        sparse = stop - start <= 2
        remaining = moments[0,] - line.weights
        moments[0,] = jnp.where(sparse, 0, remaining)
        responses[0,] -= line.weighted_y
        fitted = polynomial.fitted_value(moments, responses, degree, nearest)

        def rounding(sizes: Array) -> Array:
            """The totals' rounding errors, as the highest power of (|at| + |score|)/bandwidth magnifies them."""
            top = len(sizes) - 1
            growth = sum(math.comb(top, i) * sizes[i] * jnp.abs(centred) ** (top - i) for i in range(top + 1))
            return sizes[0] + growth * step**top

        error = rounding(largest[y_column:]) + jnp.abs(fitted) * rounding(largest[:y_column])
        return fitted, jnp.where(sparse, largest[y_column], error / jnp.abs(remaining))

    fits, errors = _over_settings(with_bandwidth, bandwidths, len(centred), degree)
    return fits, errors


def _from_adjacent_rows(line: Line, neighbors: tuple[int, ...], kernel: Kernel, degree: int) -> tuple[Array, Array]:
    rows, most = len(line.scores), max(neighbors)
    beyond = jnp.where(jnp.arange(rows) < line.size, 0, jnp.inf)
    scores, weights, weighted_y = (jnp.pad(a, most + 1) for a in (line.scores, line.weights, line.weighted_y))
    beyond = jnp.pad(beyond, most + 1, constant_values=jnp.inf)

    def shifted(values: Array, by: int) -> Array:
        return values[most + 1 + by :][:rows]

    def distance(by: int) -> Array:
        return jnp.abs(shifted(scores, by) - line.scores) + shifted(beyond, by)

    def kth_distance(k: int) -> Array:
        # The k nearest are adjacent: some on the left and the rest on the right.
        best = distance(k)
        for on_left in range(1, k + 1):
            best = jnp.minimum(best, jnp.maximum(distance(-on_left), distance(k - on_left)))
        return jnp.where(jnp.isfinite(best), best, 0)

    queries = own_rows(line)
    totals = [jnp.pad(jnp.cumsum(values), (1, 0)) for values in (line.weights, line.weighted_y)]
    nearest = _nearest_response(line, queries, lambda a, b: [take_rows(t, b) - take_rows(t, a) for t in totals], 1)

    def with_bandwidth(bandwidth: Array) -> Array:
        inverse = divide(1, bandwidth)
        moments: Sums = {(a,): jnp.zeros_like(inverse) for a in range(2 * degree + 1)}
        responses: Sums = {(a,): jnp.zeros_like(inverse) for a in range(degree + 1)}
        for by in (*range(-most, 0), *range(1, most + 1)):
            difference = shifted(scores, by) - line.scores
            inside = kernel.reaches(jnp.abs(difference), bandwidth)
            offset = jnp.where(inside, difference * inverse, 0)
            weight = jnp.where(inside, kernel.shape(offset), 0)
            for sums, values in ((moments, weights), (responses, weighted_y)):
                for a in sums:
                    sums[a] += weight * shifted(values, by) * offset ** a[0]
        return polynomial.fitted_value(moments, responses, degree, nearest)

    bandwidths = jnp.stack([(kth_distance(k) + kth_distance(k + 1)) / 2 for k in neighbors])
    fits = _over_settings(with_bandwidth, bandwidths, rows, degree)
    return fits, jnp.zeros_like(fits)
