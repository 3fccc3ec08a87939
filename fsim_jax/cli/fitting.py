"""`fsim fit` and `fsim demo`: from the options to a fitted estimator."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fsim_jax as fj
from fsim_jax import _checks
from fsim_jax.cli import inputs, presenting
from fsim_jax.cli.options import Demo, Fit
from fsim_jax.cli.terminal import parsed, tell
from fsim_jax.io import files

_FOLDS = 10
_MODELS = {"single-index": "SingleIndexRegressor", "stack": "StackedRegressor", "survival": "SingleIndexSurvival"}


def _check(options: Fit) -> None:
    """Before any work, so that a long fit is not lost and the data are never overwritten."""
    _checks.one_of("--missing", options.missing, ("error", "drop", "impute"))
    _checks.one_of("--model", options.model, _MODELS)
    if options.cv is not None:
        _checks.whole_number("--cv", options.cv, 2)
    conflicts = {
        "--drift-test takes one --response": options.drift_test and len(options.response) > 1,
        "--event-value needs --event": options.event_value and not options.event,
        "--event has no use with --model stack": options.event and options.model == "stack",
        "--drift-test needs --time": options.drift_test and not options.time,
        "--classify takes no --model, --event or --start": options.classify
        and (options.model != Fit.model or options.event or options.start),
    }
    if problem := next((message for message, applies in conflicts.items() if applies), None):
        raise ValueError(f"{problem}.")
    outputs = [files.check_writable(path) for path in (options.out, options.report, options.held_out) if path]
    if len(set(outputs) - {path.resolve() for path in (options.data, options.test, options.join) if path}) < len(
        outputs
    ):
        raise ValueError("The data, --out, --report and --held-out must be different files.")


def _estimator(options: Fit, training: inputs.Training) -> Any:
    """Each option that was given becomes a parameter, and one that the model lacks is refused."""
    name = "SingleIndexClassifier" if training.measured.has_classes else _MODELS[options.model]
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
    for option, value in settings.items():
        parameter = "time_column" if option == "time" else option
        # A model that drifts is a series already.
        if (
            getattr(options, option) == getattr(Fit, option)
            or value == "error"
            or (option == "time_series" and options.time)
        ):
            continue
        if parameter not in estimator.get_params():
            raise ValueError(f"--{option.replace('_', '-')} has no use with a {type(estimator).__name__}.")
        estimator.set_params(**{parameter: value})
    steps: dict[str, Any] = {name: _ranges(name, getattr(options, name)) for name in ("keep", "drop")} | {
        "scatter": options.scatter and options.scatter.lower(),
        "detrend": options.detrend,
        "savgol": parsed(options, "savgol", number=int),
        "n_basis": options.smooth,
    }
    if options.fill_gaps or options.hold_ends or options.derivative or any(step is not None for step in steps.values()):
        estimator.preprocessor = fj.CurveTransformer(
            derivative=options.derivative, ends=training.source["ends"], **steps
        )
    return estimator.set_params(grid=training.grid)


def _ranges(name: str, texts: list[str] | None) -> list[list[float]] | None:
    try:
        return [[float(low), float(high)] for low, high in (text.split(":") for text in texts)] if texts else None
    except ValueError:
        raise ValueError(f"--{name} takes two positions, as in 1900:2000; found {texts}.") from None


def _fitted(model: Any, training: inputs.Training, options: Fit) -> Any:
    y, arguments = training.measured.responses, {"event": training.measured.event} if options.event else {}
    if y.shape[1] > 1 and (training.measured.has_classes or options.event or options.model == "survival"):
        raise ValueError("Several responses must all be plain numbers. Fit classes and lifetimes one at a time.")
    if options.missing == "drop" and y.isna().any(axis=None):
        # A row with only some of its responses counts for those.
        y, arguments = y.fillna(y.median()), {"weights": y.notna().to_numpy(float)}
    return model.fit(training.X, y if y.shape[1] > 1 else y.iloc[:, 0], groups=training.groups, **arguments)


def _stack_advice(model: Any, training: inputs.Training, options: Fit) -> list[tuple[str, str]]:
    """For a default fit, whether the stack would predict the same rows clearly better."""
    is_plain = type(model) is fj.SingleIndexRegressor and not (options.event or options.linear or options.time_series)
    if not is_plain or options.missing == "impute" or model._leading_model().evidence is None:
        return []
    tell("Trying the stack too, for the report.")
    stack, notes = _fitted(fj.StackedRegressor(model.grid, preprocessor=model.preprocessor), training, options), []
    for name, own, single in zip(training.measured.responses, stack._parts(), model._parts(), strict=True):
        if (ratio := own._clear_gain_over(single)) is not None:
            notes.append(
                ("Advice", f"for {name}, --model stack has about {ratio:.2g} times this fit's held-out squared error")
            )
    return notes


def fit(options: Fit) -> None:
    _check(options)
    training = inputs.for_fitting(options)
    model, extra = _fitted(_estimator(options, training), training, options), {}
    model.source_ = training.source
    if options.out:
        fj.save(model, options.out)
        tell(f"Wrote {options.out}")
    if options.drift_test:
        extra["drift_test"] = test = model.drift_test()._asdict()
        training.notes.append(("Drift test", f"p = {test['p_value']:.3g} against a link that does not drift"))
    tested = inputs.for_testing(options, options.test, model) if options.test else None
    folds = options.cv or (_FOLDS if (options.report or options.held_out) and not options.test else None)
    trials = presenting.validations(model, training, folds, tested)
    if options.held_out:
        presenting.write_predictions(trials, options.held_out)
    if options.report:
        training.notes.extend(_stack_advice(model, training, options))
    presenting.present(model, training, trials, options, extra)


def demo(options: Demo) -> None:
    names = (Path(f"fsim-demo{f'-{number}' if number > 1 else ''}.html") for number in itertools.count(1))
    options.report = options.report or next(name for name in names if not name.exists())
    files.check_writable(options.report)
    tell("Fitting fat content to the Tecator spectra. The first run compiles, and later ones are quick.")
    data = fj.datasets.load_tecator()
    X = pd.DataFrame(data.X, columns=data.grid)
    model = fj.SingleIndexRegressor().fit(X[:160], data.y[:160])
    error = float((1 - model.score(X[160:], data.y[160:])) * data.y[160:].var())
    notes = [
        ("Response", "fat (%)"),
        ("Source", "near-infrared spectra of meat, from a Tecator Infratec Food and Feed Analyzer"),
        ("Test MSE", f"{error:.3g} on the last 55 spectra, whose fat has a variance of {data.y[160:].var():.3g}"),
    ]
    measured = inputs.Measured(pd.DataFrame({"fat (%)": data.y[:160]}), rows := np.arange(1, 161), rows)
    training = inputs.Training(X[:160], measured, notes, {})
    presenting.present(model, training, presenting.validations(model, training, _FOLDS), options, {"test_mse": error})
