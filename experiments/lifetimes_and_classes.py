"""Survival curves and class probabilities against the truth, beside the usual tuned methods.

python experiments/lifetimes_and_classes.py lifetimes|classes [REPLICATIONS]
python experiments/lifetimes_and_classes.py real FILE.npz

`lifetimes` needs scikit-survival. FILE holds X, y, grid and fold for a problem with two classes.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import fsim_jax as fj

GRID = np.linspace(0, 1, 40)
NEW = 1000
# A Weibull law for each score z: its shape, and the log of its cumulative hazard at t = 5.
WEIBULLS = {
    "proportional": lambda z: (1.5, z),
    "proportional, whole numbers": lambda z: (1.5, z),
    "proportional, fixed end": lambda z: (1.5, z),
    "U-shaped": lambda z: (1.5, 0.8 * (z**2 - 1)),
    "crossing": lambda z: (1.5 * np.exp(0.7 * z), 0 * z),
}
CHANCES = {
    "logistic": lambda z, _: expit(np.outer(1.5 * z, [-1, 1])),
    "logistic, weak": lambda z, _: expit(np.outer(0.4 * z, [-1, 1])),
    "logistic, rare": lambda z, _: expit(np.outer(z - 3, [-1, 1])),
    "band": lambda z, _: expit(np.outer(3 - 5 * z**2, [-1, 1])),
    "three classes, multinomial": lambda z, other: softmax(1.5 * np.c_[0 * z, z, other], axis=1),
}


def draw(rng, n):
    """Curves of twelve waves, and two scores of variance 1."""
    waves = np.cos(np.pi * np.outer(np.arange(12), GRID)) / np.arange(1, 13)[:, None] ** 0.75
    X = rng.normal(size=(n + NEW, 12)) @ waves + 0.05 * rng.normal(size=(n + NEW, len(GRID)))
    scores = X @ np.c_[np.exp(-30 * (GRID - 0.3) ** 2) - 0.5 * GRID, np.cos(2 * np.pi * GRID) + GRID]
    return X, *(scores / scores.std(axis=0)).T


def lifetimes(design, rng, n=250):
    from sksurv.ensemble import RandomSurvivalForest
    from sksurv.linear_model import CoxPHSurvivalAnalysis
    from sksurv.metrics import integrated_brier_score
    from sksurv.util import Surv

    X, z, _ = draw(rng, n)
    shape, level = np.broadcast_arrays(*WEIBULLS[design](z))
    lifetime, limit = 5 * (rng.exponential(size=len(z)) / np.exp(level)) ** (1 / shape), rng.exponential(14, len(z))
    if "whole" in design:
        lifetime, limit = np.ceil(lifetime), np.ceil(limit)
    limit = np.full(len(z), 5.0) if "fixed" in design else limit
    y = Surv.from_arrays(lifetime <= limit, np.minimum(lifetime, limit))
    times = np.unique(np.quantile(y["time"][y["event"]], np.linspace(0.1, 0.9, 9), method="lower"))
    truth = np.exp(-((times / 5) ** shape[n:, None]) * np.exp(level[n:, None]))
    ours = {"survival": fj.SingleIndexSurvival(GRID), "regressor": fj.SingleIndexRegressor(GRID)}
    peers = {f"Cox {alpha}": CoxPHSurvivalAnalysis(alpha, ties="efron") for alpha in (3, 10, 30, 100)}
    found = {}
    for name, model in (
        ours | peers | {"forest": RandomSurvivalForest(50, min_samples_leaf=12, random_state=0)}
    ).items():
        table = model.fit(X[:n], y[:n]).predict_survival_function(X[n:], return_array=True)
        alive = np.c_[np.ones(NEW), table][:, np.searchsorted(model.unique_times_, times, "right")]
        uncensored = Surv.from_arrays(np.ones(NEW, bool), lifetime[n:])
        found["error", name] = abs(alive - truth).mean()
        found["Brier", name] = integrated_brier_score(uncensored, uncensored, alive, times)
    for name, model in ours.items():
        lower, upper = model.predict_interval(X[n:], kind="observation").T
        found["coverage", name] = np.mean((lower <= lifetime[n:]) & (lifetime[n:] <= upper))
    return found


def logistic():
    return LogisticRegressionCV(Cs=np.geomspace(1e-4, 1e4, 13), scoring="neg_log_loss", solver="newton-cholesky")


def classes(design, rng, n=400):
    X, *scores = draw(rng, n)
    truth = CHANCES[design](*scores)
    y = (rng.random((len(X), 1)) > truth.cumsum(axis=1)).sum(axis=1)
    models = {"ours": fj.SingleIndexClassifier(GRID), "logistic": logistic()}
    found = {
        ("error", k): np.mean((m.fit(X[:n], y[:n]).predict_proba(X[n:]) - truth[n:]) ** 2) for k, m in models.items()
    }
    bounds = models["ours"].predict_interval(X[n:]).reshape(NEW, -1, 2)[:, -1]
    return found | {("coverage", "ours"): np.mean((bounds[:, 0] <= truth[n:, -1]) & (truth[n:, -1] <= bounds[:, 1]))}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1] == "real":
        data = np.load(sys.argv[2])
        for model in (fj.SingleIndexClassifier(data["grid"]), logistic()):
            chances = cross_val_predict(
                model, data["X"], data["y"], cv=PredefinedSplit(data["fold"]), method="predict_proba"
            )
            print(f"{type(model).__name__}: log loss {log_loss(data['y'], chances):.4f}")
    else:
        run, designs = (lifetimes, WEIBULLS) if sys.argv[1] == "lifetimes" else (classes, CHANCES)
        seeds = range(int(sys.argv[2]) if sys.argv[2:] else 30)
        means = {
            name: pd.DataFrame([run(name, np.random.default_rng(seed)) for seed in seeds]).mean() for name in designs
        }
        print(pd.DataFrame(means).to_string(float_format="{:.4f}".format))
