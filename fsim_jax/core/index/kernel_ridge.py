"""Kernel ridges on views of the curves: raw or scatter-corrected, and differentiated or not."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.linalg import block_diag

from fsim_jax.core.index import bases, features, paths
from fsim_jax.core.index.paths import Unpenalised
from fsim_jax.core.numerics import constants, weighted
from fsim_jax.core.numerics.batches import eigh, when
from fsim_jax.core.numerics.chunks import apply_in_chunks, items_per_chunk, map_over, sum_in_chunks
from fsim_jax.core.numerics.compilation import T, namespace, step
from fsim_jax.core.numerics.sharing import shared
from fsim_jax.core.numerics.weighted import Rows, divide
from fsim_jax.core.response.groups import Groups

DERIVATIVES = 3
# For few rows, and for many, where they are most of the memory.
_MOST_COSINES = (512, 192)
# Of a grid's frequencies, the share that a derivative keeps: it would otherwise be mostly noise.
_PASS_BAND = 1 / 6


class KernelRidges(NamedTuple):
    """A ridge for each view and kernel. Its prediction is level + kernel(new, landmarks)·coef."""

    landmarks: Float[Array, "m corrections r"]
    scales: Float[Array, "derivatives r"]
    shapes: Float[Array, "views kernels 2"]
    """Each kernel's length, and 1 if it is Gaussian."""
    coef: Float[Array, "views kernels m"]
    levels: Float[Array, "views kernels"]


def cosines(grids: list[np.ndarray], rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Each curve's slowest cosines, and the factors on their coefficients that stand for each derivative."""
    blocks, factors, most = [], [], _MOST_COSINES[rows > constants.SMALL_SAMPLE] // len(grids)
    for grid in grids:
        number = np.arange(min(len(grid), max(most, 16)))
        waves = np.cos(np.pi * np.outer(np.argsort(np.argsort(grid)) + 0.5, number) / len(grid))
        blocks.append(waves / np.linalg.norm(waves, axis=0))
        damping = np.exp(-0.5 * (number / np.clip(_PASS_BAND * len(grid), 4, len(number))) ** 2)
        factors.append([(1.0 + number) ** order * damping ** min(order, 1) for order in range(DERIVATIVES)])
    return block_diag(*blocks), np.hstack(factors)


def standard_normal_variate(curves: Any, grids: list[np.ndarray]) -> Any:
    """Each curve less its mean, over its standard deviation. A flat curve becomes 0."""
    parts = [part - part.mean(axis=1, keepdims=True) for part, _ in bases.by_curve(curves, grids)]
    scaled = [part * features.inverse_root(part.var(axis=1, ddof=1, keepdims=True)) for part in parts]
    return namespace().hstack(scaled)


def _distances(rows: Array, landmarks: Array, scale: Array) -> Array:
    rows, landmarks = rows * scale[None], landmarks * scale[None]
    squares = (rows**2).sum(axis=1)[:, None] + (landmarks**2).sum(axis=1)[None] - 2 * rows @ landmarks.T
    return jnp.sqrt(jnp.maximum(squares, 0))


def _kernel(distances: Array, shape: Float[Array, " 2"]) -> Array:
    """Gaussian or Matérn 5/2, less the constant, which the free level takes and which would swamp a long kernel."""
    u, is_gaussian = 5**0.5 * distances / shape[0], shape[1] > 0
    decay = jnp.expm1(jnp.where(is_gaussian, -(u**2) / 10, -u))
    return decay + jnp.where(is_gaussian, 0, (u + u**2 / 3) * (decay + 1))


def _over_views(function: Callable[..., T], landmarks: Array, scales: Array, extra: Any, numbers: int) -> T:
    """Map `function(correction, scale, extra)` over the views."""
    corrections, orders = np.divmod(np.arange(landmarks.shape[1] * len(scales)), len(scales))
    return map_over(lambda view: function(*view), (jnp.asarray(corrections), scales[orders], extra), numbers)


def _shapes(distances: Array, weights: Rows) -> Array:
    typical = weighted.mean(weighted.mean(jnp.sqrt(distances), weights), weights) ** 2
    shapes = jnp.array([(length, name == "Gaussian") for name, length in constants.KERNELS], distances.dtype)
    return shapes.at[:, 0].multiply(jnp.where(typical > 0, typical, 1))


def _decomposed(kernel: Array, free: Unpenalised) -> Any:
    return eigh(free.beside(free.beside(free.root[:, None] * kernel * free.root[None]).T))


@step()
def _decompositions(rows: Array, scales: Array, weights: Rows) -> Any:
    free, numbers = Unpenalised.of(jnp.ones_like(weights)[:, None], weights), 8 * len(weights) ** 2

    def of_view(correction: Array, scale: Array, _: Any) -> Any:
        distances = _distances(rows[:, correction], rows[:, correction], scale)
        return map_over(
            lambda shape: _decomposed(_kernel(distances, shape), free), _shapes(distances, weights), numbers
        )

    return _over_views(of_view, rows, scales, None, 3 * numbers)


@step()
def _exact(
    rows: Array, scales: Array, y: Rows, weights: Rows, groups: Groups, known: Any
) -> tuple[KernelRidges, Array]:
    free, numbers = Unpenalised.of(jnp.ones_like(weights)[:, None], weights), 8 * len(y) ** 2
    _, repeats = evidence = paths.worth_of(y, weights, groups)
    # The likelihood takes the errors for independent, and with replicates it smooths a kernel far too much.
    share = constants.LIKELIHOOD_SHARE / repeats

    def of_view(correction: Array, scale: Array, own: Any) -> Any:
        distances = _distances(rows[:, correction], rows[:, correction], scale)

        def of_shape(item: tuple[Array, Any]) -> Any:
            kernel = _kernel(distances, item[0])
            decomposition = when(own is None, lambda: _decomposed(kernel, free), lambda: item[1])
            solved, residuals, _ = paths.averaged(decomposition, None, free, y, groups, evidence, share)
            coef = free.root * solved
            return item[0], coef, weighted.mean(y - kernel @ coef, weights), residuals

        return map_over(of_shape, (_shapes(distances, weights), own), numbers)

    *parts, residuals = _over_views(of_view, rows, scales, known, 3 * numbers)
    return KernelRidges(rows, scales, *parts), residuals.reshape(-1, len(y))


def exact(rows: Any, scales: Any, y: Any, weights: Any, groups: Any) -> tuple[KernelRidges, Any]:
    """The ridges for `rows` of shape (n, corrections, r), and their residuals with each row's group held out."""
    return _exact(rows, scales, y, weights, groups, shared(_decompositions, rows, scales, weights, rows=len(y)))


@step()
def low_rank(rows: Array, scales: Array, y: Rows, weights: Rows, picked: Array, tested: Array, counted: Array) -> Any:
    """The same on Nyström's features of the `picked` rows, in linear time.

    The `tested` rows, with the weights `counted`, choose each penalty and have the residuals.
    """
    landmarks, size, chunk = rows[picked], len(picked), items_per_chunk(2 * len(picked))

    def of_view(correction: Array, scale: Array, _: Any) -> Any:
        def distances(numbers: Array) -> Array:
            return _distances(rows[numbers, correction], landmarks[:, correction], scale)

        def of_shape(shape: Array) -> Any:
            # Kernels are centred on the landmarks, as their constant would otherwise take most of the digits.
            among = _kernel(distances(picked), shape)
            centre = among.mean(axis=0)

            def columns(numbers: Array) -> Array:
                kernel = _kernel(distances(numbers), shape) - centre[None]
                return jnp.column_stack(
                    [kernel - kernel.mean(axis=1, keepdims=True), y[numbers], jnp.ones(len(numbers), y.dtype)]
                )

            def products(numbers: Array, share: Rows) -> Array:
                return (block := columns(numbers)).T @ (share[:, None] * block)

            values, vectors = eigh(among - centre[None] - centre[:, None] + centre.mean())
            root = vectors * divide(1, jnp.sqrt(jnp.where(values > 1e-9 * values[-1], values, 0)))[None]

            def path(sums: Array, penalties: Any = None) -> tuple[Array, Array, Array]:
                means = sums[-1] / sums[-1, -1]
                sums -= jnp.outer(sums[-1], means)
                values, vectors = eigh(root.T @ sums[:size, :size] @ root)
                penalties = paths.penalties_for(values) if penalties is None else penalties
                along = sums[size, :size] @ root @ vectors
                coef = root @ (vectors @ (along[:, None] / (jnp.abs(values)[:, None] + penalties[None])))
                return coef, means[size] - means[:size] @ coef, penalties

            total = sum_in_chunks(products, jnp.arange(len(y)), weights, chunk)
            coef, levels, penalties = path(total - products(tested, counted))
            residuals = y[tested][:, None] - levels[None] - columns(tested)[:, :size] @ coef
            best = weighted.first_minimum(counted @ residuals**2)
            coef, levels, _ = path(total, penalties[best][None])
            coef = coef[:, 0] - coef.mean()
            return shape, coef, levels[0] - centre @ coef, residuals[:, best]

        return map_over(of_shape, _shapes(distances(picked), jnp.ones(size, y.dtype)), 8 * size * len(tested))

    *parts, residuals = _over_views(of_view, landmarks, scales, None, 24 * size * len(tested))
    return KernelRidges(landmarks, scales, *parts), residuals.reshape(-1, len(tested))


@step()
def predict(ridges: KernelRidges, shares: Float[Array, " members"], rows: Float[Array, "m corrections r"]) -> Array:
    """The ridges' predictions, summed with these shares."""
    shares, numbers = shares.reshape(ridges.levels.shape), 8 * ridges.coef.shape[-1]

    def of_chunk(rows: Array) -> Array:
        def of_view(correction: Array, scale: Array, own: Any) -> Array:
            distances = _distances(rows[:, correction], ridges.landmarks[:, correction], scale)
            return jax.vmap(lambda shape, coef: _kernel(distances, shape) @ coef)(*own).sum(axis=0)

        own = (ridges.shapes, shares[..., None] * ridges.coef)
        return _over_views(of_view, ridges.landmarks, ridges.scales, own, numbers * len(rows)).sum(axis=0)

    return apply_in_chunks(of_chunk, rows, items_per_chunk(numbers)) + (shares * ridges.levels).sum()
