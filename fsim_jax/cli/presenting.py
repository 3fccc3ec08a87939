"""What `fsim fit` says of a fitted model: its summary, its held-out errors and its report."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import fsim_jax as fj
from fsim_jax.cli.inputs import Measured, Training
from fsim_jax.cli.options import Demo, Fit
from fsim_jax.cli.terminal import records, tell
from fsim_jax.estimators import summary
from fsim_jax.io import files


class Trial(NamedTuple):
    """One response's validation, by "cross_validation" or on the "test" rows, and the names of the rows."""

    response: str
    kind: str
    found: Any
    ids: np.ndarray


def _for_each_response(model: Any, training: Training) -> list[tuple[str, Any]]:
    parts = model.estimators_ if hasattr(model, "response_names_") else [model]
    return list(zip(training.measured.responses, parts, strict=True))


def validations(
    model: Any, training: Training, folds: int | None, tested: tuple[pd.DataFrame, Measured] | None = None
) -> list[Trial]:
    trials = []
    for number, (name, part) in enumerate(_for_each_response(model, training)):
        if folds:
            trials.append(
                Trial(name, "cross_validation", fj.validate(part, training.X, cv=folds), training.measured.ids)
            )
        if tested:
            X, (responses, _, ids, event) = tested
            y = responses.iloc[:, number].to_numpy()
            y = y if event is None else np.rec.fromarrays([event == 1, y], dtype=[("event", bool), ("time", float)])
            trials.append(Trial(name, "test", fj.validate(part, training.X, test=(X, y)), ids))
    return trials


def write_predictions(trials: list[Trial], path: Path) -> None:
    tables = []
    for response, kind, found, ids in trials:
        rows = found.predictions.drop(columns="weight").rename(columns={"model": "prediction"})
        if found.probabilities is not None:
            rows = rows.join(found.probabilities.add_prefix("survival_" if "event" in rows else "probability_"))
        tables.append(pd.DataFrame({"id": ids[rows.index], "response": response, "from": kind}, rows.index).join(rows))
    files.write_text(path, files.csv_text(pd.concat(tables)))
    tell(f"Wrote {path}")


def _facts_of(trial: Trial) -> dict[str, Any]:
    figures, suspects = trial.found.figures, trial.ids[trial.found.suspects.index]
    facts = {"scheme": trial.found.scheme, "figures": records(figures.reset_index(names="method"))}
    if "RPD" in figures:
        facts |= (figures.iloc[:, 0].rename({"ridge": "linear"})[["model", "linear", "constant"]] ** 2).to_dict()
    return facts | {"suspects": [None if pd.isna(name) else name for name in suspects.tolist()]}


def present(model: Any, training: Training, trials: list[Trial], options: Fit | Demo, extra: dict[str, Any]) -> None:
    facts, measured = model.facts() | extra, training.measured
    rows = [*summary.lines(facts, measured.file_rows), *training.notes]
    facts["columns"] = [{"role": role, "columns": text} for role, text in training.notes]
    for trial in trials:
        (facts["parts"][trial.response] if hasattr(model, "response_names_") else facts)[trial.kind] = _facts_of(trial)
    if options.report:
        from fsim_jax.reports.page import Section, page

        sections = [
            Section(name, part, measured.responses[name].to_numpy(), [t[2:] for t in trials if t.response == name])
            for name, part in _for_each_response(model, training)
        ]
        files.write_text(options.report, page(sections, training.X, measured.event, rows))
        tell(f"Wrote {options.report}")
    tables = [f"{t.response}, over {t.found.scheme}:\n{summary.as_text(t.found.figures)}" for t in trials]
    print(json.dumps(facts, indent=2) if options.as_json else "\n\n".join([summary.aligned(rows), *tables]))
