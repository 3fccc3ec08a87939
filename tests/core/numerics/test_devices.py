import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from threadpoolctl import threadpool_info

import fsim_jax as fj
from fsim_jax.core.numerics import devices
from fsim_jax.core.numerics.batches import anyone
from fsim_jax.core.numerics.compilation import as_here, computing

pytestmark = pytest.mark.smoke


@pytest.mark.parametrize(("statistics", "memory"), [({"bytes_limit": 24e9}, 24e9), (None, 4e9)])
def test_the_strategy_follows_the_default_device_into_other_threads(monkeypatch, statistics, memory):
    cpu, local_devices = jax.devices("cpu")[0], jax.local_devices
    card = Mock(platform="gpu", memory_stats=lambda: statistics)
    monkeypatch.setattr(jax, "local_devices", lambda backend: local_devices(backend=backend) if backend else [card])
    with devices.following(None), ThreadPoolExecutor(1) as pool:
        assert (devices.is_batched(), devices.strategy().memory) == (True, memory)
        for named in (cpu, "cpu"):
            with jax.default_device(named):
                assert devices.strategy() == pool.submit(as_here(devices.strategy)).result() == devices.FOR_CPU


def test_a_branch_that_no_member_of_nested_batches_needs_is_skipped():
    taken = []

    def member(flag):
        return jax.lax.cond(anyone(flag), lambda: jax.debug.callback(lambda: taken.append(1)), lambda: None)

    program = jax.jit(jax.vmap(jax.vmap(member)))
    for flags, count in ((np.zeros((2, 3), bool), 0), (np.arange(6).reshape(2, 3) == 4, 1)):
        program(flags), jax.effects_barrier()
        assert len(taken) == count


def test_overlapping_threads_leave_the_blas_limit_as_they_found_it():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    inside, may_leave = threading.Event(), threading.Event()

    @computing()
    def second():
        inside.set()
        may_leave.wait(30)

    before = threads()
    with ThreadPoolExecutor(1) as pool:
        with computing():
            pool.submit(second)
            inside.wait(30)
            assert threads() <= {1}
        may_leave.set()
    assert threads() == before


def test_only_a_worker_turns_preallocation_off():
    code = """
import os, joblib, fsim_jax as fj
def work():
    fj.kaplan_meier([1.0, 2.0], [1, 1], [1.5])
    return os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE")
print(*joblib.Parallel(2)(joblib.delayed(work)() for _ in range(2)), work())
"""
    environment = {name: value for name, value in os.environ.items() if "PREALLOCATE" not in name}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment | {"JAX_PLATFORMS": "cpu"})
    assert printed.split() == [b"false", b"false", b"None"]


def test_float64_results_keep_their_digits_outside_the_64_bit_mode():
    z, y = np.random.default_rng(0).normal(size=(2, 30))
    errors = fj.loo_cv(z, y, [0.5, 1.0])
    assert (errors + 1).dtype == errors.mean().dtype == np.float64
    assert isinstance(fj.loo_cv(jnp.asarray(z), jnp.asarray(y), [0.5, 1.0]), jax.Array)
    with jax.enable_x64(True):
        assert isinstance(fj.loo_cv(z, y, [0.5, 1.0]), jax.Array)
