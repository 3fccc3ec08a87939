"""Running a study's chunks on Dask workers."""

import pickle
import queue
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from fsim_jax import __version__
from fsim_jax.simulation import chunks
from fsim_jax.simulation.chunks import Chunk, Machine

_CONNECT_SECONDS = 15
_WORKER_SECONDS = 60
_POLL_SECONDS = 10


def _guarded(function: Callable[..., Any], *args: Any) -> Callable[[], Any]:
    """A task that checks the worker's release before it unpacks anything of the library. It travels by value."""
    import cloudpickle

    payload, expected = cloudpickle.dumps((function, args)), __version__

    def task() -> Any:
        import importlib.util

        found = importlib.util.find_spec("fsim_jax") and importlib.import_module("fsim_jax").__version__
        if found != expected:
            has = f"fsim_jax {found}" if found else "no fsim_jax"
            raise ValueError(f"A Dask worker has {has}, and this machine has {expected}. Install the same on each.")
        importlib.import_module("fsim_jax.core.numerics.devices").spare_the_card()
        function, args = pickle.loads(payload)
        return function(*args)

    return task


def _wait_for_a_worker(client: Any, scheduler: str) -> None:
    if client.nthreads():
        return
    waiting = f"The scheduler at {scheduler} has no workers. Waiting up to {_WORKER_SECONDS} s for one."
    warnings.warn(waiting, RuntimeWarning, stacklevel=2)
    try:
        client.wait_for_workers(1, timeout=_WORKER_SECONDS)
    except TimeoutError:
        advice = f"Start one with `dask worker {scheduler}`, and run the study again: finished chunks are kept."
        raise TimeoutError(f"No worker joined the scheduler. {advice}") from None


def run(
    scheduler: str, plan: Callable[[Machine], list[Chunk]], memory: float | None
) -> Iterator[tuple[Chunk, list[dict]]]:
    """Each chunk's results as they come. The `plan` is made for the worker with the least memory."""
    try:
        import distributed
    except ImportError as error:
        raise ImportError("--scheduler needs Dask: install fsim_jax with its dask extra.") from error
    with distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False) as client:
        _wait_for_a_worker(client, scheduler)
        machines = client.run(_guarded(chunks.this_machine, memory)).values()
        work = plan(min(machines, key=lambda machine: machine.budget))
        pending = {client.submit(_guarded(chunks.run_in_parts, chunk, memory), pure=False): chunk for chunk in work}
        finished: queue.SimpleQueue = queue.SimpleQueue()
        for future in pending:
            future.add_done_callback(finished.put)
        while pending:
            try:
                future = finished.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                _wait_for_a_worker(client, scheduler)
            else:
                yield pending.pop(future), future.result()
