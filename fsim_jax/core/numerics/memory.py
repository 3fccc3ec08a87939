"""Keeping a program within an accelerator's memory, by what the compiler says that it needs."""

import math
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import jax

from fsim_jax.core.numerics import devices

# The rest is for arrays that outlive the program, and for cuSOLVER's scratch, which the compiler does not see.
_PROGRAM_SHARE = 0.6
_LEAST_WORKSPACE_BYTES = 2**20
_ADVICE = "Free the card, use less data, or set JAX_PLATFORMS=cpu."

_workspaces: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()


@contextmanager
def plain_memory_errors() -> Iterator[None]:
    """XLA reports that memory ran out as it reports any fault, and in many lines."""
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise MemoryError(f"The device ran out of memory. {_ADVICE}") from error


def bytes_needed(program: jax.stages.Compiled) -> tuple[int, int]:
    """For the arguments and results, and for temporaries."""
    sizes = program.memory_analysis()
    return (sizes.argument_size_in_bytes + sizes.output_size_in_bytes, sizes.temp_size_in_bytes) if sizes else (0, 0)


def fitting_workspaces(trace: Callable[[], jax.stages.Traced]) -> Iterator[tuple[int, jax.stages.Compiled]]:
    """Ever smaller workspaces, each with the program that it gives, if that fits. At the end is a MemoryError."""
    _, workspace, memory = devices.strategy()
    allowed, before = _PROGRAM_SHARE * memory, math.inf
    while True:
        with devices.with_workspace(workspace):
            program = trace().lower().compile()
        fixed, temporary = bytes_needed(program)
        if fixed + temporary <= allowed:
            yield workspace, program
        if workspace <= _LEAST_WORKSPACE_BYTES or fixed >= allowed:
            need = f"needs {(fixed + temporary) / 1e9:.2g} GB, and at most {allowed / 1e9:.2g} GB can be given to it"
            raise MemoryError(f"The device has too little free memory: a step {need}. {_ADVICE}")
        # Each try costs a compilation, so where halving gained nothing the steps grow.
        share = min(1 / 2, 0.8 * (allowed - fixed) / max(temporary, 1)) if temporary < before else 1 / 16
        workspace, before = max(int(workspace * share), _LEAST_WORKSPACE_BYTES), temporary


@plain_memory_errors()
def run_within(program: Any, *args: Any, **kwargs: Any) -> Any:
    """Call a jitted function with the largest workspace that fits. If memory runs out all the same, halve it."""
    # With the strategy stated, as it is below, the function is traced only once.
    with devices.following(devices.strategy()):
        signature = program.trace(*args, **kwargs).jaxpr
    smaller = (size for size, _ in fitting_workspaces(lambda: program.trace(*args, **kwargs)))
    workspace = _workspaces.get(signature) or next(smaller)
    while True:
        _workspaces[signature] = workspace
        with suppress(MemoryError), plain_memory_errors(), devices.with_workspace(workspace):
            return jax.block_until_ready(program(*args, **kwargs))
        workspace = next(size for size in smaller if size < workspace)
