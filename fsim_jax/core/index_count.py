"""How many indices the data support. The choice changes the model's shapes, so it runs outside any transformation."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fsim_jax.core import model, selection
from fsim_jax.core.fitting import Settings
from fsim_jax.core.index.descent import footprint
from fsim_jax.core.model import Model
from fsim_jax.core.numerics import constants
from fsim_jax.core.numerics.chunks import map_steps
from fsim_jax.core.numerics.compilation import namespace
from fsim_jax.core.response import groups


def held_out_residuals(fitted: Model, settings: Settings, folds: Any, count: int = constants.FOLDS) -> Any:
    """On the common scale, from whole refits without each of the first `count` folds."""
    sample, features, size = fitted.sample, fitted.features, fitted.features.size
    linear = features.linear_centre[None] + features.linear_scale[None] * sample.columns[:, size:]
    settings = settings._replace(
        horizon=fitted.target.horizon, grouping=settings.grouping.replace("recognised", "given")
    )

    def without(fold: Any) -> Any:
        part = model.fit(sample._replace(weights=sample.weights * (folds != fold)), features, settings)
        scores = sample.columns[:, :size] @ (part.estimate.coef * part.index.scale[None])
        return model.predict(
            part, model.Query(scores + model.scores_of(part, features.centre)[None], sample.time, linear)
        )

    predictions = map_steps(without, count, footprint(model.problem_of(fitted), fitted.smoother))
    held_out = predictions[namespace().minimum(folds, count - 1), np.arange(len(folds))]
    return ((fitted.target.y - held_out) / fitted.scaling.y_scale).astype(sample.columns.dtype)


def choose(single: Model, prepare: Callable[[int], tuple[Any, Any, Any]], most: int) -> Model:
    """Add an index while whole refits, search included, predict held-out groups better beyond doubt."""
    labels, weights, best, current = single.sample.groups, single.target.weights, single, None
    ranks = (
        labels if single.grouping == "blocks" else groups.ranks(single.sample.columns, single.target.y, weights, labels)
    )
    for count in range(1, most + 1):
        if count == 1 and single.evidence is not None:
            current = single.evidence.residuals
            continue
        sample, features, settings = prepare(count)
        richer = model.fit(sample, features, settings)
        residuals = held_out_residuals(richer, settings, ranks % constants.FOLDS)
        if current is not None and selection.gain(residuals, current, weights, labels) <= constants.SIGNAL:
            break
        best, current = richer, residuals
    return best
