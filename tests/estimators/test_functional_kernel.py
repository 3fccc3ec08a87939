import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

from fsim_jax import FunctionalKernelRegressor
from tests import samples
from tests.reference import naive
from tests.samples import GRID, WEIGHTS

X, Y, _, _ = samples.draw()
NEW = samples.draw(1, 50)


@pytest.mark.parametrize("metric", ["l2", "pca"])
def test_predictions_match_the_formula(metric):
    curves, new = X * WEIGHTS**0.5, NEW.X * WEIGHTS**0.5
    if metric == "pca":
        curves, new = (PCA(4, svd_solver="full").fit(curves).transform(part) for part in (curves, new))
    model = FunctionalKernelRegressor(metric=metric).fit(X, Y)
    expected = [naive.local_fit(np.linalg.norm(curves - row, axis=1), Y, 0, model.bandwidth_) for row in new]
    assert_allclose(model.predict(NEW.X), expected)


def test_twins_tie_as_neighbours_and_at_distance_zero():
    twins = np.r_[X[:100], X[:100]]
    model = FunctionalKernelRegressor(neighbors=1).fit(twins, Y)
    for new in (NEW.X, twins[:50]):
        nearest = ((new[:, None] - X[:100]) ** 2 @ WEIGHTS).argmin(axis=1)
        assert_allclose(model.predict(new), (Y[nearest] + Y[nearest + 100]) / 2)


def test_the_derivative_metric_ignores_a_baseline():
    model = FunctionalKernelRegressor(metric="derivative", neighbors=[3, 8]).fit(X, Y)
    assert_allclose(model.predict(NEW.X + 5 + 3 * GRID), model.predict(NEW.X))
    assert model.neighbors_ == model.cv_bandwidths_[0, model.cv_surface_.argmin()]


def test_censored_fits_and_their_intervals():
    time, event = samples.censored(Y)
    model = FunctionalKernelRegressor().fit(X, time, event=event)
    ignoring = FunctionalKernelRegressor().fit(X, time)
    assert abs(model.predict(X).mean() - Y.mean()) < 0.5 * abs(ignoring.predict(X).mean() - Y.mean())
    for method in ("default", "bootstrap"):
        assert samples.covered(model.predict_interval(NEW.X, method=method), NEW.mean).mean() > 0.7
    assert samples.covered(model.predict_interval(NEW.X, kind="observation"), NEW.y).mean() > 0.85
