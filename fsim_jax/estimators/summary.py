"""A fitted model's facts, as plain values and in plain words."""

from typing import Any

import numpy as np
import pandas as pd

from fsim_jax.core import conditional
from fsim_jax.core.numerics.constants import SMALL_SAMPLE
from fsim_jax.core.numerics.status import Status
from fsim_jax.core.smoothing.bandwidth import UNBOUNDED
from fsim_jax.core.stack import Stack

_METHODS = {
    "auto": "penalised Gauss–Newton",
    "grid": "grid search",
    "refine": "grid search, then gradient descent",
    "pca": "leading eigenfunction of the curves",
    "derivative_pca": "leading eigenfunction of the derivatives",
    "given": "given",
}


_LEAST_WEIGHT_SHOWN = 0.03
_LINES = {"binomial": "logistic", "cox": "proportional hazards, log-linear in the score"}
_CURVES = {"binomial": "free log odds", "cox": "a free log hazard ratio, which may change over follow-up"}


def facts_of(estimator: Any) -> dict[str, Any]:
    observed, used = estimator._response, estimator._response.weights > 0
    facts: dict[str, Any] = {
        "model": type(estimator).__name__,
        "rows": int(np.count_nonzero(observed.weights)),
        "missing_responses": int(observed.missing.sum()),
        "response_mean": getattr(estimator, "response_mean_", None),
        "curves": [
            {"points": len(g), "from": g.min().item(), "to": g.max().item()} for g in estimator._layout.model_grids
        ],
    }
    if (count := len(np.unique(estimator.groups_[used]))) < used.sum():
        facts["groups"] = {"count": count, "source": estimator._leading_model().grouping}
    if steps := estimator._layout.preprocessors and estimator._layout.preprocessors[0]._steps():
        facts["preprocessing"] = steps
    if hasattr(estimator, "classes_"):
        counts = np.bincount(observed.y[used].astype(int), minlength=len(estimator.classes_)).tolist()
        facts["classes"] = dict(zip(map(str, estimator.classes_), counts, strict=True))
    if hasattr(estimator, "estimators_"):
        parts = zip(facts.get("classes") or estimator.response_names_, estimator.estimators_, strict=True)
        return facts | {"parts": {name: _of_model(part) for name, part in parts}}
    return facts | _of_model(estimator)


def _of_model(estimator: Any) -> dict[str, Any]:
    model, event = estimator.model_, estimator._response.event
    if isinstance(model, Stack):
        error = float(model.models[0].scaling.y_scale ** 2 * np.average(model.residuals**2, weights=model.weights))
        members = estimator.members_.reset_index(names="name").to_dict("records")
        return {"members": members, "held_out": {"fit": error}} | _blunders(model.models[0])
    facts = {
        "status": Status(int(model.status)).name.lower(),
        "family": model.family,
        "censored_share": None if event is None else estimator.censored_share_,
        "horizon": float(model.target.horizon) if np.isfinite(model.target.horizon) else None,
    }
    if model.family != "binomial" and np.isfinite(end := conditional.support(model).known_until):
        facts["end_of_follow_up"] = float(end)
    if model.family == "gaussian":
        facts |= _of_regression(estimator) | _blunders(model)
    if (evidence := model.evidence) is not None:
        unit = float(model.scaling.y_scale**2) if model.family == "gaussian" else 0.5
        errors = [unit * float(error) for error in (evidence.error, evidence.line_error, evidence.constant_error)]
        choices = {name: bool(getattr(evidence, name)) for name in ("straight", "resists", "signal")}
        facts["held_out"] = dict(zip(("fit", "line", "constant"), errors, strict=True)) | choices
    if hasattr(estimator, "coef_"):
        rows = zip(
            estimator.coef_names_, estimator.coef_.tolist(), estimator.coef_standard_errors_.tolist(), strict=True
        )
        facts["linear"] = [{"name": name, "coef": coef, "standard_error": error} for name, coef, error in rows]
    return facts


def _blunders(model: Any) -> dict[str, Any]:
    return (
        {}
        if model.blunders is None or not model.blunders.any()
        else {"blunders": np.flatnonzero(model.blunders).tolist()}
    )


def _of_regression(estimator: Any) -> dict[str, Any]:
    model, smoother, observed = estimator.model_, estimator.model_.smoother, estimator._response
    unbounded = smoother.adaptive & (model.link.bandwidth >= UNBOUNDED)
    facts: dict[str, Any] = {
        "censoring": model.censoring if observed.is_censored else None,
        "link": {
            "kernel": smoother.kernels[0].name,
            "degree": smoother.degree,
            "neighbors": estimator.neighbors_,
            "bandwidth": np.asarray(estimator.bandwidth_).tolist(),
            "adaptive": smoother.adaptive,
            "linear": bool(unbounded[0]) and smoother.degree == 1,
            "quadratic": bool(unbounded[0]) and smoother.degree == 2,
        },
    }
    if model.index is None:
        return facts | {"metric": estimator.metric}
    sizes = {
        "coefficients": model.features.size - (model.evidence is not None and len(model.sample.y) <= SMALL_SAMPLE),
        "candidates": None if model.candidates is None else len(model.candidates),
    }
    facts["index"] = {"method": model.method, "count": smoother.n_indices, **sizes}
    if smoother.timed:
        facts["drift"] = {"time_bandwidth": None if unbounded[-1] else estimator.time_bandwidth_, "cv": estimator.cv}
    return facts


def _link(link: dict[str, Any]) -> str:
    if link["linear"]:
        return "a straight line"
    if link["quadratic"]:
        return "one quadratic (the data show no further curvature)"
    shape = f"local {('constant', 'linear', 'quadratic')[link['degree']]}, {link['kernel']} kernel"
    if link["neighbors"] is not None:
        return f"{shape}, {link['neighbors']} neighbours"
    widths = ", ".join(f"{h:.3g}" for h in np.ravel(link["bandwidth"]))
    return f"{shape}, bandwidth {widths}" + ", wider where scores are sparse" * link["adaptive"]


def lines(facts: dict[str, Any], file_rows: Any = None) -> list[tuple[str, str]]:
    """Pairs of a heading and its text. `file_rows` numbers the rows as their file does."""
    curves = "; ".join(f"{c['points']} points from {c['from']:g} to {c['to']:g}" for c in facts["curves"])
    rows = [("Model", facts["model"]), ("Data", f"{facts['rows']:,} rows; {curves}")]
    if steps := facts.get("preprocessing"):
        rows.append(("Preprocessing", "; ".join(steps)))
    if (missing := facts["missing_responses"]) and "parts" not in facts:
        rows.append(("Missing", f"{missing:,} responses imputed; mean response {facts['response_mean']:.5g}"))
    if groups := facts.get("groups"):
        source = (
            "as given"
            if groups["source"] == "given"
            else "recognised as replicates; pass groups= (--group) to set them"
        )
        rows.append(("Groups", f"{groups['count']:,}, each held out whole, {source}"))
    if classes := facts.get("classes"):
        rows.append(("Classes", ", ".join(f"{label} ({count:,})" for label, count in classes.items())))
    if "parts" not in facts:
        return rows + _model_lines(facts, file_rows)
    for name, part in facts["parts"].items():
        rows += [(f"{name}: {heading.lower()}", text) for heading, text in _model_lines(part, file_rows)]
    return rows


def _model_lines(facts: dict[str, Any], file_rows: Any) -> list[tuple[str, str]]:
    rows, held_out = _blunder_lines(facts.get("blunders"), file_rows), facts.get("held_out", {})
    if "members" in facts:
        text = "{weight:.0%} {name} (held-out mean squared error {error:.4g})"
        rows += [
            ("Member", text.format(**member)) for member in facts["members"] if member["weight"] >= _LEAST_WEIGHT_SHOWN
        ]
        return [
            *rows,
            ("Held out", f"mean squared error {held_out['fit']:.4g}, of the blend of {len(facts['members'])} members"),
        ]
    if (family := facts["family"]) == "gaussian":
        rows += _regression_lines(facts)
    else:
        rows.append(("Link", (_LINES if held_out["straight"] else _CURVES)[family]))
    if held_out:
        errors = " {fit:.4g}, where a line has {line:.4g} and a constant {constant:.4g}".format(**held_out)
        rows.append(("Held out", ("mean squared error" if family == "gaussian" else "log loss") + errors))
    if held_out and not held_out["signal"]:
        rows.append(("No signal", "the fit predicts no better than a constant, as far as these rows can show"))
    if facts["censored_share"] is not None:
        method = f", handled by the {facts['censoring'].replace('_', ' ')} method" if facts.get("censoring") else ""
        rows.append(("Censoring", f"{facts['censored_share']:.0%} of rows censored{method}"))
    rows += [("Estimates", estimand(family, facts["horizon"]))] * (family != "binomial")
    if (end := facts.get("end_of_follow_up")) is not None:
        rows.append(
            ("Follow-up", f"ends at {end:.5g}. A quantile or a bound on Y past that is unknown, and given as infinite")
        )
    kept = [term for term in facts.get("linear", []) if term["coef"] or term["standard_error"]]
    rows += [("Linear", "{name}: {coef:.4g} (standard error {standard_error:.2g})".format(**term)) for term in kept]
    if dropped := len(facts.get("linear", [])) - len(kept):
        rows.append(("Linear", f"{dropped} more dropped by the sparsity penalty"))
    return rows


def estimand(family: str, horizon: float | None) -> str:
    if family == "cox":
        return "a risk score, the log hazard ratio: higher means sooner"
    if horizon is None:
        return "the mean of the response, with no horizon"
    return f"the restricted mean E[min(Y, {horizon:.5g})]: lifetimes past that horizon count as ending there"


def _blunder_lines(blunders: list[int] | None, file_rows: Any) -> list[tuple[str, str]]:
    rows = []
    if blunders:
        numbers, where = (blunders, "counting from 0") if file_rows is None else (file_rows[blunders], "of the file")
        listed = ", ".join(map(str, numbers[:10])) + f" and {len(blunders) - 10:,} more" * (len(blunders) > 10)
        named = f"row{'s' * (len(blunders) > 1)} {listed} ({where})"
        rows.append(("Blunders", f"left out, for a response or time far from all others: {named}"))
    return rows


def _regression_lines(facts: dict[str, Any]) -> list[tuple[str, str]]:
    rows, held_out = [], facts.get("held_out", {})
    if held_out.get("straight"):
        rows.append(("Index", "a blend of ridge regressions"))
    elif index := facts.get("index"):
        text = _METHODS[index["method"]] + (f" over {index['candidates']:,} candidates" if index["candidates"] else "")
        size = f", {index['coefficients']} coefficients" if index["method"] in ("auto", "grid", "refine") else ""
        ending = "; stopped at its limit of steps" * (facts["status"] == "out_of_steps")
        rows.append(("Index" if index["count"] == 1 else f"{index['count']} indices", text + size + ending))
    else:
        rows.append(("Distance", facts["metric"]))
    rows.append(("Link", _link(facts["link"]) + "; outliers are resisted" * held_out.get("resists", False)))
    if drift := facts.get("drift"):
        width = drift["time_bandwidth"]
        text = "none found" if width is None else f"time bandwidth {width:.3g} of the span, by {drift['cv']} CV"
        rows.append(("Drift", text))
    return rows


def as_text(figures: pd.DataFrame) -> str:
    return figures.to_string(float_format="{:.4g}".format, na_rep="")


def aligned(rows: list[tuple[str, str]]) -> str:
    width = max(len(heading) for heading, _ in rows)
    return "\n".join(f"{heading:<{width}}  {text}" for heading, text in rows)
