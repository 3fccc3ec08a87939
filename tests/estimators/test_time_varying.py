import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import KFold, cross_val_score

import fsim_jax as fj
from fsim_jax import TimeVaryingSingleIndexRegressor
from tests import samples
from tests.reference import naive
from tests.samples import THETA

U = np.arange(1, 501) / 500
DATA, NEW = samples.draw(0, 500, np.zeros_like), samples.draw(1, 200)
Y = np.sin(2 * np.pi * U) * DATA.z + DATA.y
NEW_U = np.random.default_rng(0).uniform(0.1, 0.9, 200)
TRUTH = np.sin(2 * np.pi * NEW_U) * NEW.z
DATES = pd.date_range("2020-01-01", periods=500)


@pytest.fixture(scope="module")
def model():
    return TimeVaryingSingleIndexRegressor().fit(DATA.X, Y, time=U)


def test_a_link_that_changes_sign_is_recovered(model):
    assert abs(np.corrcoef(model.transform(NEW.X)[:, 0], NEW.z)[0, 1]) > 0.995
    assert np.mean((model.predict(NEW.X, NEW_U) - TRUTH) ** 2) < 0.03 * TRUTH.var()
    assert samples.covered(model.predict_interval(NEW.X, time=NEW_U), TRUTH).mean() > 0.88
    assert np.median(model.predict_variance(NEW.X, time=NEW_U)) == pytest.approx(0.04, rel=0.4)
    assert model.drift_test(39).p_value == 1 / 40


def test_without_drift_the_model_is_stationary_and_the_test_holds_its_size():
    flat, p_values = [], []
    for seed in range(20):
        data = samples.draw(seed, 500)
        y = data.mean + 0.3 * samples.autoregressive(np.random.default_rng(seed), 500)
        fitted = TimeVaryingSingleIndexRegressor().fit(data.X, y)
        flat.append(fitted.time_bandwidth_ > 1000)
        p_values.append(fitted.drift_test(39, seed).p_value)
    assert np.mean(flat) >= 0.8
    assert np.mean(np.array(p_values) <= 0.05) <= 0.15
    assert_allclose(fitted.predict(NEW.X), fitted.predict(NEW.X, time=499))


def test_dates_units_and_row_order_do_not_matter(model):
    order = np.random.default_rng(0).permutation(500)
    table = samples.frame(1000 * DATA.X, date=DATES).iloc[order]
    other = TimeVaryingSingleIndexRegressor(time_column="date").fit(table, Y[order])
    assert_allclose(other.predict(table), model.predict(DATA.X, U)[order], atol=1e-6)
    assert_allclose(other.predict(table.assign(date=table["date"].dt.strftime("%d.%m.%Y"))), other.predict(table))
    assert cross_val_score(other, table, Y[order], cv=KFold(5)).min() > 0.8


def test_tied_times_give_one_fit_in_any_order():
    times = np.repeat(np.r_[0:40, 60:120], 5)
    first, second = (TimeVaryingSingleIndexRegressor().fit(DATA.X[::s], Y[::s], time=times[::s]) for s in (1, -1))
    assert_allclose(first.predict(NEW.X, 50), second.predict(NEW.X, 50), atol=1e-7)


def test_a_drift_is_carried_a_little_past_the_end_and_held_far_past_it():
    model = TimeVaryingSingleIndexRegressor().fit(DATA.X, DATA.y + DATA.z + 3 * U, time=U)
    at_end = model.predict(NEW.X, 1.0)
    assert np.mean(model.predict(NEW.X, 1.02) - at_end) == pytest.approx(0.06, abs=0.02)
    with pytest.warns(fj.ExtrapolationWarning, match="200 of 200 times"):
        assert_allclose(model.predict(NEW.X, 3.0), at_end)


def test_times_are_required_and_must_be_of_the_same_kind(model):
    for call in (lambda: model.predict(NEW.X), lambda: model.score(NEW.X, NEW.y)):
        with pytest.raises(ValueError, match="time_column"):
            call()
    with pytest.raises(ValueError, match="must hold numbers"):
        model.predict(NEW.X, DATES[:200])


def test_censored_responses():
    time, event = samples.censored(Y, scale=5)
    fitted = TimeVaryingSingleIndexRegressor().fit(DATA.X, time, time=U, event=event)
    assert np.mean((fitted.predict(NEW.X, NEW_U) - np.minimum(TRUTH, fitted.horizon_)) ** 2) < 0.06 * TRUTH.var()


@pytest.mark.parametrize("cv", ["global", "local"])
def test_the_papers_estimator_is_the_naive_one(cv):
    widths = np.array([0.0511, 0.1511, 0.4511])
    settings = {"degree": 0, "time_kernel": "uniform", "time_bandwidth": "shared", "bandwidth": widths}
    fitted = TimeVaryingSingleIndexRegressor(index=THETA, cv=cv, **settings).fit(DATA.X, Y)
    z, expected = fitted.transform(DATA.X)[:, 0], []
    squares = np.array([naive.time_varying_squares(U, z, Y, h) for h in widths])
    for at in z[:20]:
        h = widths[np.average(squares, axis=1, weights=(abs(z - at) <= widths[:, None]) | (cv == "global")).argmin()]
        expected.append(naive.time_varying(U, z, Y, 0.3, at, h, h))
    assert_allclose(fitted.cv_surface_[0], squares.mean(axis=1))
    assert_allclose(fitted.predict(DATA.X[:20], time=149), expected)


def test_the_grid_finds_the_index_under_the_drifting_link():
    fitted = TimeVaryingSingleIndexRegressor(candidates=[np.cos(9 * samples.GRID), THETA]).fit(DATA.X, Y)
    assert_allclose(fitted.index_, THETA)


def test_a_backtest_trains_on_the_past_only():
    times = np.random.default_rng(0).permutation(np.repeat(np.arange(250), 2))
    result = fj.backtest(DummyRegressor(strategy="quantile", quantile=1), DATA.X, times, times, cv=5)
    assert np.all(result.predictions < result.y)
    assert np.bincount(result.fold).tolist() == [50] * 5
    with pytest.raises(ValueError, match="past only"):
        fj.backtest(DummyRegressor(), DATA.X, Y, cv=KFold(3))
