"""Float64 for a part of a program whose caller has JAX's 64-bit mode off.

Spectra are so collinear that their Gram matrices need it, even where the rows are float32. Entering the mode while
tracing is not enough, as `vmap` and the lowering look at the traced code again once it has been left. So the part
is one primitive, with 32-bit arguments and results, whose own rules enter the mode.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import batching, mlir

from fsim_jax.core.numerics.compilation import P, T, in_transformation, is_traced

_part = Primitive("with_float64")
_part.multiple_results = True


def _in_64_bits(function: Callable[..., T]) -> Callable[..., T]:
    def call(*args: Any, **kwargs: Any) -> T:
        with jax.enable_x64(True):
            return function(*args, **kwargs)

    return call


def _run(*args: Any, function: Callable[..., list], results: tuple) -> list:
    return function(*args)


def _batch(args: Any, axes: Any, function: Callable[..., list], results: tuple) -> tuple[list, list[int]]:
    size = next(values.shape[axis] for values, axis in zip(args, axes, strict=True) if axis is not None)
    results = tuple(jax.core.ShapedArray((size, *result.shape), result.dtype) for result in results)
    return _part.bind(*args, function=jax.vmap(function, tuple(axes)), results=results), [0] * len(results)


_part.def_impl(_in_64_bits(_run))
_part.def_abstract_eval(lambda *_, function, results: results)
batching.primitive_batchers[_part] = _batch
mlir.register_lowering(_part, _in_64_bits(mlir.lower_fun(_run, multiple_results=True)))


def _with_float64(work: Callable[[], T]) -> T:
    def narrowed(values: Any) -> Any:
        values = jnp.asarray(values)
        with jax.enable_x64(False):
            dtype = jax.dtypes.canonicalize_dtype(values.dtype)
        return values.astype(dtype)

    traced, shapes = _in_64_bits(jax.make_jaxpr(lambda: jax.tree.map(narrowed, work()), return_shape=True))()
    taken = [value for value in traced.consts if is_traced(value)]

    def of_taken(*args: Any) -> list:
        given = iter(args)
        return jax.core.eval_jaxpr(traced.jaxpr, [next(given) if is_traced(c) else c for c in traced.consts])

    # What the work took from the enclosing transformations becomes arguments, so that no tracer is kept.
    function = jaxpr_as_fun(_in_64_bits(jax.make_jaxpr(of_taken))(*taken))
    leaves, structure = jax.tree.flatten(shapes)
    results = tuple(jax.core.ShapedArray(leaf.shape, leaf.dtype) for leaf in leaves)
    return jax.tree.unflatten(structure, _part.bind(*taken, function=function, results=results))


def needs_float64(function: Callable[P, T]) -> Callable[P, T]:
    """Let a function of arrays use float64 inside. Where the mode is off, it then has no derivative."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        work = functools.partial(function, *args, **kwargs)
        return _with_float64(work) if in_transformation() and not jax.enable_x64.value else work()

    return call
