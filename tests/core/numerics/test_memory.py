import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fsim_jax.core.numerics import chunks, devices, memory
from fsim_jax.core.numerics.compilation import compiled

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.smoke]

ROWS = np.random.default_rng(0).normal(size=(64, 300))


def underestimated(rows):
    """Each row holds 90,000 numbers, and claims a twentieth of that."""
    return chunks.map_over(lambda row: jnp.sort(jnp.outer(row, row))[:, 7].sum(), rows, 4500)


EXPECTED = [np.sort(np.outer(row, row))[:, 7].sum() for row in ROWS]


def test_the_workspace_shrinks_until_the_compiled_program_fits():
    program = jax.jit(underestimated)
    with devices.following(devices.Strategy.for_accelerator(4e7)):
        assert sum(memory.bytes_needed(program.lower(ROWS).compile())) > 4e7
        _, fitting = next(memory.fitting_workspaces(lambda: program.trace(ROWS)))
        assert sum(memory.bytes_needed(fitting)) < 4e7
        assert_allclose(compiled()(underestimated)(ROWS), EXPECTED)


def test_checking_the_memory_compiles_nothing_twice(compilations):
    function = compiled()(underestimated)
    with devices.following(devices.Strategy.for_accelerator(8e9)):
        function(ROWS), function(ROWS + 1)
    assert len(compilations) == 1


class Crowded:
    """A jitted function on a card where others have left room only for a small workspace."""

    def __init__(self, room, message="RESOURCE_EXHAUSTED: Out of memory\nwhile trying"):
        self.program, self.room, self.message, self.tried = jax.jit(lambda x: 2 * x), room, message, []
        self.trace = self.program.trace

    def __call__(self, values):
        self.tried.append(devices.strategy().workspace)
        if self.tried[-1] > self.room:
            raise jax.errors.JaxRuntimeError(self.message)
        return self.program(values)


@pytest.mark.usefixtures("batched")
def test_running_out_halves_the_workspace_and_is_remembered():
    program = Crowded(devices.strategy().workspace / 2)
    for _ in range(2):
        assert_allclose(memory.run_within(program, ROWS), 2 * ROWS)
    assert program.tried == [2 * program.room, program.room, program.room]


@pytest.mark.usefixtures("batched")
def test_when_nothing_fits_one_line_says_so_and_other_faults_pass():
    with pytest.raises(MemoryError, match=r"\AThe device has too little free memory.*JAX_PLATFORMS=cpu\.\Z"):
        memory.run_within(Crowded(0), ROWS)
    with pytest.raises(jax.errors.JaxRuntimeError, match="INTERNAL"):
        memory.run_within(Crowded(0, "INTERNAL"), ROWS)
