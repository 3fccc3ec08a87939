"""`fsim predict`."""

from typing import Any

import numpy as np
import pandas as pd

import fsim_jax as fj
from fsim_jax.cli import inputs
from fsim_jax.cli.options import Predict
from fsim_jax.cli.terminal import parsed, print_table, tell
from fsim_jax.estimators import summary

Columns = dict[str, Any]


def _refuse(options: Predict, model: Any, *names: str) -> None:
    for name in names:
        if getattr(options, name) != getattr(Predict, name):
            raise ValueError(f"--{name} has no use with a {type(model).__name__}.")


def _of_classes(model: Any, X: Any, options: Predict) -> Columns:
    _refuse(options, model, "kind", "method", "quantiles", "survival")
    columns = {"prediction": model.predict(X)}
    columns |= {f"probability_{label}": p for label, p in zip(model.classes_, model.predict_proba(X).T, strict=True)}
    if options.level is not None:
        bounds = model.predict_interval(X, options.level).reshape(len(X.curves), -1, 2)
        for label, (lower, upper) in zip(model.classes_[-bounds.shape[1] :], bounds.transpose(1, 2, 0), strict=True):
            columns |= {f"lower_{label}": lower, f"upper_{label}": upper}
    return columns


def _of_numbers(model: Any, X: Any, options: Predict, where: dict[str, Any]) -> Columns:
    if not hasattr(model, "predict_survival_function"):
        _refuse(options, model, "method", "survival")
    columns, is_risk = {"prediction": model.predict(X, **where)}, hasattr(model, "predict_median")
    if is_risk:
        _refuse(options, model, "method")
        columns |= {"median": model.predict_median(X), "restricted_mean": model.predict_restricted_mean(X)}
        tell(f"Predictions are of {summary.estimand('cox', None)}. The mean is restricted at {model.horizon_:.5g}.")
    elif np.isfinite(getattr(model, "horizon_", np.inf)):
        tell(f"Predictions are of {summary.estimand('gaussian', model.horizon_)}.")
    if options.level is not None:
        chosen = {name: value for name in ("kind", "method") if (value := getattr(options, name))}
        columns["lower"], columns["upper"] = model.predict_interval(X, options.level, **chosen, **where).T
    for name, label, method in (
        ("quantiles", "q", "predict_quantiles"),
        ("survival", "survival_", "predict_survival_function"),
    ):
        if getattr(options, name):
            values = np.atleast_1d(parsed(options, name))
            found = getattr(model, method)(X, values, **where)
            columns.update(zip((f"{label}{value:g}" for value in values), found.T, strict=True))
    return columns


def predict(options: Predict) -> None:
    if options.level is None and (options.kind not in (None, "mean") or options.method not in (None, "default")):
        raise ValueError("--kind and --method describe an interval, so they need --level.")
    model = fj.load(options.model)
    table, X, where = inputs.for_predicting(options, model)
    rows = model._read_to_predict(X)
    if hasattr(model, "classes_"):
        columns = _of_classes(model, rows, options)
    elif hasattr(model, "response_names_"):
        parts = zip(model.response_names_, model.estimators_, strict=True)
        columns = {
            f"{column}_{name}": values
            for name, part in parts
            for column, values in _of_numbers(part, rows, options, where).items()
        }
    else:
        columns = _of_numbers(model, rows, options, where)
    result = pd.DataFrame(columns | {"outside": model._diagnosis(rows.curves)["outside"]})
    if ids := inputs.ids_of(table, options):
        result.insert(0, "id" if ids in result else ids, table.text(ids, allow_empty=True))
    print_table(result, options.as_json)
