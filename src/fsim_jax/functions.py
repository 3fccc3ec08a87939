"""Pure functions on scores. They work under `jit`, `vmap` and `grad`, and follow their input's dtype."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from fsim_jax import _checks
from fsim_jax.core import backends, censoring, refine, search
from fsim_jax.core.execution import T, compiled, is_traced, items_per_chunk, map_in_chunks
from fsim_jax.core.kernels import kernel_named
from fsim_jax.core.refine import RefineResult
from fsim_jax.core.search import SearchResult
from fsim_jax.core.smoother import Smoother

if TYPE_CHECKING:
    import optax

P = ParamSpec("P")

_EXACT_REFINEMENT_ROWS = 2048


def _keeps_float64(function: Callable[P, T]) -> Callable[P, T]:
    """Outside a transformation, do not let JAX's default round float64 data to float32."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.enable_x64(jax.enable_x64.value or not is_traced(args, kwargs, jax.lax.neg(np.float32(0)))):
            return function(*args, **kwargs)

    return wrapped


def _floats(**data: Any) -> list[Any]:
    """The arrays in their widest floating dtype, checked where their values are known."""
    arrays = {name: a if isinstance(a, jax.Array) else np.asarray(a) for name, a in data.items()}
    dtypes = [a.dtype for a in arrays.values() if jnp.issubdtype(a.dtype, jnp.floating)]
    dtype = jax.dtypes.canonicalize_dtype(np.result_type(np.float32, *dtypes) if dtypes else float)
    for name, values in arrays.items():
        if not is_traced(values):
            _checks.finite(name, np.asarray(values))
    return [values.astype(dtype) for values in arrays.values()]


def _like(values: Any, reference: Any) -> Any:
    return (jnp if is_traced(values) else np).asarray(values, reference.dtype)


def _bandwidths(name: str, values: Any, y: Any) -> Any:
    if not is_traced(values):
        _checks.positive(name, values)
    return _like(values, y)


def _weights(weights: ArrayLike | None, y: Any, scores: Any, name: str = "z") -> Any:
    """Ones by default. This is also where the lengths are checked."""
    if np.ndim(scores) == 0 or scores.shape[-1] == 0:
        raise ValueError(f"{name} must hold a value for each row; found shape {np.shape(scores)}.")
    _checks.same_length(scores.shape[-1], name, y=y, weights=weights)
    if weights is None:
        return np.ones(y.shape, y.dtype)
    if not is_traced(weights):
        _checks.weights(np.asarray(weights, float))
    return _like(weights, y)


def _smoother(*kernels: str, degree: int, **others: Any) -> Smoother:
    _checks.one_of("degree", degree, (0, 1, 2))
    return Smoother(tuple(map(kernel_named, kernels)), int(degree), **others)


def _neighbours(neighbors: Sequence[int], weights: Any) -> tuple[int, ...]:
    return _checks.neighbour_counts(
        neighbors, (len(weights) if is_traced(weights) else int(np.count_nonzero(weights))) - 1
    )


@compiled("smoother")
def _smooth_at(
    columns: list[Array], y: Array, weights: Array, at: list[Array], widths: list[Array], smoother: Smoother
) -> Array:
    """Broadcast the queries, and put the axes of the bandwidths before theirs."""
    at, widths = jnp.broadcast_arrays(*at), jnp.broadcast_arrays(*widths)
    queries, bandwidths = (jnp.stack([part.ravel() for part in parts], axis=1) for parts in (at, widths))
    if not len(queries):
        return jnp.zeros(widths[0].shape + at[0].shape, y.dtype)
    fits = backends.smooth(jnp.stack(columns, axis=1), y, weights, queries, bandwidths, smoother)
    return fits.reshape(widths[0].shape + at[0].shape)


@_keeps_float64
def nadaraya_watson(
    z: ArrayLike,
    y: ArrayLike,
    at: ArrayLike,
    bandwidth: ArrayLike,
    kernel: str = "epanechnikov",
    *,
    degree: int = 0,
    weights: ArrayLike | None = None,
) -> Array:
    """The kernel regression Σwᵢ·K((zᵢ − at)/h)·yᵢ / Σwᵢ·K((zᵢ − at)/h), or its local polynomial of `degree`.

    The result has the shape of `at`, after that of `bandwidth` if there are several. An empty window takes
    the response of the nearest row.

    >>> np.round(nadaraya_watson([0.0, 1.0, 2.0], [0.0, 1.0, 4.0], [0.5, 9.0], 1.0).tolist(), 9).tolist()
    [0.5, 4.0]
    """
    scores, response = _floats(z=z, y=y)
    _checks.same_length(np.size(scores), "z", z=scores)
    queries, width = _like(_floats(at=at)[0], response), _bandwidths("bandwidth", bandwidth, response)
    return _smooth_at(
        [scores], response, _weights(weights, response, scores), [queries], [width], _smoother(kernel, degree=degree)
    )


def _for_each(values: Any, batch: tuple[int, ...]) -> Any:
    """A row of values for each member of a batch. NumPy's arrays stay NumPy's, so that nothing is compiled."""
    size = values.shape[-1] if values.ndim else 1
    return values.__array_namespace__().broadcast_to(values, (*batch, size)).reshape(-1, size)


def _cross_validate(z: Any, y: Any, weights: Any, bandwidths: Any, smoother: Smoother, target: Any) -> Array:
    batch = np.broadcast_shapes(z.shape[:-1], bandwidths.shape[:-1])
    ladder = _for_each(bandwidths, batch)[..., None]
    errors = search.surface(_for_each(z, batch), None, y, weights, ladder, smoother, target=target)
    return jax.device_put(errors.reshape(*batch, -1))


def _target(target: ArrayLike | None, y: Any) -> Any:
    _checks.same_length(len(y), "y", target=target)
    if len(y) < 2:
        raise ValueError(f"Leaving one out needs at least 2 rows; found {len(y)}.")
    return None if target is None else _like(_floats(target=target)[0], y)


@_keeps_float64
def loo_cv(
    z: ArrayLike,
    y: ArrayLike,
    bandwidths: ArrayLike,
    kernel: str = "epanechnikov",
    degree: int = 0,
    *,
    weights: ArrayLike | None = None,
    target: ArrayLike | None = None,
) -> Array:
    """The exact leave-one-out error Σwᵢ(yᵢ − r̂₋ᵢ(zᵢ))² / Σwᵢ for each bandwidth.

    `z` is (..., n) and `bandwidths` is (H,) or (..., H), giving (..., H). With `target`, the smoothed y is
    scored against it.

    >>> round(loo_cv([0.0, 1.0, 2.0], [0.0, 3.0, 6.0], [1.5]).item(), 9)
    6.0
    """
    scores, response = _floats(z=z, y=y)
    share, widths = _weights(weights, response, scores), _bandwidths("bandwidths", bandwidths, response)
    return _cross_validate(scores, response, share, widths, _smoother(kernel, degree=degree), _target(target, response))


@_keeps_float64
def knn_cv(
    z: ArrayLike,
    y: ArrayLike,
    neighbors: Sequence[int],
    kernel: str = "epanechnikov",
    degree: int = 0,
    *,
    weights: ArrayLike | None = None,
    target: ArrayLike | None = None,
) -> Array:
    """`loo_cv` with each row's bandwidth midway between its k-th and (k+1)-th neighbour, for each k.

    `neighbors` is static under `jit`. The result is (..., len(neighbors)).
    """
    scores, response = _floats(z=z, y=y)
    share = _weights(weights, response, scores)
    smoother = _smoother(kernel, degree=degree, neighbors=_neighbours(neighbors, share))
    return _cross_validate(scores, response, share, np.ones(1, response.dtype), smoother, _target(target, response))


def _index_problem(
    name: str, coef: ArrayLike, features: ArrayLike, y: ArrayLike, weights: ArrayLike | None
) -> list[Any]:
    matrix, response = _floats(features=features, y=y)
    (direction,) = _floats(**{name: coef})
    if matrix.ndim != 2 or direction.ndim != 1 + (name == "candidates") or direction.shape[-1] != matrix.shape[1]:
        raise ValueError(
            f"features must be (rows, p) and {name} must end in an axis of length p; found {matrix.shape} and "
            f"{direction.shape}."
        )
    return [_like(direction, response), matrix, response, _weights(weights, response, matrix.T, "features")]


@_keeps_float64
def smooth_cv(
    coef: ArrayLike,
    features: ArrayLike,
    y: ArrayLike,
    bandwidth: ArrayLike,
    kernel: str = "gaussian",
    degree: int = 0,
    *,
    weights: ArrayLike | None = None,
) -> Array:
    """`loo_cv` of `features @ coef`, scaled to a standard deviation of 1. Differentiable in every array."""
    direction, matrix, response, share = _index_problem("coef", coef, features, y, weights)
    width = _bandwidths("bandwidth", bandwidth, response).reshape(1)
    return refine.objective(direction, matrix, response, share, width, _smoother(kernel, degree=degree))


@_keeps_float64
def grid_search(
    candidates: ArrayLike,
    features: ArrayLike,
    y: ArrayLike,
    bandwidths: ArrayLike | None = None,
    kernel: str = "epanechnikov",
    degree: int = 0,
    *,
    neighbors: Sequence[int] | None = None,
    criterion: search.Criterion = "least_squares",
    weights: ArrayLike | None = None,
    target: ArrayLike | None = None,
) -> SearchResult:
    """Cross-validate each row of `candidates` with each bandwidth, in bounded memory, on all local devices.

    `bandwidths` is (H,) or (candidates, H), in the units of `features @ candidate`. With `neighbors` in its
    place, the result's `bandwidth` is the best k. Under "likelihood", `cv` is −mean log density.
    """
    _checks.one_of("criterion", criterion, ("least_squares", "likelihood"))
    if (bandwidths is None) == (neighbors is None):
        raise ValueError("Give either bandwidths or neighbors.")
    if criterion == "likelihood" and (degree or target is not None):
        raise ValueError("criterion='likelihood' estimates a density, so it takes degree=0 and no target.")
    rows, matrix, response, share = _index_problem("candidates", candidates, features, y, weights)
    counts = None if neighbors is None else _neighbours(neighbors, share)
    widths = _for_each(_bandwidths("bandwidths", 1 if counts else bandwidths, response), rows.shape[:1])
    cv = search.surface(
        rows,
        matrix,
        response,
        share,
        widths[..., None],
        _smoother(kernel, degree=degree, neighbors=counts),
        criterion,
        _target(target, response),
    )
    return search.best_of(cv, rows, np.array(counts) if counts else widths)


@_keeps_float64
def refine_index(
    coef: ArrayLike,
    features: ArrayLike,
    y: ArrayLike,
    bandwidth: ArrayLike,
    optimizer: "optax.GradientTransformation | None" = None,
    *,
    kernel: str = "gaussian",
    degree: int = 0,
    max_steps: int = 200,
    weights: ArrayLike | None = None,
) -> RefineResult:
    """Minimise `smooth_cv` from `coef` with an optax optimiser, L-BFGS by default.

    The optimiser works on whitened features, so its learning rate has no units. Past 2,048 rows the Gaussian
    objective is binned.
    """
    direction, matrix, response, share = _index_problem("coef", coef, features, y, weights)
    width = _bandwidths("bandwidth", bandwidth, response).reshape(1)
    smoother = _smoother(kernel, degree=degree, exact_rows=_EXACT_REFINEMENT_ROWS)
    if kernel == "uniform":
        raise ValueError("kernel='uniform' has no gradient to follow; use a smooth kernel such as 'gaussian'.")
    return refine.refine(
        direction, matrix, response, share, width, smoother, optimizer, _checks.whole_number("max_steps", max_steps)
    )


def _lifetimes(time: ArrayLike, event: ArrayLike, weights: ArrayLike | None) -> tuple[Any, Any, Any]:
    (times,) = _floats(time=time)
    _checks.same_length(np.size(times), "time", time=times, event=event)
    return (
        times,
        jnp.asarray(event, bool) if is_traced(event) else _checks.events(event),
        _weights(weights, times, times, "time"),
    )


@_keeps_float64
def censoring_weights(time: ArrayLike, event: ArrayLike, *, weights: ArrayLike | None = None) -> Array:
    """δ/Ḡ(T−), where Ḡ is the Kaplan–Meier estimate for the censoring and tied events leave first.

    >>> censoring_weights([1.0, 2.0, 3.0, 3.0], [1, 0, 1, 0]).tolist()
    [1.0, 0.0, 1.5, 0.0]
    """
    return censoring.inverse_weights(*_lifetimes(time, event, weights))


@_keeps_float64
def kaplan_meier(
    time: ArrayLike, event: ArrayLike, at: ArrayLike | None = None, *, weights: ArrayLike | None = None
) -> Array:
    """The Kaplan–Meier estimate of P(Y > t) at the times `at`, by default each row's own."""
    times, seen, share = _lifetimes(time, event, weights)
    return censoring.survival_at(times, seen, share, times if at is None else _like(at, times))


def _over_indices(function: Callable[[Array], Array], z: Any) -> Array:
    """Apply a function of one index's scores over the leading axes of `z`."""
    if z.ndim == 1:
        return function(z)
    results = map_in_chunks(function, z.reshape(-1, z.shape[-1]), items_per_chunk(16 * z.shape[-1] ** 2))
    return results.reshape(*z.shape[:-1], *results.shape[1:])


@_keeps_float64
def time_varying_nadaraya_watson(
    u: ArrayLike,
    z: ArrayLike,
    y: ArrayLike,
    at_u: ArrayLike,
    at_z: ArrayLike,
    time_bandwidth: ArrayLike,
    bandwidth: ArrayLike,
    time_kernel: str = "uniform",
    kernel: str = "gaussian",
    *,
    degree: int = 0,
    weights: ArrayLike | None = None,
) -> Array:
    """m̂(u, z) = ΣK₁((uᵢ − u)/h₁)·K₂((zᵢ − z)/h₂)·yᵢ / ΣK₁K₂, or its local polynomial of `degree`.

    `at_u` and `at_z` broadcast, as do the two bandwidths, whose axes come first in the result. Use `vmap`
    over `z` and `at_z` for several indices.
    """
    scores, response, times = _floats(z=z, y=y, u=u)
    _checks.same_length(np.size(scores), "z", z=scores, u=times)
    queries = [_like(values, response) for values in _floats(at_z=at_z, at_u=at_u)]
    widths = [_bandwidths("bandwidth", bandwidth, response), _bandwidths("time_bandwidth", time_bandwidth, response)]
    smoother = _smoother(kernel, time_kernel, degree=degree)
    return _smooth_at([scores, times], response, _weights(weights, response, scores), queries, widths, smoother)


@compiled("smoother")
def _time_varying_cv(
    u: Array, z: Array, y: Array, weights: Array, widths: list[Array], at_z: Array | None, smoother: Smoother
) -> Array:
    bandwidths = jnp.stack(jnp.broadcast_arrays(*map(jnp.atleast_1d, widths)), axis=1)

    def of_index(scores: Array) -> Array:
        residuals = backends.leave_out_residuals(jnp.stack([scores, u], axis=1), y, weights, bandwidths, smoother)
        if at_z is None:
            return residuals**2 @ weights / weights.sum()
        return search.local_criterion(residuals, scores, weights, at_z.ravel(), bandwidths[:, 0]).reshape(
            *at_z.shape, -1
        )

    return _over_indices(of_index, z)


@_keeps_float64
def time_varying_cv(
    u: ArrayLike,
    z: ArrayLike,
    y: ArrayLike,
    bandwidths: ArrayLike,
    time_bandwidths: ArrayLike | None = None,
    time_kernel: str = "uniform",
    kernel: str = "gaussian",
    *,
    at_z: ArrayLike | None = None,
    degree: int = 0,
    block: bool = False,
    weights: ArrayLike | None = None,
) -> Array:
    """The exact leave-one-out error of `time_varying_nadaraya_watson`: `z` (..., n) gives (..., H).

    Time shares the bandwidths unless it has its own. With `at_z` the criterion is local: only the rows
    within a bandwidth of that score count. With `block`, the ⌈n^(1/3)⌉ rows on each side are left out too.
    """
    scores, response, times = _floats(z=z, y=y, u=u)
    share = _weights(weights, response, scores)
    _checks.same_length(len(response), "y", u=times)
    widths = [
        _bandwidths("bandwidths", h, response)
        for h in (bandwidths, bandwidths if time_bandwidths is None else time_bandwidths)
    ]
    smoother = _smoother(kernel, time_kernel, degree=degree, blocked=block)
    return _time_varying_cv(
        times, scores, response, share, widths, None if at_z is None else _like(at_z, response), smoother
    )
