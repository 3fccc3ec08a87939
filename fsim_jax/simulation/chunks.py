"""Running one chunk of replications: the same function on this machine and on a Dask worker."""

import inspect
import operator
import threading
from contextlib import nullcontext
from typing import Any, NamedTuple

import jax
import numpy as np

from fsim_jax.core.numerics import devices
from fsim_jax.core.numerics.chunks import across_devices, map_over
from fsim_jax.core.numerics.compilation import compiled, computing, step
from fsim_jax.core.numerics.memory import plain_memory_errors
from fsim_jax.core.numerics.padding import pad
from fsim_jax.simulation.config import Cell, Variant
from fsim_jax.simulation.methods import Method, Numbers, Options
from fsim_jax.simulation.real_series import RealSeries
from fsim_jax.simulation.scenario import Replicate, Scenario

# On a CPU a batched factorisation waits for XLA's thread pool from inside it, so two at once can deadlock.
_BATCHED_WORK = threading.Lock()
_CPU_BUDGET_BYTES = 256e6
# Enough to hide the cost of a call, and few enough that a killed run loses little.
_LARGEST_CPU_CHUNK, _LARGEST_ACCELERATOR_CHUNK = 50, 2000
_NEED_TRUTH = ("coverage", "bootstrap_coverage", "score_correlation", "mean_error_low", "mean_error_high")


class Chunk(NamedTuple):
    seed: int
    cell: Cell
    variant: Variant
    replications: tuple[int, ...]
    size: int
    """What a short chunk is padded to, so that all of a cell's chunks share one compilation."""


class Machine(NamedTuple):
    """What sizes a chunk, as measured where it will run."""

    budget: float
    """In bytes."""
    largest: int

    def chunk_size(self, cell: Cell) -> int:
        # The curves with their burn-in, and working copies.
        numbers = _footprint(cell.data.n + cell.data.queries, cell.data.points * cell.data.n_curves)
        most = max(1, min(int(self.budget // (8 * numbers)), self.largest))
        return -(-cell.replications // -(-cell.replications // most))


def _footprint(rows: int, points: int) -> int:
    """About how many numbers a replication holds."""
    return (24 * rows + 4000) * points


def _strategy(memory: float | None) -> devices.Strategy:
    """An accelerator's, within a budget of so many MB."""
    own = devices.strategy()
    return devices.Strategy.for_accelerator(min(1e6 * memory, own.memory)) if memory and own.batched else own


def this_machine(memory: float | None) -> Machine:
    if not devices.is_batched():
        return Machine(1e6 * memory if memory else _CPU_BUDGET_BYTES, _LARGEST_CPU_CHUNK)
    count = len(devices.in_use())
    return Machine(count * _strategy(memory).memory / 2, count * _LARGEST_ACCELERATOR_CHUNK)


@compiled()
def _keys(seed: Any, cell: Any, replications: Any) -> Any:
    key = jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), cell[0]), cell[1])
    return jax.vmap(lambda number: jax.random.fold_in(key, number))(replications)


def draw(seed: int, cell: Cell, replications: Any) -> tuple[Any, Replicate]:
    """The key of a replication depends only on the seed, the cell and its number."""
    keys = _keys(seed, np.frombuffer(bytes.fromhex(cell.identity), ">u4").astype(np.uint32), np.asarray(replications))
    return keys, cell.data.draw(keys)


@step("method", "options")
def estimate(keys: Any, replicates: Replicate, method: Method, options: Options) -> Any:
    def one(pair: tuple[Any, Replicate]) -> Any:
        return method.estimate(pair[1], jax.random.fold_in(pair[0], 2), **dict(options))

    def of_batch(batch: tuple[Any, Replicate]) -> Any:
        if method.batched and not devices.is_batched():
            return jax.vmap(one)(batch)
        return map_over(one, batch, _footprint(*replicates.curves.shape[1:]))

    return across_devices(of_batch, (keys, replicates))


@step("method", "options", "data")
def _score(found: Any, replicates: Replicate, method: Method, options: Options, data: Any) -> Numbers:
    return jax.vmap(lambda *pair: method.score(*pair, data, **dict(options)))(found, replicates)  # type: ignore[misc]


def _estimate_on_host(keys: Any, batch: Replicate, method: Method, options: Options, problems: list[str]) -> Any:
    """A replication that raises an exception fails alone, and its message goes to `problems`."""
    batch, results = jax.tree.map(np.asarray, batch), {}
    for number in range(len(problems)):
        try:
            replicate = jax.tree.map(operator.itemgetter(number), batch)
            results[number] = method.estimate(replicate, jax.random.fold_in(keys[number], 2), **dict(options))
        except MemoryError:
            raise
        except Exception as error:
            is_plain = isinstance(error, ValueError | ArithmeticError) and str(error)
            problems[number] = str(error) if is_plain else f"{type(error).__name__}: {error}"
    # Any good result fills the gaps, so that the batch keeps its shape.
    filler = next((result for result in results.values() if result is not None), None)
    filled = [filler if results.get(number) is None else results[number] for number in range(len(keys))]
    return jax.tree.map(lambda *values: np.stack(values), *filled)


def options_of(cell: Cell, variant: Variant) -> Options:
    wanted = "n_curves" in inspect.signature(variant.method.estimate).parameters
    return (*variant.arguments.items(), *[("n_curves", cell.data.n_curves)] * wanted)


def run(chunk: Chunk) -> dict[str, list]:
    """Columns of results, with a row for each replication. `failure` is empty for those that worked."""
    data, method, options = chunk.cell.data, chunk.variant.method, options_of(chunk.cell, chunk.variant)
    problems = [""] * len(chunk.replications)
    with computing():
        with _BATCHED_WORK:
            numbered = pad(np.array(chunk.replications), chunk.size)
            keys, replicates = jax.block_until_ready(draw(chunk.seed, chunk.cell, numbered))
        if method.on_host:
            found = _estimate_on_host(keys, replicates, method, options, problems)
        else:
            with _BATCHED_WORK if method.batched else nullcontext():
                found = estimate(keys, replicates, method, options)
        if method.score and found is not None:
            needed = data if isinstance(data, RealSeries) else Scenario(link=data.link, noise=data.noise)
            found = _score(found, replicates, method, options, needed)
    numbers = {} if found is None else found
    if not isinstance(numbers, dict) or any(np.shape(values) != (chunk.size,) for values in numbers.values()):
        raise ValueError(f"The estimator of variant {chunk.variant.name!r} must return a dict of single numbers.")
    if replicates.event is not None:
        numbers["censored_share"] = 1 - np.asarray(replicates.event).mean(axis=1)
    raised, columns = [bool(problem) for problem in problems], {}
    for name, values in numbers.items():
        # With no true mean or score, only forecasts of the held-out responses can be judged.
        if not (isinstance(data, RealSeries) and name in _NEED_TRUTH):
            columns[name] = np.where(raised, np.nan, np.asarray(values, float)[: len(raised)]).tolist()
            for number in np.flatnonzero(~np.isfinite(columns[name])):
                problems[number] = problems[number] or f"{name} is not finite"
    return {"replication": list(chunk.replications), "failure": problems, **columns}


def run_in_parts(chunk: Chunk, memory: float | None) -> list[dict[str, list]]:
    """`run` within a budget in MB. A chunk that does not fit is halved, down to one replication."""
    try:
        with devices.following(_strategy(memory)) if memory else nullcontext(), plain_memory_errors():
            return [run(chunk)]
    except MemoryError:
        if chunk.size == 1:
            raise
    size = -(-chunk.size // 2)
    halves = filter(None, (chunk.replications[:size], chunk.replications[size:]))
    return [part for half in halves for part in run_in_parts(chunk._replace(replications=half, size=size), memory)]
