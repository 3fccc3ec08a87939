"""The stack's accuracy and intervals, and what `diagnose` flags, on real spectra.

python experiments/laboratory.py stack|diagnose FOLDER [SET ...]

FOLDER is as for held_out.py, and baselines.csv has a column for each peer.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import fsim_jax as fj

PEERS = ["pls", "ridge", "pls_preprocessed", "ridge_preprocessed", "kernel_ridge"]
ABSORBANCES = ("biscuit", "corn", "gasoline", "mixture", "soil", "tecator")


def load(folder, name):
    with np.load(Path(folder) / f"{name}.npz") as data:
        return [data[key] for key in ("X", "y", "grid", "fold")]


def stack(folder, name, peers):
    (X, y, grid, folds), squares, covered = load(folder, name), 0, 0
    for test in (folds == k for k in range(5)):
        model = fj.StackedRegressor(grid).fit(X[~test], y[~test])
        lower, upper = model.predict_interval(X[test]).T
        squares += ((model.predict(X[test]) - y[test]) ** 2).sum()
        covered += ((lower <= y[test]) & (y[test] <= upper)).sum()
    error, best = squares / len(y), peers.loc[name, PEERS].min()
    return {
        "÷ PLS": error / peers.loc[name, "pls"],
        "÷ best peer": error / best,
        "coverage": covered / len(y),
        "rows": len(y),
    }


def diagnose(folder, name, peers):
    """Other materials are stretched onto the set's own grid. A false peak has a deviation of two grid points."""
    (X, y, grid, folds), rng, found = load(folder, name), np.random.default_rng(0), []
    kinds = {other.split("_")[0]: other for other in peers.index if other.startswith(ABSORBANCES)}
    foreign = [load(folder, other)[0][:20] for kind, other in kinds.items() if not name.startswith(kind)]
    place = np.arange(len(grid))
    foreign = np.array([np.interp(place, np.linspace(0, place[-1], len(x)), x) for block in foreign for x in block])
    for test in (folds == k for k in range(5)):
        model = fj.SingleIndexRegressor(grid).fit(X[~test], y[~test])
        peaks = 0.05 * np.exp(-0.5 * ((place - rng.choice(place, (test.sum(), 1))) / 2) ** 2)
        found.append([model.diagnose(curves)["outside"].mean() for curves in (X[test], foreign, X[test] + peaks)])
    same, other, peaked = np.mean(found, axis=0)
    return {"same kind": same} | (
        {"other material": other, "false peak": peaked} if name.startswith(ABSORBANCES) else {}
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", fj.ExtrapolationWarning)
    measure, folder = {"stack": stack, "diagnose": diagnose}[sys.argv[1]], sys.argv[2]
    peers = pd.read_csv(Path(folder) / "baselines.csv", index_col="set")
    table = pd.DataFrame({name: measure(folder, name, peers) for name in sys.argv[3:] or peers.index}).T
    print(table.to_string(float_format="{:.3f}".format))
    if measure is stack:
        pooled = np.average(table["coverage"], weights=table["rows"])
        print(f"Geometric mean ÷ PLS {np.exp(np.log(table['÷ PLS']).mean()):.3f}; pooled coverage {pooled:.3f}")
