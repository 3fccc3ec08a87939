"""Saving a fitted model as .npz: plain arrays and one JSON description, with no pickle."""

import dataclasses
import json
import os
import zipfile
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from fsim_jax import __version__
from fsim_jax.core import fitting, model, selection, stack
from fsim_jax.core.index import features, kernel_ridge, problem, scoring
from fsim_jax.core.inference import hazard
from fsim_jax.core.response import censoring
from fsim_jax.core.smoothing import bandwidth, kernels, link, mesh, smoother
from fsim_jax.estimators import (
    classifier,
    functional_kernel,
    layout,
    novelty,
    preprocessing,
    response,
    single_index,
    stacked,
    survival,
    time_varying,
)
from fsim_jax.estimators.base import CurveEstimator
from fsim_jax.io import files, format_1

FORMAT = "fsim_jax model"
VERSION = 2
"""docs/model-format.md lists every name below, with each record's fields. To change one, raise the version, add a
migration like `format_1`, and store files of the old format in tests/fixtures."""

RECORDS: dict[str, Any] = {
    record.__name__: record
    for record in (
        *(model.Model, model.Clock, fitting.Index, features.Features, censoring.Target, bandwidth.Choice),
        *(problem.Sample, problem.Scaling, problem.Estimate, selection.Evidence, hazard.Hazard, scoring.Surface),
        *(link.TabulatedLink, link.PlainLink, mesh.Axis, smoother.Smoother, kernels.Kernel),
        *(stack.Stack, kernel_ridge.KernelRidges, novelty.Screen),
        *(layout.Layout, layout.Covariate, response.Response, functional_kernel.Embedding),
    )
}
_ESTIMATORS: dict[str, Any] = {
    estimator.__name__: estimator
    for estimator in (
        preprocessing.CurveTransformer,
        functional_kernel.FunctionalKernelRegressor,
        classifier.SingleIndexClassifier,
        single_index.SingleIndexRegressor,
        stacked.StackedRegressor,
        survival.SingleIndexSurvival,
        time_varying.TimeVaryingSingleIndexRegressor,
    )
}
_PUBLIC = ("model", "n_features_in", "feature_names_in", "coef", "coef_names", "imputed_response", "response_mean")
ATTRIBUTES = (
    {
        field: f"{field}_"
        for field in (*_PUBLIC, "classes", "estimators", "response_names", "source", "grid", "input_grid", "reference")
    }
    | {field: f"_{field}" for field in ("layout", "response", "time_kind", "embedding", "screen", "segments")}
    | {"output": "_sklearn_output_config"}
)
"""Where an estimator keeps each fitted field of the file."""

_DAMAGE = (zipfile.BadZipFile, LookupError, TypeError, ValueError, EOFError, AttributeError, RuntimeError, OSError)


def _encode(value: Any, path: str, arrays: dict[str, np.ndarray]) -> Any:
    def each(items: dict[Any, Any]) -> dict[str, Any]:
        return {name: _encode(item, f"{path}.{name}".lstrip("."), arrays) for name, item in items.items()}

    kind = type(value).__name__
    if isinstance(value, np.ndarray | np.generic | jax.Array | pd.Index | pd.Series | pd.DataFrame | range):
        array = np.asarray(value)
        if array.dtype.kind in "OUS":
            return {"labels": array.tolist()} if array.ndim else array.item()
        arrays[path] = array
        return {"array": path}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.dtype | type):
        return np.dtype(value).name
    if RECORDS.get(kind) is type(value):
        return {"record": kind, "fields": each(vars(value) if dataclasses.is_dataclass(value) else value._asdict())}
    if _ESTIMATORS.get(kind) is type(value):
        # These two are code, which a model file never holds, and have no part in a prediction.
        parameters = {name: item for name, item in value.get_params(False).items() if name not in ("optimizer", "loss")}
        fitted = {field: vars(value)[name] for field, name in ATTRIBUTES.items() if name in vars(value)}
        return {"estimator": kind} | each({"parameters": parameters, "fitted": fitted})
    if isinstance(value, dict):
        return {"dict": each(value)}
    if isinstance(value, list | tuple):
        items = list(each(dict(enumerate(value))).values())
        return items if isinstance(value, list) else {"tuple": items}
    if callable(value):
        raise ValueError("A model with a kernel of your own cannot be saved, as a model file holds no code.")
    raise ValueError(f"A {kind} cannot be saved: a model file holds only fsim_jax's own estimators and plain data.")


def _estimator(kind: str, parameters: dict[str, Any], fitted: dict[str, Any]) -> Any:
    """A parameter that was a NumPy number comes back as a plain one."""
    plain = {name: value.item() if getattr(value, "shape", None) == () else value for name, value in parameters.items()}
    estimator = _ESTIMATORS[kind](**plain)
    vars(estimator).update({ATTRIBUTES[field]: value for field, value in fitted.items()})
    return estimator


def _decode(node: Any, arrays: Any, record: Callable[[str, dict[str, Any]], Any]) -> Any:
    def each(items: dict[Any, Any]) -> dict[str, Any]:
        return {name: _decode(item, arrays, record) for name, item in items.items()}

    match node:
        case list():
            return [_decode(item, arrays, record) for item in node]
        case {"array": name}:
            return arrays[name]
        case {"labels": labels}:
            return np.array(labels, dtype=object)
        case {"tuple": items}:
            return tuple(_decode(items, arrays, record))
        case {"dict": items}:
            return each(items)
        case {"record": kind, "fields": fields}:
            return record(kind, each(fields))
        case {"estimator": kind, "state": state}:
            return _estimator(kind, *format_1.migrate(each(state), _ESTIMATORS[kind]().get_params(False)))
        case {"estimator": kind, **parts}:
            return _estimator(kind, **each(parts))
    return node


def save(model: CurveEstimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator. Like any kernel model, it holds its training responses and the curves' basis scores.

    Parameters
    ----------
    model : estimator
        Its `optimizer` and `loss` are left out, and a `kernel` that is a function is refused: a file holds no code.
    path : str or path
        Used exactly as given. An existing file is replaced only by a complete one.
    """
    if not isinstance(model, CurveEstimator):
        raise ValueError(f"save takes a fitted fsim_jax estimator; found {type(model).__name__}.")
    check_is_fitted(model)
    arrays: dict[str, Any] = {}
    description = {"format": FORMAT, "version": VERSION, "written_by": __version__, "model": _encode(model, "", arrays)}
    with files.replacing(path) as file:
        np.savez(file, description=np.frombuffer(json.dumps(description).encode(), np.uint8), **arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator that `save` wrote, in this release or an earlier one. Nothing in the file is ever run.

    Parameters
    ----------
    path : str or path
        A truncated, foreign or newer file is refused.

    Returns
    -------
    estimator
        Fitted, and ready to predict.
    """
    readers = {1: format_1.record, VERSION: lambda kind, fields: RECORDS[kind](**fields)}
    with open(path, "rb") as file:
        try:
            arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
            description = json.loads(arrays["description"].tobytes())
            version = description["version"] if description["format"] == FORMAT else None
            found = _decode(description["model"], arrays, readers[version]) if version in readers else None
        except _DAMAGE as error:
            raise ValueError(f"{path} is not an fsim_jax model, or is truncated or damaged.") from error
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"{path} has the newer model format version {version}, and this release reads up to {VERSION}. "
            "Upgrade fsim_jax."
        )
    if not (isinstance(found, CurveEstimator) and found.__sklearn_is_fitted__()):
        raise ValueError(f"{path} is not an fsim_jax model.")
    return found
