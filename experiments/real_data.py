"""The censored and the time-varying model on real data, beside the usual alternatives.

python experiments/real_data.py FOLDER

FOLDER holds icu_sofa.csv, spanish_electricity_2014.csv and nino12_sst_1950_2024.csv, as docs/results.md
describes them. The Cox model needs scikit-survival.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import RepeatedStratifiedKFold
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import concordance_index_censored
from sksurv.util import Surv

import fsim_jax as fj


def intensive_care(path):
    table = fj.read_table(path)
    kept = table["los"] > 7
    X = table.curves("1:7", allow_gaps=True)[kept].to_numpy()
    y = Surv.from_arrays(table["death"][kept] == 1, table["los"][kept] - 7)
    scores = []
    for train, test in RepeatedStratifiedKFold(n_splits=5, n_repeats=10, random_state=0).split(X, y["event"]):
        ours = fj.SingleIndexSurvival(np.arange(1, 8)).fit(X[train], y[train]).predict(X[test])
        cox = CoxPHSurvivalAnalysis().fit(X[train], y[train]).predict(X[test])
        scores.append([concordance_index_censored(y["event"][test], y["time"][test], risk)[0] for risk in (ours, cox)])
    print("ICU, held-out concordance: single index {:.3f}, Cox {:.3f}".format(*np.mean(scores, axis=0)))


def backtests(name, X, y, time, last_value, origins):
    models = {
        "time-varying": fj.TimeVaryingSingleIndexRegressor(np.arange(X.shape[1])),
        "stationary": fj.SingleIndexRegressor(np.arange(X.shape[1]), time_series=True),
        "ridge": RidgeCV(np.geomspace(1e-3, 1e6, 30)),
    }
    results = {label: fj.backtest(model, X, y, time, origins) for label, model in models.items()}
    rows = results["ridge"].rows
    errors = {label: result.mse for label, result in results.items()} | {
        "last value": np.mean((y - last_value)[rows] ** 2)
    }
    test = models["time-varying"].fit(X, y, time=time).drift_test()
    print(
        f"{name}, {len(rows)} forecasts:",
        ", ".join(f"{k} {v:.3g}" for k, v in errors.items()),
        f"; drift p = {test.p_value:.2g}",
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", fj.ExtrapolationWarning)
    folder = Path(sys.argv[1])
    intensive_care(folder / "icu_sofa.csv")
    prices = fj.read_table(folder / "spanish_electricity_2014.csv")
    days = prices.curves().to_numpy()
    backtests("Electricity", days[:-1], days[1:].mean(axis=1), prices.times("date")[:-1], days[:-1].mean(axis=1), 60)
    years = fj.cut_series(*fj.read_table(folder / "nino12_sst_1950_2024.csv").series("YR,MON"), "year")
    backtests("Sea temperature", years.X, years.y, years.time, years.current, 37)
