"""Unusual curves, validation and several responses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import Ridge

import fsim_jax as fj
from fsim_jax.core.index import line
from fsim_jax.estimators import baselines, folds
from tests import samples

pytestmark = pytest.mark.filterwarnings("ignore::fsim_jax.ExtrapolationWarning")


def spectra(seed, n=250):
    data = samples.draw(seed, n)
    return data.X + 0.003 * np.random.default_rng(seed + 50).normal(size=data.X.shape), data.y


X, Y = spectra(0)
NEW, NEW_Y = spectra(1, 200)


@pytest.fixture(scope="module")
def model():
    return fj.SingleIndexRegressor().fit(X, Y)


def test_unusual_curves_are_flagged_for_their_own_reason(model, tmp_path):
    fj.save(model, tmp_path / "m")
    loaded, peak = fj.load(tmp_path / "m"), 0.05 * np.eye(20)[np.arange(200) % 18 + 1]
    assert loaded.diagnose(NEW)["outside"].mean() < 0.05
    assert loaded.diagnose(NEW + peak).eval("Q > Q_limit and peak > peak_limit").all()
    scaled = loaded.diagnose(10 * samples.draw(1).X)
    assert scaled.eval("T2 > T2_limit").all()
    assert 0.5 < (~scaled["in_range"]).mean() < 1
    assert loaded.diagnose(pd.DataFrame(NEW[:2], ["a", "b"])).index.tolist() == ["a", "b"]
    with pytest.warns(fj.ExtrapolationWarning, match="200 of 200 curves are unlike"):
        loaded.predict(NEW + peak)


def test_leverage_and_distance_are_the_textbook_ones(model):
    size, (_, values, vectors) = model._screen.components.shape[1], np.linalg.svd(X - X.mean(axis=0))
    scores, found = (NEW - X.mean(axis=0)) @ vectors.T, model.diagnose(NEW)
    assert size == 8
    assert_allclose(found["T2"], (scores[:, :size] ** 2 / (values[:size] ** 2 / 250)).sum(axis=1), rtol=1e-6)
    assert_allclose(found["Q"], (scores[:, size:] ** 2).sum(axis=1), rtol=1e-6)


def test_a_stray_training_curve_hides_no_later_one():
    stray = np.vstack([X[:-1], np.random.default_rng(0).normal(size=20)])
    assert fj.FunctionalKernelRegressor().fit(stray, Y).diagnose(NEW + 0.05 * np.eye(20)[9])["outside"].mean() > 0.95


def test_the_figures_follow_their_formulas(model):
    found = fj.validate(model, X, test=(NEW, NEW_Y))
    errors = model.predict(NEW) - NEW_Y
    expected = {"RMSEP": np.mean(errors**2) ** 0.5, "bias": errors.mean(), "SEP": errors.std(ddof=1)}
    expected |= {"slope": np.polyfit(NEW_Y, model.predict(NEW), 1)[0], "R²": model.score(NEW, NEW_Y)}
    assert found.figures.loc["model"].to_dict() == pytest.approx(expected | {"RPD": NEW_Y.std() / errors.std()})
    assert found.figures["RMSEP"].idxmin() == "model"


def test_the_linear_paths_are_scikit_learns():
    centred, y = X[:15] - X[:15].mean(axis=0), Y[:15] - Y[:15].mean()
    for count in (1, 4, 9):
        assert_allclose(
            baselines.pls_path(centred, y)[:, count - 1], PLSRegression(count, scale=False).fit(centred, y).coef_[0]
        )
    for columns in (centred, centred[:, :6]):
        assert_allclose(baselines.ridge_path(columns, y)[:, -7], Ridge(0.1 * (columns**2).sum()).fit(columns, y).coef_)


def test_suspects_are_named_with_their_reasons():
    curves, y = X.copy(), Y.copy()
    curves[7, 9], y[30] = curves[7, 9] + 0.5, y[30] + 2
    found = fj.validate(fj.SingleIndexRegressor().fit(curves, y), curves, cv=5)
    assert found.suspects["reason"].iloc[:2].to_dict() == {7: "residual distance, a stray point", 30: "large error"}
    assert len(found.suspects) < 12
    assert "s7" in [text.get_text() for text in fj.plots.plot_influence(found, ids=[f"s{i}" for i in range(250)]).texts]


def test_each_fold_learns_its_own_reference_curve():
    curves = X + 5 * np.sin(6 * samples.GRID)
    model = fj.SingleIndexRegressor(preprocessor=fj.CurveTransformer(scatter="msc")).fit(curves, Y)
    trial = next(folds.cross_validation(model, curves, 5)[2])
    assert_allclose(trial.model._layout.preprocessors[0].reference_, np.delete(curves, trial.rows, axis=0).mean(axis=0))
    assert_allclose(model._layout.preprocessors[0].reference_, curves.mean(axis=0))


def test_several_responses_get_a_model_each_and_decompose_once(model, tmp_path, monkeypatch):
    calls, decompose = [], line._decompositions
    monkeypatch.setattr(line, "_decompositions", lambda *arguments: calls.append(1) or decompose(*arguments))
    fj.save(fj.SingleIndexRegressor().fit(X, pd.DataFrame({"a": X[:, 2] + 0.1 * Y, "b": Y})), tmp_path / "m")
    both = fj.load(tmp_path / "m")
    assert len(calls) == 1
    assert_allclose(both.predict(NEW)[:, 1], model.predict(NEW), atol=1e-7)
    assert_allclose(both.predict_interval(NEW)[:, 1], model.predict_interval(NEW), atol=1e-7)
    assert both.score(NEW, np.c_[both.predict(NEW)[:, 0], NEW_Y]) == pytest.approx((1 + model.score(NEW, NEW_Y)) / 2)
    assert "b: link" in both.summary()
    assert both.diagnose(NEW).shape == (200, 8)
