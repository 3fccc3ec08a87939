"""The one model, its fit and its prediction."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from fsim_jax.core import families, fitting, selection
from fsim_jax.core.fitting import Fitter, Settings
from fsim_jax.core.index.problem import Problem, Sample
from fsim_jax.core.numerics import padding, weighted
from fsim_jax.core.numerics.chunks import over_row_blocks
from fsim_jax.core.numerics.compilation import branch, namespace, remembered, repeat
from fsim_jax.core.numerics.constants import SMALL_SAMPLE
from fsim_jax.core.numerics.status import Status
from fsim_jax.core.response import screening
from fsim_jax.core.response.censoring import Target
from fsim_jax.core.smoothing import link
from fsim_jax.core.smoothing.smoother import Smoother

_ALTERNATIONS = 2


class Clock(NamedTuple):
    """Maps times to u in (0, 1], so that T evenly spaced ones become t/T."""

    last: Any
    span: Any

    def rescale(self, times: Any) -> Any:
        return 1 + (times - self.last) / self.span


class Query(NamedTuple):
    """New rows. `scores` are ⟨θ, X⟩, or the rows themselves where there is no index. `time` is rescaled."""

    scores: Any
    time: Any = None
    linear: Any = None
    curves: Any = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A fitted model: a pytree with one link, which predictions, intervals, plots and files all read.

    `fit` returns it, and an estimator holds it as `model_`. Its parts are those of a model file.

    Attributes
    ----------
    status : scalar array
        A `Status`: whether the search for the index converged.
    index : Index
        `theta` is θ on the grid, one index a column, with unit L2 norm.
    link : TabulatedLink or PlainLink
        The default's table on a mesh, or the rows and the bandwidth of a plain kernel smoother.
    choice : Choice or None
        The cross-validation criterion for each candidate and bandwidth, in the data's units. Only for "gaussian".
    target : Target
        The response that was smoothed, its weights, and the `horizon` of the restricted mean.
    sample : Sample
        The training rows, padded with rows of weight 0.
    features : Features
        The basis and the quadrature that turn curves into the sample's columns.
    scaling : Scaling
        The shifts and scales of the common scale.
    estimate : Estimate
        The coefficients and their penalty, on that scale.
    candidates : array or None
        The coefficients that a grid search tried.
    smoother : Smoother
        The link's kernels and degree. Static.
    evidence : Evidence or None
        What the default chose, with the held-out errors of the fit, the line and a constant.
    limits : array of shape (2,)
        The bounds of the response, within which the mean and its intervals stay.
    method, censoring, grouping : str
        How the index was found, how censored times were treated, and where the sample's groups came from. Static.
    blunders : array of bool, or None
        The rows of X that were left out for a response or a time far from all the others.
    clock : Clock or None
        Rescales time, in a model that drifts.
    order : array or None
        There, the row of X that each of the sample's rows came from.
    family : str
        The link is the mean for "gaussian", the log odds for "binomial" and the log hazard ratio for "cox". Static.
    hazard : Hazard or None
        For "cox", the baseline hazard and how the ratio changes over follow-up.
    """

    status: Any
    index: Any
    link: Any
    choice: Any
    target: Target
    sample: Sample
    features: Any
    scaling: Any
    estimate: Any
    candidates: Any
    evidence: Any
    limits: Any
    smoother: Smoother = dataclasses.field(metadata={"static": True})
    method: str = dataclasses.field(metadata={"static": True})
    censoring: str = dataclasses.field(metadata={"static": True})
    grouping: str = dataclasses.field(metadata={"static": True})
    blunders: Any = None
    clock: Any = None
    order: Any = None
    family: str = dataclasses.field(default="gaussian", metadata={"static": True})
    hazard: Any = None


def in_time_order(times: Any, curves: Any, y: Any, weights: Any, centre: Any) -> tuple[Clock, Any]:
    """The clock of the rows that count, and an order that puts them first, by time."""
    xp, present = namespace(), weights > 0
    last = xp.where(present, times, -np.inf).max()
    ranked, times = xp.sort(xp.where(present, times, last)), xp.where(present, times, np.inf)
    gaps = (ranked[1:] > ranked[:-1]).sum()

    def breaking_ties() -> Any:
        # Tied rows go in an order that their curves fix, and that says nothing of their responses.
        sizes = xp.concatenate(over_row_blocks(lambda rows: ((curves[rows] - centre[None]) ** 2).sum(axis=1), curves))
        return xp.lexsort((y, (997 * sizes * weights.sum() / (weights @ sizes)).round(8) % 1, times))

    order = branch(gaps + 1 < present.sum(), breaking_ties, lambda: xp.argsort(times, stable=True))
    return Clock(last, (last - ranked[0]) * (gaps + 1) / gaps), order


def _status(estimate: Any, total: Any) -> Any:
    xp = namespace()
    return xp.where(xp.isfinite(total), estimate.status if estimate else Status.CONVERGED, Status.NOT_FINITE).astype(
        np.int32
    )


def _by_likelihood(fitter: Fitter, horizon: Any) -> Model:
    (sample, features, _, settings), found = fitter, families.choose(fitter, horizon)
    index, limits = (
        fitting.describe_index(features, found.estimate, "auto"),
        np.array([-np.inf, np.inf], sample.y.dtype),
    )
    status = _status(found.estimate, found.evidence.error + index.theta.sum())
    parts = (status, index, found.link, None, found.target, sample, features, found.scaling, found.estimate, None)
    static = (settings.smoother, settings.method, settings.censoring, settings.grouping)
    return Model(*parts, found.evidence, limits, *static, family=settings.family, hazard=found.hazard)


def fit(sample: Sample, features: Any, settings: Settings) -> Model:
    """Find what to smooth, then the index, then the link. Under censoring the first two alternate.

    The default's curved index must then beat a line on held-out rows.
    """
    xp, method, large = namespace(), settings.method, len(sample.y) > SMALL_SAMPLE
    sample = sample._replace(weights=sample.weights * (weighted.count(sample.weights) / sample.weights.sum()))
    target, timeline = fitting.first_target(sample, settings.horizon, settings.censoring)
    fitter = Fitter.of(sample, features, target, settings)
    if settings.family != "gaussian":
        return _by_likelihood(fitter, target.horizon)
    estimate, choice = fitter.find_index(target, None)

    # The default search saw only a subsample of many rows, so it owes them one more round.
    rounds: Any = int(large and method == "auto")
    imputes = timeline is not None and settings.censoring == "doubly_robust"
    if timeline is not None and imputes and method != "none" and settings.rule.criterion != "likelihood":
        rounds = xp.where((~timeline.event & (timeline.weights > 0)).any(), 1 if large else _ALTERNATIONS, rounds)

    def alternate(turn: Any, state: tuple[Target, Any]) -> tuple[Target, Any]:
        target, found = state
        target = fitter.impute(timeline, target, found[0]) if timeline is not None and imputes else target
        return target, branch(turn < rounds, lambda: fitter.find_index(target, found[0]), lambda: found)

    if imputes or rounds:
        target, (estimate, choice) = repeat(rounds + imputes, alternate, (target, (estimate, choice)))

    if settings.line is None:
        index, evidence = features and fitting.describe_index(features, estimate, method), None
        fitted, choice = fitter.fit_link(target, estimate, index, choice)
    else:
        fitter, (estimate, fitted, choice, *_), evidence = selection.choose(fitter, target, estimate)
        index = fitting.describe_index(fitter.features, estimate, method)
        choice = fitting.in_units(choice, index, fitter.scaling, settings.smoother)
    bounded = settings.smoother.adaptive and settings.censoring != "synthetic"
    limits = (
        screening.limits(sample.y, sample.weights, sample.event)
        if bounded
        else np.array([-np.inf, np.inf], sample.y.dtype)
    )
    status = _status(estimate, target.y @ target.weights + (index.theta.sum() if index else sample.columns.sum()))
    parts = (status, index, fitted, choice, target, *fitter[:3], estimate, settings.candidates, evidence, limits)
    return Model(*parts, settings.smoother, method, settings.censoring, settings.grouping)


def problem_of(model: Model) -> Problem:
    """The regression that the fit ended on."""
    return model.scaling.problem(model.sample, model.target)


def scores_of(model: Model, curves: Any) -> Any:
    return curves if model.index is None else curves @ (model.features.quadrature[:, None] * model.index.theta)


def link_points(model: Model, query: Query, standardised: bool) -> Any:
    """The scores about the mean curve's, and the time: as a plain link takes them, or on the common scale."""
    scores, time = query.scores, query.time
    if model.index is not None:
        scores = scores - scores_of(model, model.features.centre)[None]
    if standardised:
        offset = model.scaling.centre[: model.features.size] @ model.estimate.coef
        scores, time = scores / model.index.scale[None] - offset[None], model.scaling.standardised_time(time)
    return (scores if time is None else namespace().column_stack([scores, time])).astype(model.target.y.dtype)


@remembered
def _score_range(model: Model) -> tuple[Any, Any]:
    columns, _, weights, *_ = model.sample
    scores = (columns[:, : model.features.size] @ (model.estimate.coef * model.index.scale))[weights > 0]
    low, high = scores.min(axis=0), scores.max(axis=0)
    return (low + high) / 2 + scores_of(model, model.features.centre), high - low


def is_far(model: Model, query: Query) -> Any:
    """Whether each query's score is over half the training scores' range outside it."""
    middle, width = _score_range(model)
    return (abs(query.scores - middle) > width).any(axis=1)


def is_in_range(model: Model, scores: Any) -> Any:
    """Whether each row's scores are within the training ones' range, or past it by less than a tenth of it."""
    middle, width = _score_range(model)
    return (abs(scores - middle) <= 0.6 * width).all(axis=1)


def linear_part(model: Model, query: Query) -> Any:
    if query.linear is None or not query.linear.size:
        return 0
    return model.scaling.y_scale * (model.features.linear_columns(query.linear) @ model.estimate.linear_coef)


def regression(model: Model, query: Query) -> Any:
    """r̂ at the scores, plus the linear part. With no covariates in the query, they are at their means."""
    points, scaling = link_points(model, query, model.smoother.adaptive), model.scaling
    values = padding.in_batches(lambda batch: link.evaluate(model.link, batch, model.smoother), points)
    values = values.astype(np.promote_types(values.dtype, query.scores.dtype), copy=False)
    if model.smoother.adaptive:
        values = scaling.in_units(values - scaling.centre[model.features.size :] @ model.estimate.linear_coef)
    return values + linear_part(model, query)


def from_link_scale(model: Model, values: Any) -> Any:
    """Log odds become a probability, which never rounds to 0 or 1. Other links are on the scale that is reported."""
    if model.family != "binomial":
        return values
    xp, most = namespace(), -np.log(np.finfo(model.sample.y.dtype).eps) - 2
    return 1 / (1 + xp.exp(-xp.clip(values, -float(most), float(most))))


def predict(model: Model, query: Query) -> Any:
    """A restricted mean cannot pass the horizon. The paper's synthetic estimate is left as it comes out."""
    if model.family != "gaussian":
        return from_link_scale(model, regression(model, query))
    values = namespace().clip(regression(model, query), *model.limits)
    return values if model.censoring == "synthetic" else namespace().minimum(values, model.target.horizon)
