import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

os.environ.setdefault("MPLBACKEND", "agg")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Nearly all of the suite's time is compilation, which workers and subprocesses share through this folder.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", tempfile.mkdtemp(prefix="fsim-jax-tests-"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


def pytest_addoption(parser):
    parser.addoption("--batched", action="store_true", help="give every test an accelerator's strategy")


def pytest_unconfigure(config):
    cache = Path(os.environ["JAX_COMPILATION_CACHE_DIR"])
    if cache.name.startswith("fsim-jax-tests-") and not hasattr(config, "workerinput"):
        shutil.rmtree(cache, ignore_errors=True)


@pytest.fixture(autouse=True)
def _room_for_programs():
    """Each compiled kernel takes memory maps, and Linux lets a process have about 65,000."""
    maps = Path("/proc/self/maps")
    if "jax" in sys.modules and maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        sys.modules["jax"].clear_caches()


@pytest.fixture
def batched():
    """An accelerator's strategy, on whichever device there is."""
    from fsim_jax.core.numerics import devices

    with devices.following(devices.Strategy.for_accelerator(8e9)):
        yield


@pytest.fixture(autouse=True)
def _chosen_strategy(request):
    if request.config.getoption("--batched"):
        request.getfixturevalue("batched")


@pytest.fixture
def x64():
    """Float64 as the estimators use it, with silent rank promotion forbidden."""
    import jax

    from fsim_jax.core.numerics.compilation import computing

    with computing(), jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture
def compilations():
    """A list that grows by one for each program that JAX lowers."""
    import jax

    seen = []

    def listen(event, duration, **_):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
