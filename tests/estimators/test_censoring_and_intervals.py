import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm
from sklearn.model_selection import cross_val_score

import fsim_jax as fj
from fsim_jax import SingleIndexRegressor
from tests import samples
from tests.reference import naive
from tests.samples import THETA, covered

pytestmark = pytest.mark.filterwarnings("ignore::fsim_jax.ExtrapolationWarning")

X, Y, _, _ = samples.draw()
TIME, EVENT = samples.censored(Y)
NEW = samples.draw(1, 200)
CENTRAL = abs(NEW.z) < 1.645


def restricted(mean, horizon, noise=0.2):
    gap = (min(horizon, 1e3) - mean) / noise
    return mean - noise * (norm.pdf(gap) - gap * norm.sf(gap))


def test_with_nothing_censored_the_fit_is_the_plain_one():
    model = SingleIndexRegressor().fit(X, Y, event=np.ones(200))
    assert model.horizon_ == np.inf
    samples.assert_same(model.predict(NEW.X), SingleIndexRegressor().fit(X, Y).predict(NEW.X))


def test_the_default_is_far_better_than_the_papers_synthetic_response():
    errors = dict.fromkeys(["doubly_robust", "ipcw", "synthetic"], 0)
    for seed in range(8):
        data = samples.draw(seed)
        time, event = samples.censored(data.y + 2, seed)
        for method in errors:
            model = SingleIndexRegressor(censoring=method).fit(data.X, time, event=event)
            errors[method] += np.mean((model.predict(NEW.X) - restricted(NEW.mean + 2, model.horizon_)) ** 2)
    assert max(errors["doubly_robust"], errors["ipcw"]) < 0.2 * errors["synthetic"]


def test_short_follow_up_estimates_the_restricted_mean_and_says_so():
    biases = []
    for seed in range(30):
        data = samples.draw(seed)
        time, event = samples.censored(data.y, seed, 3 * np.exp(-0.5 * data.z))
        model = SingleIndexRegressor().fit(data.X, np.minimum(time, 0.4), event=event & (time < 0.4))
        biases.append(np.mean(model.predict(data.X) - restricted(data.mean, 0.4)))
    assert model.horizon_ == 0.4
    assert abs(np.mean(biases)) < 0.01
    assert "restricted mean E[min(Y, 0.4)]" in model.summary()
    assert f"{model.censored_share_:.0%} of rows censored" in model.summary()


def test_a_grid_search_smooths_the_weighted_response():
    model = SingleIndexRegressor(index="grid", n_basis=4, degree=0, censoring="ipcw", horizon=1.0).fit(
        X, TIME, event=EVENT
    )
    time = np.minimum(TIME, 1)
    weights = np.asarray(fj.censoring_weights(time, EVENT | (TIME >= 1)))
    assert model.cv_surface_.min() == pytest.approx(
        naive.loo_cv(model.transform(X)[:, 0], time, model.bandwidth_, weights=weights)
    )


def test_scores_need_the_events_and_estimate_the_uncensored_score():
    model = SingleIndexRegressor().fit(X, TIME, event=EVENT)
    time, event = samples.censored(NEW.y, 1)
    assert model.score(NEW.X, time, event=event) == pytest.approx(
        model.score(NEW.X, NEW.y, event=np.ones(200)), abs=0.04
    )
    data = samples.draw(0, 250)
    time, event = samples.censored(data.y)
    assert cross_val_score(SingleIndexRegressor(), data.X, samples.structured(time, event)).mean() > 0.8
    with pytest.raises(ValueError, match="structured array"):
        cross_val_score(SingleIndexRegressor(), data.X, time, params={"event": event}, error_score="raise")


@pytest.mark.parametrize(
    ("event", "horizon", "message"),
    [
        (EVENT + 1, "auto", "found the codes 1, 2"),
        (np.where(np.arange(200) == 4, np.nan, EVENT), "auto", "event contains NaN at row 4"),
        (np.zeros(200), "auto", "all rows are censored"),
        (np.where(EVENT, "dead", "alive"), "auto", "found the values"),
        (EVENT, 99.0, "past the end of follow-up"),
    ],
)
def test_unusable_events_are_named(event, horizon, message):
    with pytest.raises(ValueError, match=message):
        SingleIndexRegressor(horizon=horizon).fit(X, TIME, event=event)


@pytest.mark.parametrize("case", ["plain", "censored", "series"])
def test_intervals_cover(case):
    of_mean, of_observation = [], []
    for seed in range(40):
        data = samples.draw(seed + 10)
        y, event = samples.censored(data.y, seed, 1.5) if case == "censored" else (data.y, None)
        if case == "series":
            y = data.mean + 0.2 * samples.autoregressive(np.random.default_rng(seed), 200)
        model = SingleIndexRegressor(time_series=case == "series").fit(data.X, y, event=event)
        interval, new = model.predict_interval(NEW.X), samples.draw(seed + 100)
        assert covered(interval, model.predict(NEW.X)).all()
        of_mean.append(covered(interval, restricted(NEW.mean, model.horizon_))[CENTRAL].mean())
        of_observation.append(covered(model.predict_interval(new.X, kind="observation"), new.y).mean())
    assert 0.91 < np.mean(of_mean) < 0.98
    assert 0.93 < np.mean(of_observation) < 0.97


def test_the_bootstrap_is_seeded_and_about_as_long_as_the_default():
    model = SingleIndexRegressor().fit(X, Y)
    first, again, other = (
        model.predict_interval(NEW.X, method="bootstrap", n_bootstrap=60, random_state=s) for s in (0, 0, 1)
    )
    samples.assert_same(first, again)
    assert not np.allclose(first, other)
    assert 0.7 < np.median(np.diff(first) / np.diff(model.predict_interval(NEW.X))) < 1.2


def test_the_asymptotic_interval_is_the_sandwich():
    model = SingleIndexRegressor(index=THETA, degree=0, bandwidth=0.1).fit(X, Y)
    z, at = model.transform(X)[:, 0], model.transform(NEW.X[:5])
    residuals = Y - [naive.local_fit(np.delete(z, i), np.delete(Y, i), z[i], 0.1, "gaussian") for i in range(200)]
    shares = naive.KERNELS["gaussian"]((z - at) / 0.1)
    half = norm.ppf(0.95) * np.sqrt(shares**2 @ residuals**2) / shares.sum(axis=1)
    assert_allclose(
        model.predict_interval(NEW.X[:5], 0.9, method="asymptotic"),
        model.predict(NEW.X[:5])[:, None] + np.outer(half, [-1, 1]),
    )


def test_intervals_come_from_the_link_that_predicts():
    flat, good, rough = (SingleIndexRegressor(index=THETA, degree=0, bandwidth=h).fit(X, Y) for h in (50.0, 0.1, 0.01))
    # A flat link explains nothing, so a new response may lie anywhere about it.
    assert np.ptp(flat.predict(NEW.X)) < 0.01
    assert np.diff(flat.predict_interval(NEW.X, kind="observation")).min() > 0.5
    assert np.median(np.diff(rough.predict_interval(NEW.X)) / np.diff(good.predict_interval(NEW.X))) > 1.5
    jumps = np.diff(rough.predict_quantiles(NEW.X, [0.5])[:, 0] - good.predict_quantiles(NEW.X, [0.5])[:, 0])
    assert np.corrcoef(jumps, np.diff(rough.predict(NEW.X) - good.predict(NEW.X)))[0, 1] > 0.9


@pytest.mark.parametrize("method", ["default", "bootstrap"])
def test_a_grids_interval_counts_its_coarse_index(method):
    hits = []
    for seed in range(15):
        model = SingleIndexRegressor(index="grid", n_basis=4, degree=0).fit(*samples.draw(seed + 10)[:2])
        hits.append(covered(model.predict_interval(NEW.X, method=method, n_bootstrap=60), NEW.mean)[CENTRAL])
    assert np.mean(hits) > 0.9


def test_bands_and_the_derivative():
    whole_link, index, slope_errors = [], [], []
    for seed in range(30):
        data = samples.draw(seed)
        model = SingleIndexRegressor().fit(data.X, data.y)
        scores = np.linspace(-0.9, 0.9, 40)
        ratio = np.polyfit(model.transform(data.X)[:, 0], data.z, 1)[0]
        whole_link.append(covered(model.link_band(scores), np.tanh(ratio * scores)).all())
        index.append(covered(model.index_band(), THETA).mean())
        slope_errors.append(abs(model.link_derivative(scores) - ratio / np.cosh(ratio * scores) ** 2).mean())
    assert np.mean(whole_link) > 0.85
    assert np.mean(index) > 0.9
    assert np.mean(slope_errors) < 0.2


def test_quantiles_follow_skewed_heteroscedastic_noise_and_invert_the_survival_function():
    def noisy(data, seed):
        return data.mean + 0.3 * np.exp(0.5 * data.z) * (np.random.default_rng(seed).exponential(size=200) - 1)

    levels, below = np.array([0.1, 0.5, 0.9]), []
    for seed in range(30):
        data = samples.draw(seed + 10)
        model = SingleIndexRegressor().fit(data.X, noisy(data, seed))
        quantiles = model.predict_quantiles(NEW.X, levels)
        assert np.all(np.diff(quantiles) >= 0)
        below.append(noisy(NEW, seed + 100)[:, None] <= quantiles)
    for half in (NEW.z < 0, NEW.z > 0):
        assert_allclose(np.mean(below, axis=0)[half].mean(axis=0), levels, atol=0.06)
    assert_allclose(model.predict_survival_function(NEW.X[:1], quantiles[0])[0], 1 - levels, atol=0.005)
    functions = model.predict_survival_function(NEW.X[:2])
    assert_allclose(functions[1](model.unique_times_), model.predict_survival_function(NEW.X[:2], return_array=True)[1])
    variance = model.predict_variance(NEW.X)
    assert variance[NEW.z > 0.7].mean() > 2 * variance[NEW.z < -0.7].mean()


def test_quantiles_inherit_no_smoothing_bias_where_the_link_bends():
    def noise_scale(data):
        return 0.4 * np.exp(0.5 * data.z)

    new, below = samples.draw(1, 200, lambda z: np.sin(2 * z)), []
    for seed in range(30):
        data = samples.draw(seed + 10, link=lambda z: np.sin(2 * z))
        y = data.mean + noise_scale(data) * (np.random.default_rng(seed).exponential(size=200) - 1)
        lowest = SingleIndexRegressor().fit(data.X, y).predict_quantiles(new.X, [0.1])[:, 0]
        below.append(1 - np.exp(-np.maximum((lowest - new.mean) / noise_scale(new) + 1, 0)))
    assert abs(np.mean(below, axis=0)[new.z < 0].mean() - 0.1) < 0.02


@pytest.mark.parametrize(
    "arguments", [{"level": 95}, {"kind": "prediction"}, {"kind": "observation", "method": "bootstrap"}]
)
def test_bad_interval_arguments_are_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        SingleIndexRegressor().fit(X, Y).predict_interval(NEW.X, **arguments)
