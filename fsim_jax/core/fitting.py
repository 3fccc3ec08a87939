"""The steps of a fit, each for every method: the target, the index and the link."""

from typing import Any, NamedTuple

import numpy as np

from fsim_jax.core.index import bases, grid_search, multistart
from fsim_jax.core.index.features import Features
from fsim_jax.core.index.grid_search import Rule
from fsim_jax.core.index.problem import Estimate, Problem, Sample, Scaling, measure_scaling
from fsim_jax.core.index.refinement import Data
from fsim_jax.core.numerics.compilation import namespace, step
from fsim_jax.core.numerics.constants import SMALL_SAMPLE
from fsim_jax.core.numerics.weighted import Rows
from fsim_jax.core.response import censoring, groups, outliers
from fsim_jax.core.response.censoring import Target, Timeline
from fsim_jax.core.smoothing import backends, bandwidth, binned, link
from fsim_jax.core.smoothing.bandwidth import Choice
from fsim_jax.core.smoothing.link import Link, PlainLink, TabulatedLink
from fsim_jax.core.smoothing.smoother import Smoother

SEARCHES = ("grid", "refine")
_EXACT_SEARCH_ROWS = 1024


class Settings(NamedTuple):
    """How to fit, once the user's options have been checked and resolved."""

    method: str
    """How the index is found: "auto", one of `SEARCHES`, "none" for a distance between rows, or else it is known."""
    smoother: Smoother
    rule: Rule
    censoring: str
    horizon: Any
    """NaN to choose one."""
    sparsity: Any = None
    optimizer: Any = None
    candidates: Any = None
    roughness: Any = None
    line: Any = None
    """Where the default chooses between a line and a curve: the line's design, and how its coefficients give θ."""
    grouping: str = "none"
    """Whether the sample's groups were "given", are "blocks" of a series, or are to be "recognised"."""
    family: str = "gaussian"
    plain_prior: Any = None
    """For the other families: the coefficients' precision where each standardised grid point counts alike."""


class Index(NamedTuple):
    """The indices in the data's units."""

    theta: Any
    """On the grid, one a column, with unit L2 norm."""
    scale: Any
    """Each score's standard deviation, with the sign that takes a standardised score to it."""


def describe_index(features: Features, estimate: Estimate, method: str) -> Index:
    functions = features.functions @ estimate.coef
    norms = (features.quadrature @ functions**2) ** 0.5
    scale = (1 if method == "given" else bases.signs(functions)) / (norms + (norms == 0))
    return Index(functions * scale[None], scale)


def first_target(sample: Sample, horizon: Any, method: str) -> tuple[Target, Timeline | None]:
    xp = namespace()
    horizon = xp.asarray(horizon, sample.y.dtype)
    if sample.event is not None:
        return censoring.first_target(sample.y, sample.event, sample.weights, horizon, method)
    return Target(xp.fmin(sample.y, horizon), sample.weights, xp.where(xp.isnan(horizon), np.inf, horizon)), None


def risk_of(scaling: Scaling, estimate: Estimate | None, points: Any, means: Any) -> Any:
    """The one number that censoring and the noise are conditioned on: the score, or else the standardised mean."""
    is_score = estimate is not None and points.shape[1] == 1 and not len(estimate.linear_coef)
    return points[:, 0] if is_score else scaling.standardised_y(means)


def left_out_fits(plain: PlainLink, smoother: Smoother) -> Rows:
    return backends.smooth(*plain[:3], None, plain.bandwidth[None], smoother)[0]


left_out = step("smoother")(Problem.left_out)
tabulated = step("smoother")(Problem.tabulate)


@step("smoother")
def default_link(
    problem: Problem, estimate: Estimate, resists: Any, drifts: Any, smoother: Smoother
) -> tuple[TabulatedLink, Choice, Rows]:
    """The link, its cross-validation, and its left-out residuals."""
    binning, y = problem.binned_at(estimate, smoother, binned.MEDIUM if len(problem.y) <= SMALL_SAMPLE else binned.FINE)
    cleaned = outliers.clipped(binning, y, estimate.bandwidth, resists)
    choice = bandwidth.tune(binning, cleaned, estimate.bandwidth, 0, drifts=drifts)
    operator = binning.operator(choice.bandwidth)
    residuals = y - cleaned + operator.leave_out(operator.residuals(cleaned), smoother.blocked)
    fine = binning if len(y) > SMALL_SAMPLE else problem.binned_at(estimate, smoother, binned.FINE)[0]
    return link.tabulate(fine, link.sharpened(binning, cleaned, choice.bandwidth), choice.bandwidth), choice, residuals


def link_units(index: Index, scaling: Scaling, smoother: Smoother) -> Any:
    """What one standard deviation is in each direction of the link."""
    return namespace().append(abs(index.scale), scaling.time_scale)[: len(smoother.kernels)]


def in_units(choice: Choice, index: Index, scaling: Scaling, smoother: Smoother) -> Choice:
    """The default link's cross-validation in the data's units, from narrow to wide."""
    units, errors = link_units(index, scaling, smoother), choice.errors[:, ::-1] * scaling.y_scale**2
    return Choice(errors, choice.ladder[:, ::-1] * units[None, None], choice.candidate, choice.bandwidth * units)


class Fitter(NamedTuple):
    """All that stays fixed during a fit. With no index there are no features and no scaling."""

    sample: Sample
    features: Any
    scaling: Any
    settings: Settings

    @classmethod
    def of(cls, sample: Sample, features: Any, target: Target, settings: Settings) -> "Fitter":
        if features is None:
            return cls(sample, None, None, settings)
        scaling = measure_scaling(
            sample._replace(y=target.y, event=None, groups=None), settings.roughness, features.size
        )
        if settings.grouping == "blocks":
            sample = sample._replace(groups=groups.blocks(sample.weights))
        elif settings.grouping != "none":
            if settings.grouping == "recognised":
                sample = sample._replace(groups=groups.recognise(sample.columns, sample.y, sample.weights))
            scaling = scaling._replace(repeats=groups.repeats(target.y, target.weights, sample.groups))
        if settings.line is not None and len(target.y) <= SMALL_SAMPLE:
            # The last basis function is kept for the line's index, and no search may use it.
            scaling = scaling._replace(
                priors=scaling.priors * np.append(np.ones(features.size - 1), 1e-6).astype(target.y.dtype)[None]
            )
        return cls(sample, features, scaling, settings)

    def problem(self, target: Target) -> Problem:
        return self.scaling.problem(self.sample, target, self.settings.sparsity)

    def data(self, target: Target, estimate: Estimate | None) -> Data:
        """What a plain smoother sees: the target less its linear part, in its own units."""
        columns, size, y = self.sample.columns, self.features.size, target.y
        if estimate is not None:
            y = y - self.scaling.y_scale * (columns[:, size:] @ estimate.linear_coef)
        return Data(columns[:, :size], y, target.weights, self.sample.time)

    def search(self, candidates: Any, target: Target, estimate: Estimate | None, smoother: Smoother) -> Choice:
        if self.settings.rule.criterion == "likelihood":
            # A density needs the lifetimes themselves, not a stand-in with the same mean.
            target, _ = first_target(self.sample, target.horizon, "ipcw")
        return grid_search.search(candidates, self.data(target, estimate), smoother, self.settings.rule)

    def find_index(self, target: Target, earlier: Estimate | None) -> tuple[Any, Choice | None]:
        """The estimate, afresh or from an earlier one, and the search of a grid if there was one."""
        method, smoother, rule, _, _, _, optimizer, candidates, *_ = self.settings
        if method == "none":
            return None, None
        problem, default, dtype = self.problem(target), smoother.as_adaptive(), target.y.dtype
        if method == "auto" and earlier is not None:
            return multistart.improve(problem, earlier, smoother.for_descent()), None
        if method == "auto":
            return multistart.search(problem, smoother.for_descent()), None
        if method not in SEARCHES:
            return multistart.given(problem, np.eye(problem.size, dtype=dtype), default), None
        if earlier is None and len(self.features.linear_scale):
            earlier = multistart.search(problem, smoother.for_descent())
        if method == "grid" and not smoother.adaptive:
            choice = self.search(candidates, target, earlier, smoother._replace(exact_rows=_EXACT_SEARCH_ROWS))
        else:
            choice = grid_search.screen(candidates, self.data(target, earlier), rule)
        if method == "grid":
            coef = namespace().asarray(candidates, dtype)[choice.candidate]
            return multistart.given(problem, coef[:, None], default), choice
        best = grid_search.refine_best(candidates, self.data(target, earlier), choice, rule.criterion, optimizer)
        return multistart.given(problem, best.coef[:, None], default)._replace(status=best.status), choice

    def impute(self, timeline: Timeline, target: Target, estimate: Estimate | None) -> Target:
        """The doubly robust response. With no score to condition on, the fitted value stands in for one."""
        if estimate is None:
            risk, means = left_out_fits(self.fit_link(target, None, None, None)[0], self.settings.smoother), None
        else:
            points, fits = left_out(self.problem(target), estimate, self.settings.smoother.for_descent())
            means = self.scaling.in_units(fits)
            risk = risk_of(self.scaling, estimate, points, means)
            means = namespace().minimum(means, target.horizon)
        return Target(censoring.doubly_robust_response(timeline, risk, means), self.sample.weights, target.horizon)

    def fit_link(self, target: Target, estimate: Any, index: Any, searched: Choice | None) -> tuple[Any, Choice]:
        """The link, and the cross-validation behind it in the data's units: the grid's, if there was one."""
        (method, smoother, rule, *_), xp = self.settings, namespace()
        if smoother.adaptive:
            table, choice, _ = default_link(self.problem(target), estimate, np.True_, np.True_, smoother)
            return table, searched or in_units(choice, index, self.scaling, smoother)
        if method == "none":
            points, data = self.sample.columns, Data(None, target.y, target.weights)
            choice = grid_search.search(points[None], data, smoother, rule)
        else:
            data, coef = self.data(target, estimate), estimate.coef[:, 0] * index.scale[0]
            choice = searched if searched and method == "grid" else self.search(coef[None], target, estimate, smoother)
            points = xp.stack([data.features @ coef] + [data.time] * smoother.timed, axis=1).astype(data.y.dtype)
        plain = PlainLink(points, data.y, data.weights, choice.bandwidth)
        return with_local_choice(
            plain, choice.ladder[choice.candidate], smoother, rule
        ) if rule.local else plain, choice


def with_local_choice(plain: PlainLink, ladder: Any, smoother: Smoother, rule: Rule) -> Link:
    residuals = plain.y[None] - backends.smooth(*plain[:3], None, ladder, smoother)
    return plain._replace(ladder=ladder, losses=namespace().asarray(rule.criterion(residuals)))  # type: ignore[operator]
