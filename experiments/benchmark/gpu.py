"""The cases for a GPU. Each takes the function that gives its sizes."""

import gzip
import json
import tempfile
import tomllib
from functools import partial
from pathlib import Path

import jax
import numpy as np
import peers
from measuring import agrees, covariates, curves, measure, report

import fsim_jax as fj
from fsim_jax.core.index.starts import sign_patterns

US = "fsim_jax"


def on_cpu(call):
    with jax.default_device("cpu"):
        return np.asarray(call())


def large_search(sizes):
    features, y, *_ = covariates(1000)
    patterns = sign_patterns(10)[: sizes(None)[0]]
    candidates, widths = patterns / np.linalg.norm(patterns, axis=1, keepdims=True), np.linspace(0.05, 1, 20)
    right = agrees(on_cpu(partial(fj.loo_cv, candidates[:50] @ features.T, y, widths)))
    work = f"{len(candidates):,} candidates by {len(widths)} bandwidths"
    for dtype in ("float64", "float32"):
        call = partial(fj.grid_search, candidates, features.astype(dtype), y.astype(dtype), widths)
        measure(US, f"{work}, {dtype}", lambda call=call: call().cv, accuracy=lambda cv: right(cv[:50]))
    for who, dense_cv in (("KeOps", peers.keops_cv), ("compiled PyTorch", peers.torch_cv)):
        try:
            call = partial(dense_cv, candidates @ features.T, y, widths)
            measure(who, f"{work}, float64", call, accuracy=lambda cv: right(cv[:50]))
        except ImportError:
            report(who, "not installed", peak=False)


def table_1(variant, sizes):
    settings = tomllib.loads((Path(__file__).parents[2] / "configs" / "censored_table1.toml").read_text())
    (count,) = sizes(1000)
    settings |= {"variants": {variant: settings["variants"][variant]}, "figures": []}
    settings["data"] = [table | {"replications": count} for table in settings["data"]]
    with tempfile.TemporaryDirectory() as folder:
        work = f"Table 1, {variant}, 36 cells of {count:,} replications"
        measure(US, work, lambda: fj.run_study(settings, tempfile.mkdtemp(dir=folder)), budget=0)


def launches(call):
    """The operations that the card runs in a warm call, and its copies to the host, from the profiler's trace."""
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, create_perfetto_trace=True):
            call()
        events = json.loads(gzip.decompress(next(Path(folder).rglob("perfetto_trace.json.gz")).read_bytes()))
    events = events["traceEvents"]
    cards = {e["pid"] for e in events if e.get("name") == "process_name" and "GPU" in e["args"]["name"]}
    names = [e["name"] for e in events if e.get("ph") == "X" and e["pid"] in cards]
    kernels = sum(not name.startswith("Mem") for name in names)
    return f"{kernels:,} kernels, {sum('D2H' in name for name in names):,} copies to the host"


def default_fit(rows, points, sizes):
    (rows,) = sizes(rows)
    X, y, new, mean = curves(rows, points)
    call = partial(fj.SingleIndexRegressor().fit, X, y)

    def accuracy(model):
        return f"MSE {np.mean((model.predict(new) - mean) ** 2):.3g}; {launches(call)}"

    measure(US, f"default fit, {rows:,} by {points}", call, accuracy=accuracy)


def batch_of_fits(sizes):
    (count,) = sizes(200)
    X, y, new, _ = curves(350 * count, 50)
    X, y = X.reshape(count, 350, 50), y.reshape(count, 350)
    first = on_cpu(lambda: fj.predict(fj.fit(X[0], y[0]), new))
    with jax.enable_x64(True):
        call = partial(jax.jit(jax.vmap(lambda X, y: fj.predict(fj.fit(X, y), new))), X, y)
        work = f"{count} default fits under vmap, 350 by 50"
        measure(US, work, call, accuracy=lambda found: f"differs by {abs(found[0] - first).max():.1g}")


CASES = {
    "large_search": large_search,
    "table_1_printed": partial(table_1, "printed"),
    "table_1_corrected": partial(table_1, "corrected"),
    "small_fit": partial(default_fit, 350, 50),
    "batch_of_fits": batch_of_fits,
    "million_curves": partial(default_fit, 1_000_000, 100),
}
