import sys
import types

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import fsim_jax as fj
from fsim_jax.estimators import lifetime_scores
from fsim_jax.estimators.response import Response
from tests import samples

pytestmark = pytest.mark.filterwarnings("ignore::fsim_jax.ExtrapolationWarning")

NEW, TIMES = samples.draw(1, 200), np.array([1.0, 2, 3, 5, 8])
LAWS = {
    "proportional": lambda z: (1.5 + 0 * z, z),
    "U-shaped": lambda z: (1.5 + 0 * z, 0.8 * (z**2 - 1)),
    "crossing": lambda z: (1.5 * np.exp(0.8 * z), 0 * z),
}


def cohort(seed, law="proportional", whole=False, end=None):
    rng, data = np.random.default_rng(seed + 500), samples.draw(seed + 10, 250)
    shape, level = LAWS[law](data.z)
    lifetime, limit = 5 * (rng.exponential(size=250) / np.exp(level)) ** (1 / shape), end or rng.exponential(14, 250)
    lifetime, limit = (np.ceil(lifetime), np.ceil(limit)) if whole else (lifetime, limit)
    return data.X, samples.structured(np.minimum(lifetime, limit), lifetime <= limit), lifetime


def error(model, law):
    shape, level = LAWS[law](NEW.z[:, None])
    return abs(model.predict_survival_function(NEW.X, TIMES) - np.exp(-((TIMES / 5) ** shape) * np.exp(level))).mean()


@pytest.fixture(scope="module")
def model():
    return fj.SingleIndexSurvival().fit(*cohort(0)[:2])


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("kind", [fj.SingleIndexSurvival, fj.SingleIndexRegressor])
def test_survival_curves_start_at_one_and_follow_proportional_hazards(kind, whole):
    models = [kind().fit(*cohort(seed, whole=whole)[:2]) for seed in range(6)]
    assert np.mean([error(model, "proportional") for model in models]) < 0.05
    for model in models:
        assert np.all(model.predict_survival_function(NEW.X, [-1, 0]) == 1)
        assert model.predict_survival_function(NEW.X[:1])[0](0) == 1
        assert model.predict_interval(NEW.X, 0.99, "observation").min() >= 0


@pytest.mark.parametrize("law", ["U-shaped", "crossing"])
def test_the_free_link_follows_what_coxs_model_cannot(law):
    models = [fj.SingleIndexSurvival().fit(*cohort(seed, law)[:2]) for seed in range(5)]
    assert np.median([error(model, law) for model in models]) < 0.055
    assert "free log hazard ratio" in models[0].summary()


def test_an_uncensored_law_keeps_to_its_bound_and_its_lattice():
    X, _, lifetime = cohort(0, whole=True)
    alive = fj.SingleIndexRegressor().fit(X, lifetime).predict_survival_function(X, [0, 0.9, 2, 2.9])
    assert np.all(alive[:, :2] == 1)
    assert np.array_equal(alive[:, 2], alive[:, 3])
    assert alive[:, 2].mean() == pytest.approx((lifetime > 2).mean(), abs=0.06)


@pytest.mark.parametrize("kind", [fj.SingleIndexSurvival, fj.SingleIndexRegressor])
def test_a_bound_past_the_end_of_follow_up_is_infinite_and_the_interval_covers(kind):
    hits = []
    for seed in range(12):
        model, (X, _, lifetime) = kind().fit(*cohort(seed, end=5.0)[:2]), cohort(seed + 100)
        interval = model.predict_interval(X, kind="observation")
        assert np.all((interval[:, 1] <= 5) | np.isinf(interval[:, 1]))
        hits.append(samples.covered(interval, lifetime))
    assert 0.93 < np.mean(hits) < 0.97
    assert "ends at 5. A quantile or a bound on Y past that is unknown" in model.summary()


def test_the_curves_the_median_the_mean_and_the_risk_agree(model, tmp_path):
    times = np.linspace(0, model.horizon_, 4001)
    alive, median = model.predict_survival_function(NEW.X, times), model.predict_median(NEW.X)
    assert_allclose(model.predict_cumulative_hazard_function(NEW.X, times), -np.log(alive), atol=1e-9)
    assert_allclose(model.predict_restricted_mean(NEW.X), np.trapezoid(alive, times), atol=0.01)
    assert np.array_equal(alive <= 0.5, times >= median[:, None])
    assert np.array_equal(np.argsort(model.predict(NEW.X)), np.argsort(-alive[:, 1000]))
    assert_allclose([curve(times) for curve in model.predict_survival_function(NEW.X)], alive)
    assert samples.covered(model.predict_interval(NEW.X, kind="risk"), model.predict(NEW.X)).all()
    with pytest.raises(ValueError, match="past the end of follow-up"):
        model.predict_restricted_mean(NEW.X, 1000)
    fj.save(model, tmp_path / "m")
    assert np.array_equal(fj.load(tmp_path / "m").predict_survival_function(NEW.X, times), alive)


def test_only_the_order_of_the_times_counts_and_not_that_of_the_rows(model):
    X, y, _ = cohort(0)
    logged = fj.SingleIndexSurvival().fit(X[::-1] * 0.001 + 7, np.log(y["time"][::-1]), event=y["event"][::-1])
    assert_allclose(logged.predict(NEW.X * 0.001 + 7), model.predict(NEW.X), atol=1e-5)


def test_the_fit_is_a_pure_function(model, x64):
    X, y, _ = cohort(0)
    traced = jax.jit(lambda X, time, event: fj.predict_quantiles(fj.fit(X, time, event=event, family="cox"), X))
    assert_allclose(traced(X, y["time"].copy(), y["event"].copy()), model.predict_quantiles(X))


def test_a_linear_covariate_gets_its_log_hazard_ratio():
    rng, found = np.random.default_rng(0), []
    for seed in range(10):
        (X, _, lifetime), treated = cohort(seed), rng.integers(2, size=250)
        model = fj.SingleIndexSurvival(linear=[20]).fit(np.c_[X, treated], lifetime * np.exp(0.7 * treated / 1.5))
        found.append([*model.coef_, *model.coef_standard_errors_])
    assert_allclose(np.mean(found, axis=0), [-0.7, 0.14], rtol=0.2)


def test_it_is_scored_by_concordance_in_a_search():
    X, y, _ = cohort(0)
    assert 0.68 < GridSearchCV(fj.SingleIndexSurvival(), {"n_basis": [None]}).fit(X, y).best_score_ < 0.8
    with pytest.raises(ValueError, match="without the events"):
        fj.SingleIndexSurvival().fit(X, y).score(X, y["time"])


@pytest.mark.parametrize("n", [2, 31, 64, 65])
def test_concordance_equals_a_count_of_pairs(n):
    rng = np.random.default_rng(n)
    (time, risk), event, weights = rng.integers(6, size=(2, n)), np.r_[True, rng.random(n - 1) < 0.6], rng.random(n)
    time[0] = -1
    known = event[:, None] & ((time[:, None] < time) | (time[:, None] == time) & ~event)
    naive = np.average(np.sign(risk[:, None] - risk) / 2 + 0.5, weights=known * np.outer(weights, weights))
    assert lifetime_scores.concordance(Response(time, event, weights, None), risk) == pytest.approx(naive)


def test_a_scorer_that_wants_a_risk_refuses_a_regressor(monkeypatch, model):
    scorers = types.ModuleType("sksurv.metrics")
    exec("def _do_predict(model, X): return model.predict(X)", vars(scorers))
    monkeypatch.setitem(sys.modules, "sksurv.metrics", scorers)
    regressor = make_pipeline(fj.SingleIndexRegressor()).fit(*cohort(0)[:2])
    with pytest.raises(ValueError, match="backwards"):
        scorers._do_predict(regressor, NEW.X)
    assert np.corrcoef(scorers._do_predict(model, NEW.X), regressor.predict(NEW.X))[0, 1] < -0.8


def test_times_that_are_missing_on_the_censored_rows_are_refused():
    X, y, _ = cohort(0)
    with pytest.raises(ValueError, match="every censored row"):
        fj.SingleIndexRegressor(missing="impute").fit(X, np.where(y["event"], y["time"], np.nan), event=y["event"])
