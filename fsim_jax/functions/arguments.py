"""Checking the functions' arguments where their values are known, and bringing them to one dtype."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fsim_jax import _checks
from fsim_jax.core.numerics.compilation import P, T, full_precision, in_transformation, is_traced, namespace
from fsim_jax.core.smoothing.backends import Loss
from fsim_jax.core.smoothing.kernels import KERNELS, Kernel
from fsim_jax.core.smoothing.smoother import Smoother

KernelLike = str | Callable[[Any], Any]


def public(function: Callable[P, T]) -> Callable[P, T]:
    """Compute at the data's own precision, and return JAX arrays wherever the caller's JAX can work with them.

    With its 64-bit mode off, JAX would cut a float64 result to float32 at its first use, so that stays NumPy's.
    """

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with full_precision():
            result = function(*args, **kwargs)
        leaves = [] if jax.enable_x64.value or in_transformation() else jax.tree.leaves(result)
        if any(np.result_type(leaf) == np.float64 for leaf in leaves):
            return jax.tree.map(np.array, result)
        return jax.tree.map(lambda a: a if is_traced(a) else jax.device_put(a), result)

    return wrapped


def array(values: Any, dtype: Any = None) -> Any:
    return (jnp if any(map(is_traced, jax.tree.leaves(values)[:1])) else np).asarray(values, dtype)


def check(test: Callable[[str, Any], Any], name: str, values: Any) -> Any:
    """Apply one of `_checks` unless the values are traced, and pass them on."""
    if not is_traced(values):
        test(name, values)
    return values


def float_dtype(*arrays: Any) -> Any:
    dtypes = [a.dtype for a in arrays if a.dtype.kind == "f"]
    return jax.dtypes.canonicalize_dtype(np.result_type(np.float32, *dtypes) if dtypes else float)


def floats(dtype: Any = None, **data: Any) -> list[Any]:
    """The arrays, finite, in `dtype` or else their widest floating one."""
    arrays = {name: array(values) for name, values in data.items()}
    dtype = dtype or float_dtype(*arrays.values())
    return [check(_checks.finite, name, values.astype(dtype, copy=False)) for name, values in arrays.items()]


def matrix(name: str, values: Any, rows: int | None = None, width: int | None = None) -> Any:
    values = np.empty((rows or 0, 0)) if values is None else array(values)
    if values.ndim != 2 or not len(values) or rows not in (None, len(values)) or width not in (None, values.shape[1]):
        raise ValueError(
            f"{name} must have shape ({rows or 'rows'}, {'columns' if width is None else width}); found {values.shape}."
        )
    return values.astype(float_dtype(values), copy=False)


def positive(name: str, values: Any, dtype: Any) -> Any:
    return array(check(_checks.positive, name, values), dtype)


def checked_weights(weights: Any, rows: int, dtype: Any) -> Any:
    """Ones by default."""
    return np.ones(rows, dtype) if weights is None else check(_checks.weights, "weights", array(weights, dtype))


def checked_events(event: Any) -> Any:
    return event.astype(bool) if is_traced(event) else _checks.events(event)


def checked_rows(z: Any, y: Any, weights: Any, name: str = "z", batched: bool = True) -> tuple[Any, Any, Any]:
    """Scores with the rows on their last axis, responses and weights."""
    z, y = floats(**{name: z, "y": y})
    if z.ndim == 0 or z.shape[-1] == 0 or (z.ndim > 1 and not batched):
        raise ValueError(f"{name} must hold a value for each row; found shape {z.shape}.")
    _checks.same_length(z.shape[-1], name, y=y, weights=weights)
    return z, y, checked_weights(weights, len(y), y.dtype)


def checked_target(target: Any, y: Any) -> Any:
    _checks.same_length(len(y), "y", target=target)
    if len(y) < 2:
        raise ValueError(f"Leaving one out needs at least 2 rows; found {len(y)}.")
    return None if target is None else floats(y.dtype, target=target)[0]


def rows_that_count(weights: Any) -> int:
    return len(weights) if is_traced(weights) else int(np.count_nonzero(weights))


def for_each(values: Any, batch: tuple[int, ...]) -> Any:
    """A row of values for each member of a batch."""
    size = values.shape[-1] if values.ndim else 1
    return namespace().broadcast_to(values, (*batch, size)).reshape(-1, size)


def _check_elementwise(name: str, function: Any, takes: str) -> None:
    try:
        shape = callable(function) and jax.eval_shape(function, jax.ShapeDtypeStruct((2, 3), np.float32)).shape
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        raise ValueError(f"{name} must be written with jax.numpy, with no NumPy call or `if` on {takes}.") from error
    if shape != (2, 3):
        raise ValueError(f"{name} must be a function that gives one value for each of an array of {takes}.")


def loss_of(loss: Loss | None) -> Loss:
    if loss is not None:
        _check_elementwise("loss", loss, "residuals")
    return jnp.square if loss is None else loss


def kernel_of(kernel: KernelLike) -> Kernel:
    if not callable(kernel):
        _checks.one_of("kernel", kernel, KERNELS)
        return KERNELS[kernel]
    _check_elementwise("kernel", kernel, "distances")
    distances = np.linspace(0, 8, 1601)
    with jax.ensure_compile_time_eval():
        heights = kernel(distances)
    if is_traced(heights):
        return Kernel("custom", 2, None, 1.0, kernel)
    heights = np.asarray(heights, float)
    if not (np.isfinite(heights).all() and heights[0] > 0 and heights[1:].any()):
        raise ValueError("kernel must be finite at every distance, and positive at and around 0.")
    # Its spread sets the scale of a ladder of bandwidths.
    return Kernel("custom", 2, None, float(np.average(distances**2, weights=abs(heights)) ** 0.5), kernel)


def smoother_of(*kernels: KernelLike, degree: int, **others: Any) -> Smoother:
    _checks.one_of("degree", degree, (0, 1, 2))
    return Smoother(tuple(map(kernel_of, kernels)), int(degree), **others)


def random_keys(random_state: Any, count: int) -> Any:
    """From a JAX key, or from anything that scikit-learn takes as a `random_state`."""
    if isinstance(random_state, jax.Array) and (random_state.ndim or random_state.dtype.name.startswith("key")):
        return jax.random.split(random_state, count)
    from sklearn.utils import check_random_state

    return check_random_state(random_state).randint(2**32, size=(count, 2), dtype=np.uint32)
