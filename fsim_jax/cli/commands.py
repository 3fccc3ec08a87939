"""What the commands do."""

import itertools
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fsim_jax as fj
from fsim_jax import _checks
from fsim_jax.cli import device_check, inputs
from fsim_jax.cli.options import Check, Cut, Demo, Fit, Predict, Study
from fsim_jax.estimators import summary
from fsim_jax.io import files

_REPORT_FOLDS = 10


def _tell(message: str) -> None:
    print(message, file=sys.stderr)


def _parsed(options: Fit | Predict, name: str, *words: str, number: type = float) -> Any:
    """An option that takes one of the words, a number, or numbers with commas."""
    text = getattr(options, name.replace("-", "_"))
    if text is None or text.lower() in words:
        return text and text.lower()
    try:
        values = [number(part) for part in text.split(",")]
    except ValueError:
        raise ValueError(f"--{name} takes {' or '.join([*words, 'numbers'])}; found {text!r}.") from None
    return values[0] if len(values) == 1 else values


def _estimator(options: Fit, training: inputs.Training) -> Any:
    horizon = _parsed(options, "horizon", "auto", "none")
    settings: dict[str, Any] = {
        **{name: getattr(options, name) for name in ("index", "basis", "n_basis", "degree", "censoring")},
        "grid": training.grid,
        "n_indices": _parsed(options, "n-indices", "auto", number=int),
        "bandwidth": _parsed(options, "bandwidth", "auto", "cv"),
        "horizon": None if horizon == "none" else horizon,
        "linear": training.linear,
        "sparsity": _parsed(options, "sparsity", "auto"),
        "missing": "impute" if options.missing == "impute" else "error",
    }
    if options.kernel:
        settings["kernel"] = options.kernel
    if options.fill_gaps or options.hold_ends or options.smooth is not None or options.derivative:
        settings["preprocessor"] = fj.CurveTransformer(
            n_basis=options.smooth, derivative=options.derivative, ends=training.source["ends"]
        )
    if options.time:
        return fj.TimeVaryingSingleIndexRegressor(time_column=options.time, **settings)
    neighbors = _parsed(options, "neighbors", "cv", number=int)
    return fj.SingleIndexRegressor(neighbors=neighbors, time_series=options.time_series, **settings)


def _present(model: Any, training: inputs.Training, options: Fit | Demo, folds: int | None, **extra: Any) -> None:
    facts = model.facts() | extra
    rows = [*summary.lines(facts, training.file_rows), *training.notes]
    facts["columns"] = [{"role": role, "columns": text} for role, text in training.notes]
    if folds or options.report:
        from fsim_jax.estimators.evaluation import compare

        errors = compare(model, training.X, folds or _REPORT_FOLDS)
        facts["cross_validation"] = errors._asdict()
        if options.report:
            from fsim_jax.reports.page import page

            name = dict(training.notes)["Response"]
            files.write_text(options.report, page(model, training.X, training.y, training.event, name, rows, errors))
            _tell(f"Wrote {options.report}")
        against = f"ridge regression {errors.linear:.4g}, a constant {errors.constant:.4g}"
        rows.append(("Held-out MSE", f"{errors.model:.4g} over {errors.scheme} ({against})"))
    print(json.dumps(facts, indent=2) if options.as_json else summary.aligned(rows))


def fit(options: Fit) -> None:
    _checks.one_of("--missing", options.missing, ("error", "drop", "impute"))
    if options.cv is not None:
        _checks.whole_number("--cv", options.cv, 2)
    if options.time and options.neighbors:
        raise ValueError("--neighbors has no use with --time.")
    if len(options.response) > 1:
        raise ValueError(f"--response is given {len(options.response)} times. Fit one response at a time.")
    if options.event_value and not options.event:
        raise ValueError("--event-value needs --event.")
    if options.drift_test and not options.time:
        raise ValueError("--drift-test needs --time.")
    # Before any work, so that a long fit is not lost and the data are never overwritten.
    outputs = [files.check_writable(path) for path in (options.out, options.report) if path]
    if len({options.data.resolve(), *outputs}) <= len(outputs):
        raise ValueError("The data, --out and --report must be different files.")
    training = inputs.for_fitting(options)
    model = _estimator(options, training).fit(training.X, training.y, event=training.event, groups=training.groups)
    model.source_, extra = training.source, {}
    if options.out:
        fj.save(model, options.out)
        _tell(f"Wrote {options.out}")
    if options.drift_test:
        extra["drift_test"] = test = model.drift_test()._asdict()
        training.notes.append(("Drift test", f"p = {test['p_value']:.3g} against a link that does not drift"))
    _present(model, training, options, options.cv, **extra)


def demo(options: Demo) -> None:
    names = (Path(f"fsim-demo{f'-{number}' if number > 1 else ''}.html") for number in itertools.count(1))
    options.report = options.report or next(name for name in names if not name.exists())
    files.check_writable(options.report)
    _tell("Fitting fat content to the Tecator spectra. The first run compiles, and later ones are quick.")
    data = fj.datasets.load_tecator()
    X = pd.DataFrame(data.X, columns=data.grid)
    model = fj.SingleIndexRegressor().fit(X[:160], data.y[:160])
    error = float(np.mean((model.predict(X[160:]) - data.y[160:]) ** 2))
    notes = [
        ("Response", "fat (%)"),
        ("Source", "near-infrared spectra of meat, from a Tecator Infratec Food and Feed Analyzer"),
        ("Test MSE", f"{error:.3g} on the last 55 spectra, whose fat has a variance of {data.y[160:].var():.3g}"),
    ]
    _present(model, inputs.Training(X[:160], data.y[:160], notes, {}), options, _REPORT_FOLDS, test_mse=error)


def check(options: Check) -> None:
    _tell(f"{device_check.describe()} The first run has to compile.")
    outcomes = device_check.outcomes()
    if options.as_json:
        print(json.dumps({"device": device_check.describe(), "trials": [row._asdict() for row in outcomes]}, indent=2))
    else:
        print(pd.DataFrame(outcomes).dropna(axis=1).to_markdown(index=False, floatfmt=".3g"))
    if wrong := [row.work for row in outcomes if row.agrees is False]:
        raise ValueError(f"The device disagrees with the CPU on: {'; '.join(wrong)}. Use JAX_PLATFORMS=cpu for now.")


def _print_table(table: pd.DataFrame, as_json: bool = False) -> None:
    records = table.astype(object).where(table.notna(), None).to_dict("records") if as_json else None
    sys.stdout.write(json.dumps(records) + "\n" if as_json else files.csv_text(table))


def predict(options: Predict) -> None:
    if options.level is None and (options.kind != "mean" or options.method != "default"):
        raise ValueError("--kind and --method describe an interval, so they need --level.")
    model = fj.load(options.model)
    table, X, where = inputs.for_predicting(options, model)
    columns = {"prediction": model.predict(X, **where)}
    if options.level is not None:
        bounds = model.predict_interval(X, options.level, options.kind, method=options.method, **where)
        columns["lower"], columns["upper"] = bounds.T
    extras = {"quantiles": ("q", model.predict_quantiles), "survival": ("survival_", model.predict_survival_function)}
    for name, (label, method) in extras.items():
        if getattr(options, name):
            values = np.atleast_1d(_parsed(options, name))
            columns.update(zip((f"{label}{value:g}" for value in values), method(X, values, **where).T, strict=True))
    result = pd.DataFrame(columns)
    if ids := options.id_column or (table.long[0] if table.long else None):
        result.insert(0, "id" if ids in result else ids, table.text(ids, allow_empty=True))
    if np.isfinite(model.horizon_):
        _tell(f"Predictions are of the restricted mean E[min(Y, {model.horizon_:.5g})].")
    _print_table(result, options.as_json)


def cut(options: Cut) -> None:
    values, times = inputs.open_table(options).series(options.time, options.value)
    period = int(options.period) if options.period.isdigit() else options.period.lower()
    cuts = fj.cut_series(values, times, period, summary=options.summary, n_points=options.points, change=options.change)
    curves = pd.DataFrame(cuts.X, columns=np.arange(1, len(cuts.grid) + 1))
    passed = f"{cuts.missing_values:,} empty values and {cuts.skipped_periods:,} incomplete periods"
    _tell(f"{len(curves):,} curves of {len(cuts.grid)} points; passed over {passed}.")
    _print_table(pd.DataFrame({"time": cuts.time, "next": cuts.y}).join(curves))


def study(options: Study) -> None:
    settings = {name: getattr(options, name) for name in ("quick", "data", "scheduler", "chunk", "memory")}
    table = fj.run_study(options.config, options.out, **settings)
    _tell(f"Wrote {options.out / 'summary.csv'}")
    _print_table(table, options.as_json)
