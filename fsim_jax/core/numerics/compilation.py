"""How functions are compiled, and the one place that asks whether JAX is transforming them.

A fit is a few compiled steps, driven from Python. Called plainly, each step is a program of its own that other
kinds of fit reuse, and the little work between steps is NumPy's, so it compiles nothing. Under `jit`, `vmap` or
`grad` the same code is traced whole. `in_transformation` tells the two apart, through `jax.extend.core`.
"""

import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg  # noqa: F401  (loads the BLAS that JAX's factorisations use, so that it can be limited)
from jax import lax
from jax.extend.core import get_opaque_trace_state
from threadpoolctl import ThreadpoolController

from fsim_jax.core.numerics import devices, memory

P = ParamSpec("P")
T = TypeVar("T")

# JAX 0.10's older code generator compiles a fit a quarter quicker, in 600 MB less. Later releases have only one.
_COMPILER_OPTIONS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else None
_thread_pools, _blas_owner = functools.cache(ThreadpoolController), threading.Lock()

# The first import may itself happen inside a transformation.
with jax.core.eval_context():
    _NO_TRANSFORMATION = get_opaque_trace_state()


def in_transformation() -> bool:
    return get_opaque_trace_state() != _NO_TRANSFORMATION


def is_traced(values: Any) -> bool:
    """Whether an array's values are unknown, so that they cannot be checked."""
    return isinstance(values, jax.core.Tracer)


def namespace() -> Any:
    """The array library for work between compiled steps."""
    return jnp if in_transformation() else np


def compiled(*static: str, lean: bool = True) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`jax.jit` with full-precision matrix products, where recent GPUs would default to TF32.

    A short program that runs long is not `lean`: it repays the better code of the newer generator.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        precise = jax.default_matmul_precision("highest")(function)
        nested = jax.jit(precise, static_argnames=static)
        # JAX takes compiler options only for a whole program.
        alone = jax.jit(precise, static_argnames=static, compiler_options=_COMPILER_OPTIONS if lean else None)

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            if in_transformation():
                return nested(*args, **kwargs)
            return memory.run_within(alone, *args, **kwargs) if devices.is_batched() else alone(*args, **kwargs)

        return call

    return decorate


def to_numpy(tree: T) -> T:
    return tree if in_transformation() else jax.tree.map(np.asarray, tree)


def step(*static: str, lean: bool = True) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`compiled`, with results in the arrays of `namespace`."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        program = compiled(*static, lean=lean)(function)
        return functools.wraps(function)(lambda *a, **k: to_numpy(program(*a, **k)))

    return decorate


def branch(condition: Any, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    """`lax.cond` between steps."""
    return lax.cond(condition, if_true, if_false) if in_transformation() else (if_true if condition else if_false)()


def repeat(count: Any, advance: Callable[[Any, T], T], state: T) -> T:
    """`lax.fori_loop` between steps."""
    if in_transformation():
        return lax.fori_loop(0, count, advance, state)
    return functools.reduce(lambda state, turn: advance(turn, state), range(count), state)


def remembered(function: Callable[[Any], T]) -> Callable[[Any], T]:
    """Compute something of a pytree on first use, and keep it for as long as that lives."""
    known: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()

    @functools.wraps(function)
    def recall(owner: Any) -> T:
        # A traced result must not outlive its trace, nor pass to another.
        if in_transformation() and not any(map(is_traced, jax.tree.leaves(owner))):
            return function(owner)
        if owner not in known or known[owner][0] != get_opaque_trace_state():
            known[owner] = get_opaque_trace_state(), function(owner)
        return known[owner][1]

    return recall


@contextmanager
def full_precision() -> Iterator[None]:
    """Keep float64 data in float64. Inside a transformation, the caller has already settled the dtypes."""
    devices.share_if_worker()
    with jax.enable_x64(jax.enable_x64.value or not in_transformation()), jax.default_matmul_precision("highest"):
        yield


def as_here(function: Callable[P, T]) -> Callable[P, T]:
    """For another thread: the function at full precision, with this thread's device and strategy."""
    device, strategy = jax.default_device.value, devices.following.value

    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.default_device(device), devices.following(strategy), full_precision():
            return function(*args, **kwargs)

    return call


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so one thread at a time sets it, and that same thread lifts it."""
    with ExitStack() as stack:
        if _blas_owner.acquire(blocking=False):
            stack.callback(_blas_owner.release)
            stack.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        yield


@contextmanager
def computing() -> Iterator[None]:
    """`full_precision` for work with factorisations: BLAS threads that spin between them would starve XLA's own."""
    with full_precision(), _one_blas_thread():
        yield


def widest_float() -> jnp.dtype:
    return jax.dtypes.canonicalize_dtype(jnp.float64)
