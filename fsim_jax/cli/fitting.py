"""`fsim fit` and `fsim demo`: from the options to an estimator, and from that to a summary and a report."""

import dataclasses
import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fsim_jax as fj
from fsim_jax import _checks
from fsim_jax.cli import inputs
from fsim_jax.cli.options import Demo, Fit
from fsim_jax.cli.terminal import parsed, records, tell
from fsim_jax.estimators import summary
from fsim_jax.io import files

_REPORT_FOLDS = 10
_MODELS = {"single-index": "SingleIndexRegressor", "survival": "SingleIndexSurvival"}


def _check(options: Fit) -> None:
    """Before any work, so that a long fit is not lost and the data are never overwritten."""
    _checks.one_of("--missing", options.missing, ("error", "drop", "impute"))
    _checks.one_of("--model", options.model, _MODELS)
    if options.cv is not None:
        _checks.whole_number("--cv", options.cv, 2)
    conflicts = {
        f"--response is given {len(options.response)} times. Fit one response at a time": len(options.response) > 1,
        "--event-value needs --event": options.event_value and not options.event,
        "--drift-test needs --time": options.drift_test and not options.time,
        "--classify takes no --model, --event or --start": options.classify
        and (options.model != Fit.model or options.event or options.start),
    }
    if problem := next((message for message, applies in conflicts.items() if applies), None):
        raise ValueError(f"{problem}.")
    outputs = [files.check_writable(path) for path in (options.out, options.report) if path]
    if len({options.data.resolve(), *outputs}) <= len(outputs):
        raise ValueError("The data, --out and --report must be different files.")


def _estimator(options: Fit, training: inputs.Training) -> Any:
    """Each option that was given becomes a parameter, and one that the model lacks is refused."""
    name = "SingleIndexClassifier" if training.has_classes else _MODELS[options.model]
    estimator = getattr(fj, "TimeVarying" + name if options.time and name == "SingleIndexRegressor" else name)()
    horizon = parsed(options, "horizon", "auto", "none")
    settings = {name: getattr(options, name) for name in ("index", "basis", "n_basis", "degree", "kernel", "censoring")}
    settings |= {
        "n_indices": parsed(options, "n-indices", "auto", number=int),
        "bandwidth": parsed(options, "bandwidth", "auto", "cv"),
        "neighbors": parsed(options, "neighbors", "cv", number=int),
        "horizon": None if horizon == "none" else horizon,
        "linear": training.linear,
        "sparsity": parsed(options, "sparsity", "auto"),
        "missing": "impute" if options.missing == "impute" else "error",
        "time_series": options.time_series,
        "time": options.time,
    }
    defaults = {field.name: field.default for field in dataclasses.fields(Fit)}
    for option, value in settings.items():
        parameter = "time_column" if option == "time" else option
        # A model that drifts is a series already.
        if (
            getattr(options, option) == defaults[option]
            or value == "error"
            or (option == "time_series" and options.time)
        ):
            continue
        if parameter not in estimator.get_params():
            raise ValueError(f"--{option.replace('_', '-')} has no use with a {type(estimator).__name__}.")
        estimator.set_params(**{parameter: value})
    if options.fill_gaps or options.hold_ends or options.smooth is not None or options.derivative:
        steps = {"n_basis": options.smooth, "derivative": options.derivative, "ends": training.source["ends"]}
        estimator.set_params(preprocessor=fj.CurveTransformer(**steps))
    return estimator.set_params(grid=training.grid)


def _present(model: Any, training: inputs.Training, options: Fit | Demo, folds: int | None, **extra: Any) -> None:
    facts = model.facts() | extra
    rows, tables = [*summary.lines(facts, training.file_rows), *training.notes], []
    facts["columns"] = [{"role": role, "columns": text} for role, text in training.notes]
    if folds or options.report:
        found = fj.validate(model, training.X, cv=folds or _REPORT_FOLDS)
        facts["cross_validation"] = {
            "scheme": found.scheme,
            "figures": records(found.figures.reset_index(names="method")),
        }
        if "RMSECV" in found.figures:
            squares = found.figures["RMSECV"].rename({"ridge": "linear"}) ** 2
            facts["cross_validation"] |= squares[["model", "linear", "constant"]].to_dict()
        tables.append(f"Held out, over {found.scheme}:\n{summary.as_text(found.figures)}")
        if options.report:
            from fsim_jax.reports.page import Section, page

            section = Section(dict(training.notes)["Response"], model, training.y, found)
            files.write_text(options.report, page([section], training.X, training.event, rows))
            tell(f"Wrote {options.report}")
    print(json.dumps(facts, indent=2) if options.as_json else "\n\n".join([summary.aligned(rows), *tables]))


def fit(options: Fit) -> None:
    _check(options)
    training = inputs.for_fitting(options)
    model, extra = _estimator(options, training), {}
    model.fit(training.X, training.y, groups=training.groups, **{"event": training.event} if options.event else {})
    model.source_ = training.source
    if options.out:
        fj.save(model, options.out)
        tell(f"Wrote {options.out}")
    if options.drift_test:
        extra["drift_test"] = test = model.drift_test()._asdict()
        training.notes.append(("Drift test", f"p = {test['p_value']:.3g} against a link that does not drift"))
    _present(model, training, options, options.cv, **extra)


def demo(options: Demo) -> None:
    names = (Path(f"fsim-demo{f'-{number}' if number > 1 else ''}.html") for number in itertools.count(1))
    options.report = options.report or next(name for name in names if not name.exists())
    files.check_writable(options.report)
    tell("Fitting fat content to the Tecator spectra. The first run compiles, and later ones are quick.")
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
