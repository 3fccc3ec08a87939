"""Compile the library's programs for an H100 on a machine with no card, and check that they fit its memory.

python experiments/compile_for_gpu.py [--gb 8 24 80] [--all] [PART_OF_A_NAME ...]

It needs jax-cuda12-plugin and jax-cuda12-pjrt at jaxlib's version, and nvidia-cuda-nvcc-cu12, all with --no-deps.
It shows that a program compiles and what memory it needs, but no time and no result.
"""

import argparse
import importlib.util
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# JAX reads these as it starts.
os.environ["JAX_PLATFORMS"] = "cpu"
NVCC = importlib.util.find_spec("nvidia.cuda_nvcc").submodule_search_locations[0]
os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_cuda_data_dir={NVCC}"

import jax  # noqa: E402
import numpy as np  # noqa: E402
import pandas as pd  # noqa: E402
from jax.experimental.topologies import get_topology_desc  # noqa: E402

import fsim_jax as fj  # noqa: E402
from fsim_jax.core.numerics import devices, memory  # noqa: E402
from fsim_jax.core.numerics.chunks import cores  # noqa: E402
from fsim_jax.core.numerics.compilation import computing  # noqa: E402
from fsim_jax.simulation import chunks, config  # noqa: E402

HERE = Path(__file__).parent
BATCH = "200 default fits, 350 x 50"
MOST_FOR_THE_BATCH = 6e9
# A study's first variant stands for it, except for these. Between them they have censoring, drift and every interval.
PREFERRED = ("corrected", "ipcw", "bootstrap")

jax.devices()
CARD = get_topology_desc("h100", "cuda", target_config=(HERE / "h100.txtpb").read_text(), topology="1x1x1").devices[0]


def on_card(*shape, dtype=np.float64):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=jax.sharding.SingleDeviceSharding(CARD))


def with_intervals(X, y):
    model, options = fj.fit(X, y), ({}, {"kind": "observation"}, {"method": "bootstrap"})
    return [fj.predict_interval(model, X[:20], **option) for option in options]


def searches(candidates, features, y):
    widths, few = np.linspace(0.05, 1, 20), candidates[:13]
    return [
        fj.grid_search(candidates, features, y, widths),
        fj.grid_search(candidates, features, y, neighbors=(5, 25, 55)),
        fj.grid_search(few, features, y, widths, "gaussian", degree=1),
        fj.grid_search(few, features, y, widths, criterion="likelihood"),
        fj.refine_index(candidates[0], features, y, 0.3),
    ]


def survival(X, y, event):
    return fj.predict_quantiles(fj.fit(X, y, event=event, family="cox"), X)


def large_search(candidates, features, y):
    return fj.grid_search(candidates, features, y, np.linspace(0.05, 1, 20), "biweight")


def fits(everything):
    """Programs whose size the caller sets: a name, a function and its arguments."""
    X, y = on_card(350, 50), on_card(350)
    yield "default fit", fj.fit, (X, y)
    yield BATCH, jax.vmap(fj.fit), (on_card(200, 350, 50), on_card(200, 350))
    yield "searches and refinement", searches, (on_card(29_524, 10), on_card(1000, 10), on_card(1000))
    yield "hazard fit, with quantiles", survival, (X, y, on_card(350, dtype=bool))
    if not everything:
        return
    yield "stack", fj.fit_stack, (X, y)
    yield "class fit", lambda X, y: fj.fit(X, y, family="binomial"), (X, y)
    yield "censored fit", lambda X, y, event: fj.fit(X, y, event=event), (X, y, on_card(350, dtype=bool))
    yield "time-varying fit", lambda X, y, time: fj.fit(X, y, time=time), (X, y, y)
    yield (
        "8 fits with both intervals and the bootstrap",
        jax.vmap(with_intervals),
        (on_card(8, 350, 50), on_card(8, 350)),
    )


def study_chunk(cell, variant, gigabytes):
    with computing():
        drawn = chunks.draw(0, cell, [0])
    with devices.following(devices.Strategy.for_accelerator(1e9 * gigabytes)):
        size = chunks.this_machine(None).chunk_size(cell)

    def run(keys, replicates):
        return chunks.estimate(keys, replicates, variant.method, chunks.options_of(cell, variant))

    return run, jax.tree.map(lambda values: on_card(size, *values.shape[1:], dtype=values.dtype), drawn)


def sized_programs(gigabytes, everything, series):
    """Programs that the library sizes: the search, and a chunk of each study's largest cell."""
    yield "search, n = 100,000", large_search, (on_card(1093, 7), on_card(100_000, 7), on_card(100_000))
    for path in sorted((HERE.parent / "configs").glob("*.toml")):
        with computing():
            study = config.read(path, data=series if "file =" in path.read_text() else None)
        cells, order = study.cells, list(study.settings.variants)
        # Of two cells of one size, the censored one has more to compute.
        ranked = sorted(
            cells, key=lambda cell: (cell.data.n * cell.replications, getattr(cell.data, "censored", False))
        )
        largest = {v.name: (cell, v) for cell in ranked for v in cell.variants if not v.method.on_host}
        pairs = sorted(largest.values(), key=lambda pair: (pair[1].name not in PREFERRED, order.index(pair[1].name)))
        for cell, variant in pairs if everything else pairs[:1]:
            yield f"{path.stem}, {variant.name}, n = {cell.data.n}", *study_chunk(cell, variant, gigabytes)


def check(name, function, arguments, gigabytes):
    start, strategy, program = time.perf_counter(), devices.Strategy.for_accelerator(1e9 * gigabytes), jax.jit(function)
    with computing(), devices.following(strategy):
        workspace, compiled = next(memory.fitting_workspaces(lambda: program.trace(*arguments)))
    fixed, temporary = memory.bytes_needed(compiled)
    sizes = f"{(fixed + temporary) / 1e9:.2f} | {temporary / 1e9:.2f} | {workspace / strategy.workspace:.2f}"
    print(f"| {name} | {gigabytes:g} | {sizes} | {time.perf_counter() - start:.0f} |", flush=True)
    return temporary <= MOST_FOR_THE_BATCH if name == BATCH else fixed + temporary <= 1e9 * gigabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument(
        "--gb", type=float, nargs="+", default=[8], help="the memory to size the search and studies for"
    )
    parser.add_argument("--all", action="store_true", help="every variant of each study, and five more fits")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        days, series = pd.bdate_range("1984", "2022"), Path(folder) / "series.csv"
        prices = np.exp(0.01 * np.random.default_rng(0).normal(size=len(days)).cumsum())
        pd.DataFrame({"date": days, "price": prices}).to_csv(series, index=False)
        work = [(*program, 80) for program in fits(options.all)]
        work += [(*program, gb) for gb in options.gb for program in sized_programs(gb, options.all, series)]
        work = [item for item in work if any(part in item[0] for part in options.names or [""])]
        print("| program | sized for, GB | needs, GB | temporaries, GB | share of the workspace | seconds |")
        with ThreadPoolExecutor(cores()) as pool:
            passed = list(pool.map(lambda item: check(*item), work))
    if not all(passed):
        sys.exit(f"Too much memory: {[item[0] for item, ok in zip(work, passed, strict=True) if not ok]}")


if __name__ == "__main__":
    main()
