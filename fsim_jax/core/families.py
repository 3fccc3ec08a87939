"""The fit for a class or a lifetime: a line or a free link on the scale of the likelihood, by held-out deviance."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import nn
from jax.scipy.special import ndtr
from jaxtyping import Array, Float

from fsim_jax.core.fitting import Fitter
from fsim_jax.core.index import multistart, scoring
from fsim_jax.core.index.descent import footprint
from fsim_jax.core.index.problem import Estimate, Problem, Scaling
from fsim_jax.core.index.scoring import Scored, Surface
from fsim_jax.core.inference import hazard
from fsim_jax.core.numerics import constants, weighted
from fsim_jax.core.numerics.batches import pick
from fsim_jax.core.numerics.chunks import map_over, map_steps
from fsim_jax.core.numerics.compilation import branch, namespace, step
from fsim_jax.core.numerics.weighted import Rows, divide
from fsim_jax.core.response import groups, outcomes
from fsim_jax.core.response.censoring import Target
from fsim_jax.core.response.outcomes import Outcome
from fsim_jax.core.selection import Evidence, gain
from fsim_jax.core.smoothing import bandwidth, binned, link
from fsim_jax.core.smoothing.smoother import Smoother


class Found(NamedTuple):
    scaling: Scaling
    target: Target
    """The working response and its weights, so that intervals are those of a weighted regression."""
    estimate: Estimate
    link: link.TabulatedLink
    hazard: Any
    evidence: Any = None


@step()
def _surprises(outcome: Outcome, problem: Problem) -> Rows:
    """What a constant leaves unexplained, standardised: a response in which least squares can find a start."""
    gradient = outcome.evaluate(scoring.flat(problem, outcome), problem.weights).gradient
    # Late periods count for less, as a few long lifetimes would otherwise be most of the variance.
    return weighted.standardise(gradient @ np.arange(outcome.periods, 0, -1, dtype=gradient.dtype), problem.weights)


@step()
def _shrunk(curve: Scored, share: Array, outcome: Outcome, weights: Rows) -> Scored:
    table = share * curve.surface.table + (1 - share) * outcome.constant(weights)
    return curve._replace(surface=curve.surface._replace(table=table))


@step()
def _test_residuals(outcome: Outcome, fit: Scored | None, problem: Problem) -> Float[Array, "shrinkages n"]:
    """The root of each row's deviance, where the fit, or a constant, saw only the rows that have weight."""

    def of_fit(fit: Scored | None) -> Rows:
        current = scoring.flat(problem, outcome) if fit is None else scoring.predictor(fit, problem, outcome.periods)
        return jnp.sqrt(jnp.abs(outcome.test_deviance(current, problem.weights)))

    if fit is None or fit.surface is None:
        return of_fit(fit)[None]
    shares, numbers = jnp.array(constants.SHRINKAGES, problem.y.dtype), 8 * len(problem.y) * outcome.periods
    return map_over(lambda share: of_fit(_shrunk(fit, share, outcome, problem.weights)), shares, numbers)


@step()
def _weigh(
    problem: Problem, outcome: Outcome, line: Scored, curve: Scored, held_out: tuple[Rows, ...], labels: Any
) -> Evidence:
    """From the rivals' and a constant's held-out residuals. Its `doubt` is on the scale of the predictor."""
    (of_line, of_curve, of_constant), weights = held_out, problem.weights
    lead = gain(of_curve, of_line, weights, labels)
    wins = (lead > constants.FREE_LINK_MARGIN) & (gain(of_curve, of_constant, weights, labels) > constants.SIGNAL)
    best = jnp.where(wins, of_curve, of_line)
    error, line_error, constant_error = [
        weighted.mean(residuals**2, weights) for residuals in (best, of_line, of_constant)
    ]
    # The free link may be right after all, and the truth then lies where it predicts.
    gaps = jnp.subtract(*(scoring.predictor(rival, problem, outcome.periods) for rival in (curve, line))).mean(axis=1)
    gap = weighted.mean(jnp.abs(gaps - weighted.mean(gaps, weights)), weights)
    doubt = jnp.where(wins, 0, jnp.minimum(ndtr(lead), nn.sigmoid((line.criterion - curve.criterion) / 2)) * gap**2)
    signal = gain(best, of_constant, weights, labels) > constants.SIGNAL
    return Evidence(~wins, jnp.zeros((), bool), error, line_error, constant_error, signal, doubt, best)


@step("smoother")
def _as_regression(
    problem: Problem, outcome: Outcome, line: Scored, curve: Scored, straight: Array, smoother: Smoother
) -> Any:
    """The winner as an index and a link of the working response, whose noise is 1 over the information."""
    spread = jnp.sqrt(jnp.abs(line.coef @ problem.covariance @ line.coef)).astype(line.coef.dtype)
    # Where nothing at all is linear, the curved index gives the flat line a direction.
    coef = jnp.where(spread > 0, divide(line.coef, spread), curve.coef)
    rigid_fit = line._replace(coef=coef, precision=line.precision * spread**2)
    fit = pick(straight, rigid_fit, curve._replace(surface=None, bandwidth=None))
    current = pick(straight, *(scoring.predictor(rival, problem, outcome.periods) for rival in (line, curve)))
    _, gradient, information = outcome.evaluate(current, problem.weights)
    # A period counts for the pairs that a risk score should order there: its events times its rows at risk.
    shares = (problem.weights @ information) * (problem.weights @ (information > 0))
    shares = divide(shares, shares.sum())
    information = information.sum(axis=1) + constants.LINK_PRECISION / problem.rows
    working, weights = current @ shares + gradient.sum(axis=1) / information, problem.weights * information
    scale = (weighted.count(weights) / weights.sum()) ** 0.5
    width = jnp.where(straight, bandwidth.UNBOUNDED, curve.bandwidth[:1])
    support = jnp.ones(len(fit.linear_coef), bool)
    estimate = Estimate(
        fit.coef[:, None],
        fit.linear_coef / scale,
        support,
        width,
        fit.prior,
        fit.precision,
        fit.criterion,
        fit.spent,
        fit.status,
    )
    (axis,) = axes = problem._replace(weights=weights * scale**2).binned_at(estimate, smoother, binned.FINE)[0].mesh
    rigid = link.straight(axes, line.level, spread)
    table = jnp.where(straight, rigid.table[:, :1], curve.surface.at(axis.nodes))
    values = table @ shares
    slopes = jnp.asarray(jnp.gradient(values)) / jnp.asarray(jnp.gradient(axis.nodes))
    fitted = link.TabulatedLink(axes, jnp.stack([values, slopes], axis=1) / scale, width, rigid.reach * straight)
    law = None
    if isinstance(outcome, outcomes.Lifetimes):
        law = hazard.of(outcome, Surface(axis, table - values[:, None]), current, problem.weights)
    return scale, working, weights * scale**2, estimate, fitted, law


def choose(fitter: Fitter, horizon: Any) -> Found:
    """The free link must first gain on the rows that it saw, then beat the line and a constant on held-out ones."""
    xp, sample, scaling, settings = namespace(), fitter.sample, fitter.scaling, fitter.settings
    labels, smoother, is_class = sample.groups, settings.smoother, settings.family == "binomial"
    outcome: Any = (
        outcomes.Classes(sample.y)
        if is_class
        else outcomes.lifetimes(sample.y, xp.asarray(sample.event), sample.weights)
    )
    problem = fitter.problem(Target(sample.y, sample.weights, horizon))
    problem, weights = problem._replace(y=_surprises(outcome, problem)), problem.weights
    ranks = labels if settings.grouping == "blocks" else groups.ranks(sample.columns, problem.y, weights, labels)
    folds = ranks % constants.FOLDS

    def fit_line(part: Problem) -> Scored:
        return scoring.line(part, outcome, settings.plain_prior)

    def fit_curve(part: Problem, line: Scored | None = None) -> Scored:
        guess = multistart.search(part, smoother.for_descent()).coef[:, 0]
        return scoring.curve(part, outcome, line or fit_line(part), guess)

    def held_out(fit: Any, refit: Callable[[Problem], Any]) -> Any:
        def without(fold: Any) -> Any:
            part = problem._replace(weights=weights * (folds != fold))
            return _test_residuals(outcome, refit(part), part).T

        if len(weights) <= constants.SMALL_SAMPLE:
            return map_steps(without, constants.FOLDS, footprint(problem, smoother))[folds, np.arange(len(folds))].T
        # Among many rows, overfitting is allowed for by counting parameters.
        return (_test_residuals(outcome, fit, problem) ** 2 + (2 * fit.spent / problem.rows if fit else 0)) ** 0.5

    def tested(curve: Scored) -> tuple[Scored, Any]:
        residuals = held_out(curve, fit_curve)
        best = weighted.first_minimum(residuals**2 @ weights)
        return _shrunk(curve, xp.asarray(constants.SHRINKAGES, weights.dtype)[best], outcome, weights), residuals[best]

    free = fit_curve(problem, line := fit_line(problem))
    (of_line,), (of_constant,) = held_out(line, fit_line), held_out(None, lambda _: None)
    # The search among starts and bandwidths is charged for as BIC would charge one more parameter.
    is_promising = free.criterion + xp.log((weights > 0).sum()) < line.criterion
    curve, of_curve = branch(is_promising, lambda: tested(free), lambda: (free, of_line))
    evidence = _weigh(problem, outcome, line, curve, (of_line, of_curve, of_constant), labels)
    scale, working, shares, estimate, fitted, law = _as_regression(
        problem, outcome, line, curve, evidence.straight, smoother
    )
    evidence = evidence._replace(doubt=evidence.doubt / scale**2)
    scaling = scaling._replace(y_centre=0 * scale, y_scale=scale, trust=xp.ones_like(weights))
    return Found(scaling, Target(working, shares, horizon), estimate, fitted, law, evidence)
