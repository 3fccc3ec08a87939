"""Kernel regression on a score, or on a score and time, and its exact cross-validation."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from fsim_jax import _checks
from fsim_jax.core.index import grid_search
from fsim_jax.core.index.refinement import Data
from fsim_jax.core.numerics.chunks import map_in_chunks
from fsim_jax.core.numerics.compilation import compiled, namespace
from fsim_jax.core.smoothing import backends
from fsim_jax.core.smoothing.backends import Loss
from fsim_jax.core.smoothing.bandwidth import local_errors
from fsim_jax.core.smoothing.smoother import Smoother
from fsim_jax.functions import arguments
from fsim_jax.functions.arguments import KernelLike, checked_rows, floats, positive, public, smoother_of


def _side_by_side(*arrays: Any) -> tuple[Any, tuple[int, ...]]:
    """Arrays that broadcast as the columns of a matrix, and the shape that they broadcast to."""
    parts = namespace().broadcast_arrays(*arrays)
    return namespace().stack([part.ravel() for part in parts], axis=1), parts[0].shape


def _smooth_at(columns: list[Any], y: Any, weights: Any, at: list[Any], widths: list[Any], smoother: Smoother) -> Array:
    """The axes of the bandwidths come before those of the queries."""
    (queries, shape), (bandwidths, leading) = _side_by_side(*at), _side_by_side(*widths)
    if not len(queries):
        return namespace().zeros(leading + shape, y.dtype)
    fits = backends.smooth(_side_by_side(*columns)[0], y, weights, queries, bandwidths, smoother)
    return fits.reshape(leading + shape)


@public
def nadaraya_watson(
    z: ArrayLike,
    y: ArrayLike,
    at: ArrayLike,
    bandwidth: ArrayLike,
    kernel: KernelLike = "epanechnikov",
    *,
    degree: int = 0,
    weights: ArrayLike | None = None,
) -> Array:
    """Kernel regression on one score.

    r̂(at) = Σwᵢ·K((zᵢ − at)/h)·yᵢ / Σwᵢ·K((zᵢ − at)/h), or the local polynomial of `degree`. An empty window takes
    the response of the nearest row.

    Parameters
    ----------
    z, y : arrays of shape (n,)
        The scores and the responses.
    at : array
        Where to estimate, in any shape.
    bandwidth : float or array
        h: a compact kernel's half-width, or the Gaussian's standard deviation.
    kernel : str or callable
        "uniform", "triangular", "epanechnikov", "biweight", "triweight" or "gaussian"; or a JAX function of an
        array of distances, which are not negative and are in bandwidth units. It is scaled so that K(0) = 1.
    degree : {0, 1, 2}
        The degree of the local polynomial.
    weights : array of shape (n,), optional
        A row of weight 0 takes no part.

    Returns
    -------
    array
        With the shape of `at`, after that of `bandwidth`.

    Examples
    --------
    >>> np.round(nadaraya_watson([0.0, 1.0, 2.0], [0.0, 1.0, 4.0], [0.5, 9.0], 1.0).tolist(), 9).tolist()
    [0.5, 4.0]
    """
    scores, response, share = checked_rows(z, y, weights, batched=False)
    queries, width = floats(response.dtype, at=at), positive("bandwidth", bandwidth, response.dtype)
    return _smooth_at([scores], response, share, queries, [width], smoother_of(kernel, degree=degree))


@public
def loo_predictions(
    z: ArrayLike,
    y: ArrayLike,
    bandwidth: ArrayLike,
    kernel: KernelLike = "epanechnikov",
    degree: int = 0,
    *,
    weights: ArrayLike | None = None,
) -> Array:
    """Each row's kernel regression from the other rows.

    r̂₋ᵢ(zᵢ) = Σwⱼ·K((zⱼ − zᵢ)/h)·yⱼ / Σwⱼ·K((zⱼ − zᵢ)/h) over j ≠ i, or the local polynomial of `degree`.

    Parameters
    ----------
    z, y, bandwidth, kernel, degree, weights
        As in `nadaraya_watson`.

    Returns
    -------
    array
        Of shape (n,), after that of `bandwidth`.

    Examples
    --------
    >>> np.round(loo_predictions([0.0, 1.0, 2.0], [0.0, 3.0, 8.0], 1.5).tolist(), 9).tolist()
    [3.0, 4.0, 3.0]
    """
    scores, response, share = checked_rows(z, y, weights, batched=False)
    arguments.checked_target(None, response)
    width, smoother = positive("bandwidth", bandwidth, response.dtype), smoother_of(kernel, degree=degree)
    fits = backends.smooth(scores[:, None], response, share, None, width.reshape(-1, 1), smoother)
    return fits.reshape(*width.shape, -1)


@public
def smoother_weights(
    z: ArrayLike,
    at: ArrayLike,
    bandwidth: ArrayLike,
    kernel: KernelLike = "epanechnikov",
    degree: int = 0,
    *,
    weights: ArrayLike | None = None,
) -> Array:
    """The lᵢ for which `nadaraya_watson` is Σlᵢ·yᵢ.

    For degree 0, lᵢ = wᵢ·K((zᵢ − at)/h) / Σwⱼ·K((zⱼ − at)/h). They sum to 1 for every degree.

    Parameters
    ----------
    z, at, bandwidth, kernel, degree, weights
        As in `nadaraya_watson`.

    Returns
    -------
    array
        Of shape (len(at), n), after that of `bandwidth`.

    Examples
    --------
    >>> np.round(smoother_weights([0.0, 1.0, 2.0], [0.5], 1.0).tolist(), 9).tolist()
    [[0.5, 0.5, 0.0]]
    """
    scores, _, share = checked_rows(z, z, weights, batched=False)
    (queries,), width = floats(scores.dtype, at=at), positive("bandwidth", bandwidth, scores.dtype)
    smoother = smoother_of(kernel, degree=degree)
    shares = backends.shares(scores[:, None], share, queries.reshape(-1, 1), width.reshape(-1, 1), smoother)
    return shares.swapaxes(0, 1).reshape(*width.shape, *queries.shape, len(scores))


def _cross_validate(z: Any, y: Any, weights: Any, widths: Any, smoother: Smoother, loss: Any, target: Any) -> Array:
    batch, data = np.broadcast_shapes(z.shape[:-1], widths.shape[:-1]), Data(None, y, weights)
    scores, ladder = arguments.for_each(z, batch), arguments.for_each(widths, batch)[..., None]
    loss, target = arguments.loss_of(loss), arguments.checked_target(target, y)
    return grid_search.surface(scores, data, ladder, smoother, loss, target).reshape(*batch, -1)


@public
def loo_cv(
    z: ArrayLike,
    y: ArrayLike,
    bandwidths: ArrayLike,
    kernel: KernelLike = "epanechnikov",
    degree: int = 0,
    *,
    loss: Loss | None = None,
    weights: ArrayLike | None = None,
    target: ArrayLike | None = None,
) -> Array:
    """The exact leave-one-out error Σwᵢ·ρ(yᵢ − r̂₋ᵢ(zᵢ)) / Σwᵢ for each bandwidth.

    Parameters
    ----------
    z : array of shape (..., n)
        The scores of one index, or of a batch.
    bandwidths : array of shape (H,) or (..., H)
        In the units of `z`.
    y, kernel, degree, weights
        As in `nadaraya_watson`.
    loss : callable, optional
        ρ, a JAX function that gives a value for each of an array of residuals. The square by default.
    target : array of shape (n,), optional
        What the smoothed y is scored against, in place of y itself.

    Returns
    -------
    array of shape (..., H)
        The errors.

    Examples
    --------
    >>> round(loo_cv([0.0, 1.0, 2.0], [0.0, 3.0, 6.0], [1.5]).item(), 9)
    6.0
    """
    scores, response, share = checked_rows(z, y, weights)
    widths = positive("bandwidths", bandwidths, response.dtype)
    return _cross_validate(scores, response, share, widths, smoother_of(kernel, degree=degree), loss, target)


@public
def knn_cv(
    z: ArrayLike,
    y: ArrayLike,
    neighbors: Sequence[int],
    kernel: KernelLike = "epanechnikov",
    degree: int = 0,
    *,
    loss: Loss | None = None,
    weights: ArrayLike | None = None,
    target: ArrayLike | None = None,
) -> Array:
    """`loo_cv` with hᵢ = (dᵢ,ₖ + dᵢ,ₖ₊₁)/2, where dᵢ,ₖ is the distance from row i to its k-th neighbour.

    Parameters
    ----------
    neighbors : sequence of int
        The values of k. Static under `jit`.
    z, y, kernel, degree, loss, weights, target
        As in `loo_cv`.

    Returns
    -------
    array of shape (..., len(neighbors))
        The errors.
    """
    scores, response, share = checked_rows(z, y, weights)
    counts = _checks.neighbour_counts(neighbors, arguments.rows_that_count(share) - 1)
    smoother = smoother_of(kernel, degree=degree, neighbors=counts)
    return _cross_validate(scores, response, share, np.array(counts, response.dtype), smoother, loss, target)


@public
def time_varying_nadaraya_watson(
    u: ArrayLike,
    z: ArrayLike,
    y: ArrayLike,
    at_u: ArrayLike,
    at_z: ArrayLike,
    time_bandwidth: ArrayLike,
    bandwidth: ArrayLike,
    time_kernel: KernelLike = "uniform",
    kernel: KernelLike = "gaussian",
    *,
    degree: int = 0,
    weights: ArrayLike | None = None,
) -> Array:
    """Kernel regression on time and a score.

    m̂(u, z) = ΣK₁((uᵢ − u)/h₁)·K₂((zᵢ − z)/h₂)·yᵢ / ΣK₁K₂, or the local polynomial of `degree`.

    Parameters
    ----------
    u, z, y : arrays of shape (n,)
        The rescaled times, the scores and the responses. Use `vmap` over `z` and `at_z` for several indices.
    at_u, at_z : arrays that broadcast
        Where to estimate.
    time_bandwidth, bandwidth : arrays that broadcast
        h₁ and h₂.
    time_kernel, kernel, degree, weights
        K₁, K₂ and the rest as in `nadaraya_watson`.

    Returns
    -------
    array
        With the shape of the queries, after that of the bandwidths.
    """
    scores, response, share = checked_rows(z, y, weights, batched=False)
    _checks.same_length(len(scores), "z", u=u)
    times, *queries = floats(response.dtype, u=u, at_z=at_z, at_u=at_u)
    widths = [positive("bandwidth", bandwidth, times.dtype), positive("time_bandwidth", time_bandwidth, times.dtype)]
    return _smooth_at(
        [scores, times], response, share, queries, widths, smoother_of(kernel, time_kernel, degree=degree)
    )


@compiled("smoother", "loss", lean=False)
def _time_varying_cv(
    z: Array, data: Data, bandwidths: Array, at_z: Array | None, smoother: Smoother, loss: Loss
) -> Array:
    def of_index(scores: Array) -> Array:
        fits = backends.smooth(jnp.stack([scores, data.time], axis=1), data.y, data.weights, None, bandwidths, smoother)
        losses = loss(data.y[None] - fits)
        if at_z is None:
            return losses @ data.weights / data.weights.sum()
        return local_errors(losses, scores, data.weights, at_z.ravel(), bandwidths[:, 0]).reshape(*at_z.shape, -1)

    if z.ndim == 1:
        return of_index(z)
    results = map_in_chunks(of_index, z.reshape(-1, z.shape[-1]), 16 * z.shape[-1] ** 2)
    return results.reshape(*z.shape[:-1], *results.shape[1:])


@public
def time_varying_cv(
    u: ArrayLike,
    z: ArrayLike,
    y: ArrayLike,
    bandwidths: ArrayLike,
    time_bandwidths: ArrayLike | None = None,
    time_kernel: KernelLike = "uniform",
    kernel: KernelLike = "gaussian",
    *,
    at_z: ArrayLike | None = None,
    degree: int = 0,
    block: bool = False,
    loss: Loss | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The exact leave-one-out error Σwᵢ·ρ(yᵢ − m̂₋ᵢ(uᵢ, zᵢ)) / Σwᵢ of `time_varying_nadaraya_watson`.

    Parameters
    ----------
    z : array of shape (..., n)
        The scores of one index, or of a batch.
    bandwidths, time_bandwidths : arrays of shape (H,)
        Taken in pairs. Time shares the bandwidths unless it has its own.
    at_z : array, optional
        Makes the criterion local: only the rows within a bandwidth of each of these scores count.
    block : bool
        Leave out the ⌈n^(1/3)⌉ rows on each side too.
    loss : callable, optional
        As in `loo_cv`.
    u, y, time_kernel, kernel, degree, weights
        As in `time_varying_nadaraya_watson`.

    Returns
    -------
    array of shape (..., H)
        The errors, with the axes of `at_z` before the last.
    """
    scores, response, share = checked_rows(z, y, weights)
    _checks.same_length(len(response), "y", u=u)
    data, dtype = Data(None, response, share, *floats(response.dtype, u=u)), response.dtype
    widths = (bandwidths, bandwidths if time_bandwidths is None else time_bandwidths)
    ladder, _ = _side_by_side(*(positive("bandwidths", h, dtype) for h in widths))
    at = None if at_z is None else arguments.array(at_z, dtype)
    smoother = smoother_of(kernel, time_kernel, degree=degree, blocked=block)
    return _time_varying_cv(scores, data, ladder, at, smoother, arguments.loss_of(loss))
