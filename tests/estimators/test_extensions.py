import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import fsim_jax as fj
from fsim_jax import SingleIndexRegressor
from fsim_jax.core import bands
from tests import samples
from tests.samples import GRID, covered

pytestmark = pytest.mark.filterwarnings("ignore::fsim_jax.ExtrapolationWarning")

NEW = samples.draw(1, 200)


def two_index_mean(data):
    return data.z + data.z * (data.X[:, 8] - data.X[:, 13]) / 2


def test_two_indices_and_their_intervals():
    data = samples.draw(0, link=np.zeros_like)
    y, truth = data.y + two_index_mean(data), two_index_mean(NEW)
    one, two = (SingleIndexRegressor(n_indices=count).fit(data.X, y) for count in (1, 2))
    assert two.transform(NEW.X).shape == (200, 2)
    assert two.index_band().shape == (2, 20, 2)
    drawn = fj.plots.plot_link_surface(two, NEW.X, Figure().subplots()).collections[0]
    assert_allclose(drawn.get_array(), two.predict(NEW.X))
    framed = fj.plots.plot_link_surface(two.set_output(transform="pandas"), NEW.X, Figure().subplots()).collections[0]
    assert_allclose(framed.get_array(), drawn.get_array())
    assert np.mean((two.predict(NEW.X) - truth) ** 2) < 0.1 * np.mean((one.predict(NEW.X) - truth) ** 2)
    assert covered(two.predict_interval(NEW.X), truth).mean() > 0.85


def test_auto_counts_the_indices():
    data = samples.draw(0, link=np.zeros_like)
    assert SingleIndexRegressor(n_indices="auto").fit(data.X, data.y + np.tanh(data.z)).n_indices_ == 1
    assert SingleIndexRegressor(n_indices="auto").fit(data.X, data.y + two_index_mean(data)).n_indices_ == 2


def with_covariates(seed):
    data, rng = samples.draw(seed), np.random.default_rng(seed + 500)
    age, group = 50 + 6 * data.z + 8 * rng.normal(size=200), rng.choice(["a", "b", "c"], 200)
    return samples.frame(data.X, age=age, group=group), data.y + 0.05 * age - (group == "c")


def test_linear_coefficients_are_covered_when_correlated_with_the_index():
    hits = []
    for seed in range(50):
        table, y = with_covariates(seed)
        model = SingleIndexRegressor(linear=["age", "group"]).fit(table, y)
        hits.append(covered(model.coef_interval(), np.array([0.05, 0, -1])))
    assert model.coef_names_ == ["age", "group=b", "group=c"]
    assert 0.9 < np.mean(hits) < 0.99
    assert model.score(*with_covariates(99)) > 0.9
    assert_allclose(model.predict(table.iloc[:, ::-1]), model.predict(table))
    with pytest.raises(ValueError, match="'d' at row 0, which is not among its categories"):
        model.predict(table.assign(group="d"))


def test_sparsity_selects_among_more_covariates_than_rows_under_censoring():
    data, covariates = samples.draw(0), np.random.default_rng(1).normal(size=(200, 210))
    time, event = samples.censored(data.y + covariates[:, [3, 9]] @ [1, -0.5], scale=12)
    model = SingleIndexRegressor(linear=range(210), sparsity="auto").fit(np.c_[covariates, data.X], time, event=event)
    assert np.flatnonzero(model.coef_).tolist() == [3, 9]
    assert_allclose(model.coef_[[3, 9]], [1, -0.5], atol=0.1)


def test_several_curves_feed_one_index_whatever_their_units():
    def design(seed, scale):
        first, second = samples.draw(seed), samples.draw(seed + 50).X[:, ::2]
        return np.c_[first.X[:, ::2], scale * second], np.tanh(first.z + second[:, 2]), first.y - first.mean

    X, mean, noise = design(0, 1)
    plain = SingleIndexRegressor([GRID[::2], GRID[::2]]).fit(X, mean + noise)
    other = SingleIndexRegressor([GRID[::2], 500 * GRID[::2]]).fit(design(0, 1e4)[0], mean + noise)
    assert np.mean((plain.predict(design(1, 1)[0]) - design(1, 1)[1]) ** 2) < 0.02
    assert_allclose(other.predict(design(1, 1e4)[0]), plain.predict(design(1, 1)[0]), atol=1e-6)


def test_missing_responses_are_imputed_only_on_request_and_without_bias():
    errors = []
    for seed in range(30):
        data = samples.draw(seed)
        y = np.where(data.z + 1.5 * np.random.default_rng(seed + 500).normal(size=200) > 1, np.nan, data.y)
        model = SingleIndexRegressor(missing="impute").fit(data.X, y)
        errors.append([model.response_mean_ - data.y.mean(), np.nanmean(y) - data.y.mean()])
    assert abs(np.mean(errors, axis=0)[0]) < 0.01 < 0.1 < abs(np.mean(errors, axis=0)[1])
    assert np.array_equal(model.imputed_response_[~np.isnan(y)], y[~np.isnan(y)])
    with pytest.raises(ValueError, match="y contains NaN"):
        SingleIndexRegressor().fit(data.X, y)


def test_a_model_repeats_its_preprocessing():
    data, step = samples.draw(), fj.CurveTransformer(derivative=1)
    gapped = np.where(np.arange(20) == 5, np.nan, NEW.X)
    model = SingleIndexRegressor(preprocessor=step).fit(data.X, data.y)
    by_hand = SingleIndexRegressor().fit(step.fit_transform(data.X), data.y)
    assert_allclose(model.predict(gapped), by_hand.predict(step.transform(gapped)), atol=1e-6)


@pytest.mark.parametrize("link", [np.tanh, np.positive])
@pytest.mark.usefixtures("x64")
def test_a_covariate_that_marks_one_row_is_as_uncertain_as_the_noise(link):
    data = samples.draw(3, link=link, noise=0.3)
    linear = np.c_[np.arange(200) == 7, np.random.default_rng(0).normal(size=200)]
    errors = bands.linear_standard_errors(fj.fit(data.X, data.y, GRID, linear=linear))
    assert_allclose(errors, [0.3, 0.3 / 200**0.5], rtol=0.3)
