import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit

from fsim_jax.core.index import scoring
from fsim_jax.core.index.problem import Problem
from fsim_jax.core.numerics.constants import PERIODS
from fsim_jax.core.response import outcomes
from fsim_jax.core.response.censoring import survival_at

pytestmark = pytest.mark.usefixtures("x64")

RNG = np.random.default_rng(0)
COLUMNS = RNG.normal(size=(256, 3))
WEIGHTS = np.r_[RNG.uniform(0.5, 1.5, 240), np.zeros(16)]
LIFETIME, LIMIT = RNG.exponential(3 * np.exp(-COLUMNS @ [0.8, -0.5, 0])), RNG.uniform(0, 6, 256)


def problem():
    return Problem(COLUMNS, 0 * WEIGHTS, WEIGHTS, None, np.ones(256), np.zeros(3), np.eye(3), np.ones((1, 3)), None)


def observed(rounding):
    return rounding(np.minimum(LIFETIME, LIMIT)), rounding(LIFETIME) <= rounding(LIMIT)


def naive_deviance(time, event, log_jumps, predictor):
    knots = np.unique(time[event & (WEIGHTS > 0)])
    hazards = np.exp(log_jumps[None] + predictor[:, None])
    dies = event[:, None] & (time[:, None] == knots)
    terms = np.where(dies, -np.log(-np.expm1(-hazards)), hazards * (time[:, None] >= knots))
    return 2 * WEIGHTS @ terms.sum(axis=1)


@pytest.mark.parametrize("rounding", [np.asarray, np.ceil])
def test_with_no_effect_the_baseline_is_kaplan_and_meiers(rounding):
    time, event = observed(rounding)
    outcome = outcomes.lifetimes(time, event, WEIGHTS)
    jumps = outcome.baseline(np.zeros((256, PERIODS)), WEIGHTS)
    assert_allclose(np.exp(-np.cumsum(jumps)), survival_at(time, event, WEIGHTS, outcome.knots), atol=1e-4)


def test_the_line_maximises_the_penalised_likelihood_of_tied_times():
    time, event = observed(np.ceil)
    fit, worth = scoring.line(problem(), outcomes.lifetimes(time, event, WEIGHTS), None), problem().rows / WEIGHTS.sum()

    def objective(values):
        return float(
            worth * naive_deviance(time, event, values[3:], COLUMNS @ values[:3]) + fit.precision @ values[:3] ** 2
        )

    assert_allclose(fit.coef, minimize(objective, np.zeros(3 + len(np.unique(time[event])))).x[:3], atol=3e-3)
    assert_allclose(fit.coef, [0.8, -0.5, 0], atol=0.2)


def test_the_line_maximises_the_penalised_likelihood_of_classes():
    y = 1.0 * (LIFETIME < 2)
    fit, worth = scoring.line(problem(), outcomes.Classes(y), None), problem().rows / WEIGHTS.sum()

    def objective(values):
        chance = expit((2 * y - 1) * (values[3] + COLUMNS @ values[:3]))
        return float(-2 * worth * WEIGHTS @ np.log(chance) + fit.precision @ values[:3] ** 2)

    assert_allclose([*fit.coef, fit.level], minimize(objective, np.zeros(4)).x, atol=1e-3)
