"""The stack: index models, lines and kernel ridges, blended by their errors on held-out groups."""

import dataclasses
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fsim_jax.core import conditional, index_count, model
from fsim_jax.core.index import bases, features, kernel_ridge, line, paths
from fsim_jax.core.inference import distribution
from fsim_jax.core.model import Model, Query
from fsim_jax.core.numerics import constants, padding
from fsim_jax.core.numerics.chunks import concurrently
from fsim_jax.core.numerics.compilation import namespace, remembered, step
from fsim_jax.core.numerics.weighted import Rows
from fsim_jax.core.response import groups, outliers
from fsim_jax.core.smoothing.kernels import GAUSSIAN
from fsim_jax.core.smoothing.smoother import Smoother

_CORRECTIONS = ("raw", "SNV")
_ORDERS = ("curves", "first derivatives", "second derivatives")
_BATCH = 4096
_FEWEST_TESTED_GROUPS = 50


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Stack:
    """A fitted blend: a pytree that `predict`, `predict_interval` and `predict_quantiles` take in place of a `Model`.

    Attributes
    ----------
    status : scalar array
        The first member's `Status`.
    names : tuple of str
        The members: the index models, the lines, then the kernel ridges. Static.
    shares, errors : arrays
        Each member's weight, and its mean squared error on held-out rows.
    models : tuple of Model
        The fits with one and two indices. The first one's scaling is the common scale.
    sizes : tuple of int
        The number of points of each curve, or none for plain covariates, which are not scatter-corrected. Static.
    centres, factors : arrays of shape (corrections, points)
        A view is the raw or the SNV curves, less the centre and times the factor.
    slopes, levels : arrays
        A line is its level plus its slopes times a view.
    cosines : array of shape (points, r)
        They turn a view into the kernels' coordinates.
    ridges : KernelRidges
        The kernel ridges.
    rows, weights, fitted, residuals : arrays
        The rows that were held out and their weights; the blend's predictions and errors there, on the common scale.
    """

    status: Any
    names: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    shares: Any
    errors: Any
    models: tuple[Model, ...]
    sizes: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    centres: Any
    factors: Any
    slopes: Any
    levels: Any
    cosines: Any
    ridges: Any
    rows: Any
    weights: Any
    fitted: Any
    residuals: Any


def _corrected(curves: Any, sizes: tuple[int, ...]) -> list[Any]:
    return (
        [curves, kernel_ridge.standard_normal_variate(curves, [np.arange(size) for size in sizes])]
        if sizes
        else [curves]
    )


def _factors(variance: Any, grids: Any) -> Any:
    """Each curve, or each plain covariate, gets the same variance, so that its units do not matter."""
    if not grids:
        return features.inverse_root(variance)
    return namespace().concatenate([features.inverse_root(v.sum()) + 0 * v for v, _ in bases.by_curve(variance, grids)])


def _coordinates(views: list[Any], centres: Any, factors: Any, cosines: Any) -> Any:
    """With shape (rows, corrections, r)."""
    parts = zip(views, centres, factors, strict=True)
    return namespace().stack(
        [((view - centre[None]) * factor[None]) @ cosines for view, centre, factor in parts], axis=1
    )


@step()
def _blend(residuals: Float[Array, "members n"], say: Rows, ranks: Array) -> tuple[Array, Array, Rows]:
    """The shares, the members' errors, and the residuals of the blends that did not see each row."""
    # A member that rounding has spoilt gets no share.
    residuals = jnp.where(say[None] > 0, jnp.nan_to_num(residuals, nan=1e6).clip(-1e6, 1e6), 0)
    counted = say * outliers.loss_shares(jnp.abs(residuals).min(axis=0), say)
    shares, unseen = paths.blend_shares(residuals, counted, ranks)
    return shares, residuals**2 @ say / say.sum(), (unseen * residuals).sum(axis=0)


class _Holdout(NamedTuple):
    """How the members are tested. Few rows are all held out in turn, and of many only one small fold is."""

    first: Model
    labels: Any
    ranks: Any
    folds: Any
    rows: Any
    weights: Any

    @classmethod
    def of(cls, first: Model) -> "_Holdout":
        xp, (columns, y, weights, *_, labels), size = namespace(), first.sample, len(first.sample.y)
        if size <= constants.SMALL_SAMPLE:
            labels = groups.joined_by_response(labels, y, weights) if first.grouping == "recognised" else labels
            ranks = groups.ranks(columns, y, weights, labels)
            return cls(first, labels, ranks, ranks % constants.FOLDS, np.arange(size), weights)
        ranks = groups.ranks(columns, y, weights, labels)
        count = xp.minimum(
            size // constants.VALIDATION_ROWS, xp.where(weights > 0, ranks, 0).max() // _FEWEST_TESTED_GROUPS
        )
        folds = (ranks + 2) % xp.maximum(count, constants.FOLDS)
        rows = xp.argsort((folds > 0) | (weights == 0), stable=True)[: 2 * constants.VALIDATION_ROWS]
        return cls(first, labels, ranks, folds, rows, (weights * (folds == 0))[rows])

    @property
    def is_small(self) -> bool:
        return len(self.labels) <= constants.SMALL_SAMPLE

    def index_model(self, problem: Any, fitted: Model | None) -> tuple[Model, Any]:
        sample, basis, settings = problem
        sample, settings = sample._replace(groups=self.labels), settings._replace(grouping="given")
        fitted = fitted or model.fit(sample, basis, settings)
        refits = constants.FOLDS if self.is_small else 1
        return fitted, index_count.held_out_residuals(fitted, settings, self.folds, refits)[self.rows]

    def line(self, view: Any, centre: Any, factor: Any, grids: Any) -> tuple[Any, Any, Any]:
        """The default fit's line on one view: its slopes, its level and its residuals."""
        problem, weights, trust = model.problem_of(self.first), self.weights, self.first.scaling.trust
        if grids:
            design, to_theta = line.on_grid(view, grids, centre, weights[: len(view)], None)
        else:
            design = line.Design(
                padding.pad((view - centre[None]) * factor[None], len(weights), 0), 1 + 0 * factor[None]
            )
        found = line.blend(design, problem.columns[:, :0], problem.y, weights, trust, self.labels, self.ranks)
        slopes = to_theta(found.coef) * features.quadrature_of(grids, False) if grids else found.coef * factor
        return slopes, found.level, found.residuals

    def kernels(self, coordinates: Any, scales: Any) -> tuple[kernel_ridge.KernelRidges, Any]:
        xp, y, weights = namespace(), model.problem_of(self.first).y, self.first.target.weights
        if self.is_small:
            return kernel_ridge.exact(coordinates, scales, y, weights, self.labels)
        by_rank = xp.argsort(xp.where(weights > 0, self.ranks, len(y)), stable=True)
        even = (np.arange(constants.LANDMARKS) + 0.5) / constants.LANDMARKS
        picked = by_rank[(even * (weights > 0).sum()).astype(int)]
        return kernel_ridge.low_rank(coordinates, scales, y, weights, picked, self.rows, self.weights)


def _names(models: int, lines: int, corrections: int, orders: int) -> tuple[str, ...]:
    views = [f"{name} {order}" for name in _CORRECTIONS[:corrections] for order in _ORDERS[:orders]]
    kernels = [f"{name} {length:g} kernel on {view}" for view in views for name, length in constants.KERNELS]
    return (
        *("one index", "two indices")[:models],
        *(f"line on {name} curves" for name in _CORRECTIONS[:lines]),
        *kernels,
    )


def fit(curves: Any, grids: Any, problems: list[Any]) -> Stack:
    """Each of the `problems` is what `model.fit` takes for an index model. Plain covariates have no `grids`."""
    xp, first, sizes = namespace(), model.fit(*problems[0]), tuple(map(len, grids or ()))
    # Many rows need no line here, and a kernel's distances need no exact centre, so a few of them give the moments.
    holdout, few = _Holdout.of(first), slice(0, len(curves), -(-len(curves) // constants.SMALL_SAMPLE))
    views = _corrected(curves[few], sizes)
    moments = [features.centre_and_variance(view, first.target.weights[few] + 1e-12 * (few.step > 1)) for view in views]
    centres, factors = xp.stack([centre for centre, _ in moments]), xp.stack([_factors(v, grids) for _, v in moments])
    points = curves.shape[1]
    cosines, scales = kernel_ridge.cosines(grids, len(curves)) if grids else (np.eye(points), np.ones((1, points)))

    def coordinates_at(block: slice) -> Any:
        return _coordinates(_corrected(curves[block], sizes), centres, factors, cosines).reshape(-1, width)

    width = len(views) * cosines.shape[1]
    coordinates = padding.padded_matrix(coordinates_at, curves, width, curves.dtype).reshape(
        -1, len(views), cosines.shape[1]
    )

    # Among many rows the one-index model has the line in it.
    lines = [
        partial(holdout.line, *parts, grids) for parts in zip(views, centres, factors, strict=True)
    ] * holdout.is_small
    indices = [
        partial(holdout.index_model, problem, fitted) for problem, fitted in zip(problems, (first, None), strict=False)
    ]
    *found, (ridges, of_kernels) = concurrently([*indices, *lines, partial(holdout.kernels, coordinates, scales)])
    first = dataclasses.replace(first, sample=first.sample._replace(groups=holdout.labels))
    models, fitted_lines = (first, *(member for member, _ in found[1 : len(indices)])), found[len(indices) :]
    slopes, levels = (xp.asarray([parts[number] for parts in fitted_lines]) for number in range(2))

    say = holdout.weights * outliers.say(1 + 0 * first.scaling.trust, first.scaling.trust)[holdout.rows]
    residuals = xp.vstack([*(parts[-1] for parts in found), of_kernels])
    shares, errors, blended = _blend(residuals, say, holdout.ranks[holdout.rows] % len(holdout.rows))
    names, errors = _names(len(models), len(levels), len(views), len(scales)), errors * first.scaling.y_scale**2
    members = (models, sizes, centres, factors, slopes.reshape(-1, curves.shape[1]), levels, cosines, ridges)
    tested = (holdout.rows, say, model.problem_of(first).y[holdout.rows] - blended, blended)
    return Stack(first.status, names, shares, errors, *members, *tested)


def predict(stack: Stack, curves: Any) -> Any:
    xp, first, count = namespace(), stack.models[0], len(stack.models)
    of_models, of_lines, of_kernels = xp.split(stack.shares, [count, count + len(stack.levels)])

    def of_batch(curves: Any) -> Any:
        views = _corrected(curves, stack.sizes)
        total = kernel_ridge.predict(
            stack.ridges, of_kernels, _coordinates(views, stack.centres, stack.factors, stack.cosines)
        )
        for share, view, centre, slopes, level in zip(
            of_lines, views, stack.centres, stack.slopes, stack.levels, strict=False
        ):
            total = total + share * (level + (view - centre[None]) @ slopes)
        for share, member in zip(of_models, stack.models, strict=True):
            total = total + share * first.scaling.standardised_y(
                model.predict(member, Query(model.scores_of(member, curves)))
            )
        return total

    return xp.clip(first.scaling.in_units(padding.in_batches(of_batch, curves, _BATCH)), *first.limits)


@remembered
def _law(stack: Stack) -> distribution.Distribution:
    first, smoother = stack.models[0], Smoother((GAUSSIAN,), adaptive=True)
    repeats = first.target.weights @ first.scaling.repeats / first.target.weights.sum()
    return distribution.describe(
        stack.fitted[:, None], stack.fitted, stack.residuals, None, stack.weights, repeats, smoother
    )


def quantiles(stack: Stack, curves: Any, levels: Any) -> Any:
    first, law, centre, dtype = stack.models[0], _law(stack), predict(stack, curves), stack.fitted.dtype
    risk = first.scaling.standardised_y(centre).astype(dtype)
    residuals = padding.in_batches(lambda at: distribution.quantiles(law, at[:, None], at, levels.astype(dtype)), risk)
    values = conditional.support(first).squashed(centre[:, None] + first.scaling.y_scale * residuals)
    return namespace().minimum(values, first.limits[1])
