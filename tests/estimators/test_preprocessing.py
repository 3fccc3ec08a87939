from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import savgol_filter

import fsim_jax as fj
from fsim_jax import CurveTransformer


def test_curves_on_their_own_grids_meet_on_the_range_that_all_cover():
    step = CurveTransformer(output_grid=3)
    curves = step.fit_transform([([0, 1, 4], [0, 1, 4]), pd.Series([10, 2], index=[5, 1])])
    assert_allclose(step.grid_, [1, 2.5, 4])
    assert_allclose(curves, [[1, 2.5, 4], [2, 5, 8]])


def test_a_short_curve_is_extended_only_on_request():
    curves = [[1, 2, 3], [1, 2, np.nan]]
    with pytest.raises(ValueError, match=r"Curve 1 has values from 0 to 0\.5 only"):
        CurveTransformer().fit_transform(curves)
    assert CurveTransformer(ends="hold").fit_transform(curves)[1].tolist() == [1, 2, 2]


def test_smoothing_removes_noise_and_pandas_output_keeps_the_grid():
    grid = np.linspace(2, 5, 200)
    noisy = np.sin(grid) + 0.1 * np.random.default_rng(0).normal(size=(3, 200))
    smooth = CurveTransformer(grid, n_basis=6).set_output(transform="pandas").fit_transform(noisy)
    assert np.std(smooth.to_numpy() - np.sin(grid)) < 0.03
    assert np.array_equal(smooth.columns.astype(float), grid)


def test_an_fdatagrid_brings_its_grid():
    data = SimpleNamespace(data_matrix=np.array([[[0.0], [2.0], [6.0]]]), grid_points=(np.array([0, 1, 3]),))
    assert_allclose(CurveTransformer(derivative=1).fit_transform(data), [[2, 2, 2]])


SPECTRA, GRID = fj.datasets.load_tecator().X[:30], np.linspace(850, 1050, 100)


def corrected(curves=SPECTRA, grid=GRID, **steps):
    return fj.CurveTransformer(grid, **steps).fit(curves[:20]).transform(curves)


def test_scatter_corrections_and_detrending_are_the_textbook_ones():
    mean, t = SPECTRA[:20].mean(axis=0), (GRID - 950) / 100
    assert_allclose(corrected(scatter="snv"), [(x - x.mean()) / x.std(ddof=1) for x in SPECTRA])
    assert_allclose(corrected(scatter="msc"), [(x - a) / b for x in SPECTRA for b, a in [np.polyfit(mean, x, 1)]])
    baseline = np.vander(t, 3)
    fits = np.linalg.lstsq(np.c_[mean, baseline], SPECTRA.T)[0].T
    assert_allclose(corrected(scatter="emsc"), (SPECTRA - fits[:, 1:] @ baseline.T) / fits[:, :1])
    assert_allclose(corrected(detrend=2), [x - np.polyval(np.polyfit(t, x, 2), t) for x in SPECTRA], atol=1e-12)


@pytest.mark.parametrize("derivative", [0, 1, 2])
def test_the_filter_is_scipys_on_each_stretch_that_is_kept(derivative):
    expected = [
        savgol_filter(part, 11, 3, derivative, GRID[1] - GRID[0]) for part in (SPECTRA[:, 5:40], SPECTRA[:, 50:])
    ]
    steps = {"keep": (1050, 860), "drop": [(930, 950)], "savgol": (11, 3), "derivative": derivative}
    assert_allclose(corrected(**steps), np.hstack(expected), atol=1e-12)
    assert_allclose(corrected(SPECTRA[:, ::-1], GRID[::-1], **steps)[:, ::-1], np.hstack(expected), atol=1e-12)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ({"savgol": 10}, "must be odd"),
        ({"savgol": (5, 1), "derivative": 2}, "degree in savgol"),
        ({"savgol": 11, "keep": (850, 860)}, "is 11 points"),
        ({"keep": (1, 2)}, "leave 0 of the points"),
        ({"drop": 900}, "must be a pair"),
        ({"scatter": "snv", "curves": np.ones((20, 100))}, "Curve 0 is constant"),
    ],
)
def test_steps_that_cannot_work_are_named(steps, message):
    with pytest.raises(ValueError, match=message):
        corrected(**steps)


def test_the_transformer_knows_its_columns_names():
    table = pd.DataFrame(SPECTRA[:, :3], columns=["a", "b", "c"])
    step = fj.CurveTransformer([1, 2, 3], drop=(3, 4)).fit(table)
    assert step.feature_names_in_.tolist() == ["a", "b", "c"]
    assert step.get_feature_names_out(["a", "b", "c"]).tolist() == ["1.0", "2.0"]
    with pytest.raises(ValueError, match="feature names should match"):
        step.transform(table[["b", "a", "c"]])
