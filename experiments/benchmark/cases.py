"""The benchmark's cases. Each runs in a process of its own, with its sizes rising.

One case alone, at chosen sizes: python experiments/benchmark/cases.py features "two indices" 10000 100000
"""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import gpu
import jax
import models
import numpy as np
import peers
import reading
from measuring import BANDWIDTHS, NEIGHBOURS, agrees, covariates, curves, error, measure, report, scores

import fsim_jax as fj
from fsim_jax.core.index.starts import sign_patterns

ROOT = Path(__file__).parents[2]
US = "fsim_jax"
CASES = {name: {} for name in ("search", "smoother", "fit", "process", "features", "models", "reading", "gpu")}


def case(section, name=None):
    return lambda function: CASES[section].setdefault(name or function.__name__, function)


def sizes(*usual):
    return [int(size) for size in sys.argv[3:]] or usual


def spectra(n):
    """Second derivatives of Tecator on its usual split, or simulated curves."""
    if n > 160:
        return curves(n)
    data = fj.datasets.load_tecator()
    X = fj.CurveTransformer(data.grid, n_basis=23, derivative=2).fit_transform(data.X)
    return X[:160], data.y[:160], X[160:], data.y[160:]


def search(task):
    for n in sizes(160, 500, 1000):
        X, y, new, mean = spectra(n)
        rule = {"neighbors": NEIGHBOURS} if task == "neighbours" else {"bandwidths": BANDWIDTHS}
        candidates = sign_patterns(7)[:972].astype(float)
        features = X[:, 5::14] / X[:, 5::14].std()
        candidates /= (features @ candidates.T).std(axis=0)[:, None]
        call = partial(fj.grid_search, candidates, features, y, **rule)
        measure(US, f"grid_search, {task}, n={n}", lambda call=call: call().cv, (9720, "pair"))
        model = fj.SingleIndexRegressor(index="grid", degree=0, neighbors=rule.get("neighbors"))
        measure(US, f"whole fit, {task}, n={n}", partial(model.fit, X, y), accuracy=error(new, mean))
        measure(US, f"default fit, n={n}", partial(fj.SingleIndexRegressor().fit, X, y), accuracy=error(new, mean))
        peers.in_r(task, "fsemipar", f"whole fit, {task}, n={n}", "pair", X=X, y=y, new=new, mean=mean)


CASES["search"] = {task: partial(search, task) for task in ("kernel", "neighbours")}


@case("smoother")
def exact_cv():
    for n in (200, 3000, 100_000):
        z, y = scores(n)
        work, units = f"CV, n={n}", (10 * z.size, "row and bandwidth")
        ours = np.asarray(measure(US, work, partial(fj.loo_cv, z, y, BANDWIDTHS), units))
        peers.in_r("fk_sum", "FKSUM", work, units[1], X=z.T, y=y, bandwidths=BANDWIDTHS / 4)
        try:
            measure("numba loop", work, partial(peers.compiled_loop(), z, y, BANDWIDTHS), units, agrees(ours))
        except ImportError:
            report("numba loop", f"{work}: not installed", peak=False)


@case("smoother")
def keops():
    z, y = scores(1000)
    for who, function in ((US, fj.loo_cv), ("KeOps", peers.keops_cv)):
        measure(who, "CV, n=1000", partial(function, z[:20], y, BANDWIDTHS), (200_000, "row and bandwidth"))


@case("smoother")
def statsmodels():
    z, y = scores(1000)
    ours = measure(US, "Gaussian CV, n=1000", partial(fj.loo_cv, z[0], y, BANDWIDTHS, "gaussian"))
    measure(
        "statsmodels",
        "Gaussian CV, n=1000",
        partial(peers.statsmodels_cv, z[0], y, BANDWIDTHS),
        accuracy=agrees(np.asarray(ours)),
    )


@case("smoother")
def scikit_fda():
    X, y, new, mean = curves(1000)
    model, work = fj.FunctionalKernelRegressor(kernel="gaussian", bandwidth=0.25), "L2 kernel regression, 1000 by 1000"
    for who, call in (
        (US, lambda: model.fit(X, y).predict(new)),
        ("scikit-fda", partial(peers.scikit_fda_fit, X, y, new, 0.25)),
    ):
        measure(who, work, call, accuracy=lambda found: f"MSE {np.mean((found - mean) ** 2):.3g}")


@case("smoother")
def time_varying_cv():
    z, y = scores(1000)
    arguments = (np.arange(1, 1001) / 1000, 0.3 * z[0], y, np.linspace(0.0205, 0.99, 100))
    ours = measure(US, "time-varying CV, T=1000, 100 bandwidths", partial(fj.time_varying_cv, *arguments))
    measure("NumPy", "the same", partial(peers.numpy_time_varying_cv, *arguments), accuracy=agrees(np.asarray(ours)))


@case("smoother")
def printed_study():
    from fsim_jax.core.numerics.compilation import computing, to_numpy
    from fsim_jax.simulation import chunks, config

    sys.path.insert(0, str(ROOT))
    from tests.reference.naive import printed_statistic

    settings = {
        "data": {"design": ["independent", "far", "farch", "fgarch"], "n": [50, 100, 350], "rate": 0.5, "queries": 1}
    }
    settings |= {"replications": 100, "variants": {"printed": {"estimator": "printed_censored"}}, "figures": []}
    with tempfile.TemporaryDirectory() as folder:
        measure(
            US,
            "printed Table 1, 12 cells",
            lambda: fj.run_study(settings, tempfile.mkdtemp(dir=folder)),
            (1200, "replication"),
        )
    with computing():
        drawn = [to_numpy(chunks.draw(0, cell, range(2))[1]) for cell in config.read(settings).cells]

    def loop():
        return [printed_statistic(d.curves[i], d.y[i], d.event[i], d.truth.mean[i, 0]) for d in drawn for i in range(2)]

    measure("NumPy", "the same, less the simulation", loop, (24, "replication"))


@case("fit")
def on_covariates():
    for n, p in ((350, 6), (350, 13), (2000, 10), (10_000, 10), (100_000, 10), (1_000_000, 10)):
        X, y, new, mean = covariates(n, p)
        work = f"default fit, n={n}, p={p}"
        measure(US, work, partial(fj.SingleIndexRegressor(basis="identity").fit, X, y), accuracy=error(new, mean))
        for task in ("ppr", *["fk_ppr"] * (n <= 100_000), *["np"] * (n <= 350)):
            peers.in_r(task, task, work, X=X, y=y, new=new, mean=mean)


def on_curves(n):
    X, y, new, mean = curves(n)
    measure(
        US,
        f"default fit, {n} curves of 100 points",
        partial(fj.SingleIndexRegressor().fit, X, y),
        accuracy=error(new, mean),
    )


CASES["fit"] |= {f"curves_{n}": partial(on_curves, n) for n in (100_000, 1_000_000)}


@case("process")
def command_line():
    table = Path(fj.datasets.__file__).with_name("tecator.csv")
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": folder}
        commands = {
            "import jax, optax, pandas, scikit-learn": ["-c", "import jax, optax, pandas, sklearn"],
            "fsim --help": ["-m", "fsim_jax", "--help"],
            "fsim fit": ["-m", "fsim_jax", "fit", table, "--response", "fat", "--out", f"{folder}/m.npz"],
            "fsim predict": ["-m", "fsim_jax", "predict", f"{folder}/m.npz", table],
            "fsim predict --level": ["-m", "fsim_jax", "predict", f"{folder}/m.npz", table, "--level", "0.95"],
        }
        for work, command in commands.items():
            measure(
                "process",
                work,
                partial(subprocess.run, [sys.executable, *command], env=environment, check=True, capture_output=True),
                budget=8,
                peak=False,
            )


def folds(count):
    from sklearn.model_selection import cross_val_score

    X, y, *_ = fj.datasets.load_tecator()
    model = fj.SingleIndexRegressor()
    measure(
        US,
        f"Tecator, {count} folds" if count else "Tecator, one fit",
        partial(cross_val_score, model, X, y, cv=count) if count else partial(model.fit, X, y),
    )


CASES["process"] |= {f"folds_{count}": partial(folds, count) for count in (0, 10)}


def fitting(estimator="SingleIndexRegressor", change=None, points=100, **parameters):
    def prepare(n):
        X, y, *_ = curves(n, points)
        arguments = {"X": X, "y": y} | (change(X, y, np.random.default_rng(0)) if change else {})
        return partial(getattr(fj, estimator)(**parameters).fit, **arguments)

    return prepare


def censoring(X, y, rng):
    limit = y.min() + rng.exponential(3, len(y))
    return {"y": np.minimum(y, limit), "event": y <= limit}


def after_fitting(method, change=None, /, **arguments):
    """Inference is cached on the model, so each call fits anew."""

    def prepare(n):
        fit, new = fitting(change=change)(n), curves(n)[2]
        return lambda: getattr(fit(), method)(new, **arguments)

    return prepare


def predicting(rows):
    return partial(fj.SingleIndexRegressor().fit(*curves(1000)[:2]).predict, curves(rows)[0])


USUAL, SMALLER = (1000, 10_000, 100_000), (100, 1000, 10_000)
FEATURES = {
    "plain fit": (USUAL, fitting()),
    "censored fit": (USUAL, fitting(change=censoring)),
    "time-varying fit": (USUAL, fitting("TimeVaryingSingleIndexRegressor")),
    "two indices": (USUAL, fitting(n_indices=2)),
    "three indices": (USUAL, fitting(n_indices=3)),
    "automatic number of indices": (USUAL, fitting(n_indices="auto")),
    "linear covariates": (
        USUAL,
        fitting(change=lambda X, y, rng: {"X": np.c_[rng.normal(size=(len(y), 3)), X]}, linear=[0, 1, 2]),
    ),
    "sparsity among 100 covariates": (
        USUAL,
        fitting(
            change=lambda X, y, rng: {"X": np.c_[rng.normal(size=(len(y), 100)), X]}, linear=range(100), sparsity="auto"
        ),
    ),
    "two curves": (USUAL, fitting(grid=[np.arange(50)] * 2)),
    "missing responses": (
        USUAL,
        fitting(change=lambda X, y, rng: {"y": np.where(rng.random(len(y)) < 0.3, np.nan, y)}, missing="impute"),
    ),
    "likelihood CV, 13 candidates": (USUAL, fitting(index="grid", n_basis=3, criterion="likelihood")),
    "curves of 10,000 points": (SMALLER, fitting(points=10_000)),
    "grid search, 13 candidates, Gaussian": (USUAL, fitting(index="grid", n_basis=3, kernel="gaussian")),
    "fit and interval": (USUAL, after_fitting("predict_interval")),
    "fit and quantiles": (USUAL, after_fitting("predict_quantiles")),
    "censored fit and survival": (USUAL, after_fitting("predict_survival_function", censoring)),
    "fit and 200 bootstrap refits": (SMALLER, after_fitting("predict_interval", method="bootstrap")),
    "predict": ((1, 1000, 1_000_000), predicting),
}


def feature(name):
    usual, prepare = FEATURES[name]
    for n in sizes(*usual):
        measure(US, f"{name}, n={n}", prepare(n), budget=1)


CASES["features"] = {name: partial(feature, name) for name in FEATURES}


def study_memory(replications):
    settings = {
        "replications": replications,
        "data": {"n": 100, "rate": 0.5},
        "variants": {"printed": {"estimator": "printed_censored"}},
    }
    with tempfile.TemporaryDirectory() as folder:
        measure(
            US,
            f"study, {replications} replications",
            lambda: fj.run_study(settings, tempfile.mkdtemp(dir=folder)),
            budget=0,
        )


CASES["features"] |= {f"study_{count}": partial(study_memory, count) for count in (500, 5000)}


CASES["models"] = {name: partial(run, sizes) for name, run in models.CASES.items()}
CASES["reading"] = {name: partial(run, sizes) for name, run in reading.CASES.items()}
CASES["gpu"] = {name: partial(run, sizes) for name, run in gpu.CASES.items()}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1] == "list":
        kind = jax.devices()[0].device_kind
        print(
            json.dumps(
                {"device": kind, "gpu": jax.default_backend() == "gpu", "cases": {k: list(v) for k, v in CASES.items()}}
            )
        )
    else:
        try:
            CASES[sys.argv[1]][sys.argv[2]]()
        except ImportError as missing:
            report(missing.name or sys.argv[2], f"not installed ({missing})", peak=False)
