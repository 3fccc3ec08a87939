"""The papers' search: every candidate index against every bandwidth, by cross-validation."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fsim_jax.core.index import refinement
from fsim_jax.core.index.refinement import Data
from fsim_jax.core.numerics import chunks, devices, padding, weighted
from fsim_jax.core.numerics.compilation import branch, in_transformation, namespace, step
from fsim_jax.core.smoothing import backends, bandwidth, likelihood, link
from fsim_jax.core.smoothing.kernels import GAUSSIAN, KERNELS
from fsim_jax.core.smoothing.smoother import Smoother

Criterion = backends.Loss | Literal["likelihood"]

_MOST_WORK = 2e12
_BLOCK_WORK = 1e9
_ROWS_WORTH_A_THREAD = 8192
_ROWS_WORTH_SHARDING = 10**6
_REFINED_STARTS = 3
_STEEP_FALL = 0.85
_EXACT_PILOT_ROWS = 256


class Rule(NamedTuple):
    """How a plain link picks its bandwidth. None stands for a ladder that follows the data."""

    bandwidths: Any = None
    """Or the numbers of neighbours."""
    time_bandwidths: Any = None
    shared: bool = False
    """Time has the score's bandwidth."""
    local: bool = False
    """Each query has a bandwidth of its own."""
    criterion: Criterion = jnp.square
    progress: Callable[[range], Iterable[int]] = iter

    def ladder(self, data: Data, candidates: Any, smoother: Smoother, lowest: int) -> Float[Array, "C H D"]:
        xp, widths, times, count = namespace(), self.bandwidths, self.time_bandwidths, len(candidates)
        if widths is None and self.shared:
            widths = np.linspace(0.01, 0.99, 100)
        elif widths is None:
            covariance = xp.atleast_2d(xp.cov(data.features.T, aweights=data.weights, ddof=0))
            variance = ((candidates @ covariance) * candidates).sum(axis=1)
            pilots = xp.sqrt(xp.where(variance > 0, variance, 1)) * weighted.count(data.weights) ** -0.2
            widths = xp.outer(
                pilots / smoother.kernels[0].standard_deviation, bandwidth.rungs(lowest, 12, 1 + smoother.timed)
            )
        ladder = xp.broadcast_to(widths, (count, widths.shape[-1]))[..., None]
        if not smoother.timed or self.shared:
            return xp.broadcast_to(ladder, (*ladder.shape[:2], len(smoother.kernels))).astype(data.y.dtype)
        if times is None:
            times = np.array([0.015, 0.03, 0.06, 0.12, 0.25, 1e3]) / smoother.kernels[1].standard_deviation
        return xp.stack(xp.broadcast_arrays(ladder, times), axis=-1).reshape(count, -1, 2).astype(data.y.dtype)


@step("smoother", "criterion", "quick", "shard", lean=False)
def _surface(
    items: Any, data: Data, target: Any, smoother: Smoother, criterion: Criterion, quick: bool, shard: bool
) -> Array:
    def of_chunk(chunk: tuple[Array, Array]) -> Array:
        scores = chunk[0] if data.features is None else chunk[0] @ data.features.T
        points = scores if scores.ndim == 3 else jax.vmap(lambda row: link.with_time(row[:, None], data.time))(scores)
        if criterion != "likelihood":
            return backends.cross_validate(points, data.y, data.weights, chunk[1], smoother, criterion, target, quick)
        return chunks.map_in_chunks(
            lambda pair: likelihood.log_loss(pair[0], data.y, data.weights, pair[1], smoother),
            (points, chunk[1]),
            16 * len(data.y) ** 2,
        )

    def of_all(items: tuple[Array, Array]) -> Array:
        return chunks.apply_in_chunks(of_chunk, items, chunks.items_per_chunk(len(data.y)))

    return chunks.across_devices(of_all, items) if shard else of_all(items)


def surface(
    candidates: Any, data: Data, ladder: Any, smoother: Smoother, criterion: Criterion, target: Any = None
) -> Any:
    """The criterion for each candidate and rung. With no features, the candidates are scores or points already.

    Only a chunk of candidates has its scores in memory. Outside a transformation, all cores or devices work.
    """
    items, arguments, work = (candidates, ladder), (data, target, smoother, criterion), len(candidates) * len(data.y)
    if in_transformation():
        return _surface(items, *arguments, False, False)
    shard = work >= _ROWS_WORTH_SHARDING and len(devices.in_use()) > 1

    def of_piece(piece: tuple[Array, Array]) -> Array:
        errors = _surface(piece, *arguments, True, shard)
        return _surface(piece, *arguments, False, shard) if np.isnan(errors).any() else errors

    return of_piece(items) if shard else chunks.across_cores(of_piece, items, work // _ROWS_WORTH_A_THREAD)


def _checked_work(rows: int, coordinates: int, fits: int, smoother: Smoother, criterion: Criterion) -> float:
    """About how many kernel evaluations a search takes. Hours of work are refused."""
    pairs = backends.choose(smoother, rows, coordinates) == "dense"
    pairs = not likelihood.is_binned(smoother, rows) if criterion == "likelihood" else pairs
    work = float(fits + coordinates) * rows * (rows if pairs else 20)
    if work > _MOST_WORK:
        remedy = "a compact kernel with least squares, the default fit, " if pairs else ""
        raise ValueError(
            f"This search needs {work:.1e} kernel evaluations, and the limit is {_MOST_WORK:.0e}. "
            f"Use {remedy}fewer candidates or bandwidths, or fewer rows."
        )
    return work


def search(candidates: Any, data: Data, smoother: Smoother, rule: Rule) -> bandwidth.Choice:
    """A ladder that follows the data is tried further down if the error still falls steeply at its foot."""
    xp, count, pace = namespace(), len(candidates), len(devices.in_use()) * (100 if devices.is_batched() else 1)
    coordinates = candidates.shape[2] if candidates.ndim == 3 else len(smoother.kernels)

    def from_rung(lowest: int) -> bandwidth.Choice:
        fits = count * rule.ladder(data, candidates[:1], smoother, lowest).shape[1]
        work = _checked_work(len(data.y), coordinates, fits, smoother, rule.criterion)
        per_block = np.inf if in_transformation() else _BLOCK_WORK * pace
        size = -(-count // int(np.clip(round(work / per_block), 1, count)))
        ladder, parts = rule.ladder(data, candidates, smoother, lowest), []
        for start in rule.progress(range(0, count, size)):
            block, widths = (padding.pad(values[start : start + size], size) for values in (candidates, ladder))
            parts.append(surface(block.astype(data.y.dtype, copy=False), data, widths, smoother, rule.criterion))
        return bandwidth.choose(xp.concatenate(parts)[:count], ladder)

    choice = from_rung(-5)
    if rule.bandwidths is not None or rule.shared:
        return choice
    widths, errors = choice.ladder[choice.candidate, :, 0], choice.errors[choice.candidate]
    errors = xp.exp(2 * errors) if rule.criterion == "likelihood" else errors
    steep = errors.min() < _STEEP_FALL * xp.where(widths > widths[0], errors, np.inf).min()
    return branch(steep, lambda: from_rung(-9), lambda: choice)


def screen(candidates: Any, data: Data, rule: Rule) -> bandwidth.Choice:
    """A cheap search, for where the link's own bandwidth is chosen afterwards."""
    times, smoother = 0.25 * weighted.count(data.weights)[None] ** -0.2, Smoother((KERNELS["epanechnikov"],))
    if data.time is not None:
        smoother = Smoother((GAUSSIAN, GAUSSIAN), exact_rows=64, timed=True)
    return search(candidates, data, smoother, Rule(None, times, criterion=rule.criterion, progress=rule.progress))


def refine_best(candidates: Any, data: Data, choice: bandwidth.Choice, loss: Any, optimizer: Any) -> Any:
    """Descend from the best few candidates at a pilot bandwidth, as tuning it with the index overfits."""
    xp, directions, dtype = namespace(), 1 + (data.time is not None), data.y.dtype
    smoother = Smoother((GAUSSIAN,) * directions, degree=1, exact_rows=_EXACT_PILOT_ROWS)
    width = weighted.count(data.weights) ** -0.2 * np.array([1.0, 0.25], dtype)[:directions]
    starts = xp.asarray(candidates, dtype)[xp.argsort(choice.errors.min(axis=1), stable=True)[:_REFINED_STARTS]]
    results = [refinement.refine(start, data, width, smoother, loss, optimizer) for start in starts]
    best = weighted.first_minimum(xp.stack([result.loss for result in results]))
    return jax.tree.map(lambda *values: xp.stack(values)[best], *results)
