"""Line or curve, resisting outliers or not, drifting or not: each is chosen on held-out error."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array

from fsim_jax.core.fitting import Fitter, default_link
from fsim_jax.core.index import line as lines
from fsim_jax.core.index import multistart
from fsim_jax.core.index.descent import footprint
from fsim_jax.core.index.problem import Estimate, Problem, measure_scaling
from fsim_jax.core.index.ridge import Ridge
from fsim_jax.core.numerics import constants, weighted
from fsim_jax.core.numerics.chunks import map_steps
from fsim_jax.core.numerics.compilation import branch, namespace, repeat, step
from fsim_jax.core.numerics.status import Status
from fsim_jax.core.numerics.weighted import Rows, divide
from fsim_jax.core.response import groups, outliers
from fsim_jax.core.response.censoring import Target
from fsim_jax.core.response.groups import Groups
from fsim_jax.core.smoothing import binned, link
from fsim_jax.core.smoothing.bandwidth import UNBOUNDED, Choice
from fsim_jax.core.smoothing.smoother import Smoother


class Evidence(NamedTuple):
    """What was chosen, and why. Errors are mean squares on held-out rows, on the common scale."""

    straight: Any
    resists: Any
    error: Any
    line_error: Any
    constant_error: Any
    signal: Any
    """Whether the fit beats a constant clearly."""
    doubt: Any
    """The variance that the choice itself adds to the mean."""
    residuals: Any


class Rival(NamedTuple):
    estimate: Estimate
    link: link.TabulatedLink
    choice: Choice
    residuals: Any
    resists: Any


@step()
def gain(challenger: Rows, incumbent: Rows, weights: Rows, labels: Groups) -> Array:
    """By how many standard errors, with groups as the units, the first residuals' loss is the smaller."""
    counted = weights * outliers.loss_shares(jnp.minimum(jnp.abs(challenger), jnp.abs(incumbent)), weights)
    savings = jnp.where(weights > 0, incumbent**2 - challenger**2, 0)
    spread = jax.ops.segment_sum(counted * (savings - weighted.mean(savings, counted)), labels, len(labels))
    # Two fits that differ by rounding tie.
    rounding = jnp.finfo(savings.dtype).eps ** 0.5 * (weights @ incumbent**2)
    return divide(counted @ savings, jnp.linalg.norm(spread) + rounding)


@step("smoother")
def _residuals(problem: Problem, estimate: Estimate, fitted: link.TabulatedLink, smoother: Smoother) -> Rows:
    points, y = problem.project(estimate)
    return y - link.evaluate(fitted, points, smoother)


@step("smoother")
def _straight(problem: Problem, line: lines.Line, likeliest: Ridge, curved: Estimate, smoother: Smoother) -> Any:
    """The line as an index and a link. Its error is judged by the penalty of the `likeliest` ridge on the basis."""
    variance = (line.coef @ problem.covariance @ line.coef).astype(line.coef.dtype)
    # Where nothing at all is linear, the curved index gives the flat line a direction.
    coef = jnp.where(variance > 0, divide(line.coef[:, None], jnp.sqrt(variance)), curved.coef)
    penalty = likeliest.prior, likeliest.precision * variance, likeliest.deviance, likeliest.spent
    estimate = Estimate(coef, line.linear_coef, curved.support, curved.bandwidth, *penalty, jnp.int32(Status.CONVERGED))
    level = line.level + problem.centre @ jnp.append(line.coef, line.linear_coef)
    return estimate, link.straight(
        problem.binned_at(estimate, smoother, binned.FINE)[0].mesh, level, jnp.sqrt(variance)
    )


@step()
def _constant_residuals(y: Rows, weights: Rows, labels: Groups) -> Rows:
    others = weights.sum() - groups.totals(weights, labels)
    return y - divide(weights @ y - groups.totals(weights * y, labels), others)


@step()
def _weigh(straight: Array, resists: Array, rivals: tuple[Rows, Rows, Rows], weights: Rows, labels: Groups) -> Any:
    """From the curve's, the line's and a constant's residuals: the evidence, the design effect and the rows' trust."""
    curve, line, constant = rivals
    best, other = jnp.where(straight, line, curve), jnp.where(straight, curve, line)
    error, line_error, constant_error = (weighted.mean(residuals**2, weights) for residuals in (best, line, constant))
    # The other may be the better model, and the truth then lies where it predicts.
    doubt = ndtr(gain(other, best, weights, labels)) * weighted.mean(jnp.abs(other - best), weights) ** 2
    signal = gain(best, constant, weights, labels) > constants.SIGNAL
    evidence = Evidence(straight, resists, error, line_error, constant_error, signal, doubt, best)
    return evidence, groups.repeats(best, weights, labels), outliers.loss_shares(best, weights) ** 2


class _Contest(NamedTuple):
    fitter: Fitter
    target: Target

    @property
    def is_small(self) -> bool:
        return len(self.target.y) <= constants.SMALL_SAMPLE

    @property
    def say(self) -> Any:
        return outliers.say(self.target.weights, self.fitter.scaling.trust)

    def gain(self, challenger: Any, incumbent: Any) -> Any:
        return gain(challenger, incumbent, self.say, self.fitter.sample.groups)

    def ranks(self) -> Any:
        sample = self.fitter.sample
        if self.fitter.settings.grouping == "blocks":
            return sample.groups
        return groups.ranks(sample.columns, self.target.y, self.target.weights, sample.groups)

    def problem(self, resists: Any, rows: Any = 1) -> Problem:
        problem = self.fitter.problem(self.target)
        return problem._replace(weights=namespace().where(resists, problem.weights, self.target.weights) * rows)

    def linked(self, estimate: Estimate, resists: Any, drifts: Any, rows: Any = 1) -> Rival:
        resists, drifts = (namespace().asarray(flag, bool) for flag in (resists, drifts))
        parts = default_link(self.problem(resists, rows), estimate, resists, drifts, self.fitter.settings.smoother)
        return Rival(estimate, *parts, resists)

    def best_link(self, estimate: Estimate) -> Rival:
        """The plainest link on an index, unless one that resists outliers, or drifts, does better on left-out rows."""

        def challenge(turn: Any, best: Rival) -> Rival:
            rival = self.linked(estimate, (turn == 0) | best.resists, turn > 0)
            return branch(self.gain(rival.residuals, best.residuals) > constants.MARGIN, lambda: rival, lambda: best)

        if not self.is_small:
            # Among many rows only a blunder is resisted, and the link's own cross-validation can judge a drift.
            return self.linked(estimate, True, True)
        return repeat(1 + self.fitter.settings.smoother.timed, challenge, self.linked(estimate, False, False))

    def refitted(self, rival: Rival) -> Any:
        """Its residuals when the whole search is run again without each fold."""
        smoother, folds = self.fitter.settings.smoother, self.ranks() % constants.FOLDS

        def without(fold: Any) -> Any:
            estimate = multistart.search(self.problem(True, folds != fold), smoother.for_descent())
            fitted = self.linked(estimate, rival.resists, rival.link.bandwidth[-1] < UNBOUNDED, folds != fold).link
            return _residuals(self.problem(True), estimate, fitted, smoother)

        residuals = map_steps(without, constants.FOLDS, footprint(self.problem(True), smoother))
        return residuals[folds, np.arange(len(folds))]

    def hard_rows(self, residuals: Any) -> Any:
        """How many normal errors these are worth. A few large ones can be fitted away, or decide a contest, alone."""
        xp, losses, tiny = namespace(), self.say * residuals**2, np.finfo(residuals.dtype).tiny
        concentration = (losses / xp.maximum(losses.sum(), tiny)) ** 2 @ self.fitter.scaling.repeats
        return xp.minimum(self.problem(True).rows, 3 / xp.maximum(concentration, tiny**0.5))

    def held_out(self, curve: Rival, line: Any) -> Any:
        """The curve's residuals as on new rows: from refits, unless overfitting could not change the verdict."""
        xp, size, spent = namespace(), self.fitter.features.size, curve.estimate.spent
        rows, hard_rows = self.problem(True).rows, self.hard_rows(line)

        def inflated(parameters: Any, rows: Any) -> Any:
            return (curve.residuals / xp.maximum(1 - parameters / rows, 0.1)).astype(line.dtype)

        settled = 2 * size < hard_rows
        if self.is_small:
            # At worst the search has fitted every coefficient freely, and at best it has not overfitted at all.
            settled &= self.gain(inflated(size, hard_rows), line) > constants.BEYOND_DOUBT
        else:
            # The link undoes the penalty's shrinkage, so the index spends more than its ridge counts.
            spent = xp.minimum(size, 3 * spent)
        settled |= self.gain(curve.residuals, line) <= constants.CURVE_MARGIN
        return branch(settled, lambda: inflated(spent, rows), lambda: self.refitted(curve))

    def blended(self, curved: Estimate) -> tuple[lines.Line, Fitter]:
        """The line, as the last basis function. Its column holds the held-out scores, as new curves' will be."""
        xp, (sample, features, scaling, settings), size = namespace(), self.fitter, self.fitter.features.size
        (design, to_theta), linear = settings.line, sample.columns[:, size:] * curved.support[None]
        design, y = design or lines.Design(sample.columns[:, :size], scaling.priors), self.problem(True).y
        line = lines.blend(design, linear, y, self.target.weights, scaling.trust, sample.groups, self.ranks())
        features = features._replace(functions=xp.column_stack([features.functions[:, :-1], to_theta(line.coef)]))
        is_line = np.arange(sample.columns.shape[1]) == size - 1
        sample = sample._replace(columns=xp.where(is_line[None], line.scores[:, None], sample.columns))
        moved = measure_scaling(sample._replace(y=self.target.y, event=None, groups=None), settings.roughness, size)
        scaling = scaling._replace(centre=moved.centre, covariance=moved.covariance)
        return line._replace(coef=is_line[:size].astype(y.dtype)), Fitter(sample, features, scaling, settings)


def choose(fitter: Fitter, target: Target, curved: Estimate) -> tuple[Fitter, Rival, Evidence]:
    """The `curved` index with its best link if that beats both the line and a constant, and otherwise the line."""
    contest, labels, smoother = _Contest(fitter, target), fitter.sample.groups, fitter.settings.smoother
    line, likeliest = lines.in_basis(contest.problem(True), curved.linear_coef)
    if contest.is_small:
        line, fitter = contest.blended(curved)
        curved = curved._replace(coef=curved.coef * (1 - line.coef[:, None]))
    curve, constant = contest.best_link(curved), _constant_residuals(contest.problem(True).y, target.weights, labels)
    residuals, final = contest.held_out(curve, line.residuals), _Contest(fitter, target)
    margin = namespace().maximum(constants.CURVE_MARGIN, 2 / contest.hard_rows(line.residuals) ** 0.5)
    wins = contest.gain(residuals, line.residuals) > margin
    wins &= contest.gain(residuals, constant) > constants.SIGNAL

    def straight() -> Rival:
        estimate, table = _straight(final.problem(False), line, likeliest, curved, smoother)
        choice = final.linked(estimate, False, False).choice._replace(bandwidth=table.bandwidth)
        return Rival(estimate, table, choice, line.residuals, line.resistance > 0.5)

    best = branch(wins, lambda: curve, straight)
    evidence, repeats, kept = _weigh(~wins, best.resists, (residuals, line.residuals, constant), contest.say, labels)
    # The intervals count the rows as the winner did. A series has variances of its own for dependent errors.
    repeats = fitter.scaling.repeats if fitter.settings.grouping == "blocks" else repeats
    trust = namespace().where(best.resists, fitter.scaling.trust * kept, 1)
    return fitter._replace(scaling=fitter.scaling._replace(trust=trust, repeats=repeats)), best, evidence
