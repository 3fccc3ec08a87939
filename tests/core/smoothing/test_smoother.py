import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fsim_jax as fj
from fsim_jax.core.numerics import chunks, devices, ordering
from fsim_jax.core.smoothing import backends, windows
from fsim_jax.core.smoothing.kernels import KERNELS
from fsim_jax.core.smoothing.smoother import Smoother
from tests.reference import naive

pytestmark = pytest.mark.usefixtures("x64")

WIDTHS = np.array([0.02, 0.25, 3.0])
# Each kernel and each degree, on both sides of the choices between backends.
PAIRS = [
    ("uniform", 1),
    ("triangular", 2),
    ("epanechnikov", 0),
    ("epanechnikov", 1),
    ("biweight", 0),
    ("triweight", 2),
    ("gaussian", 1),
]


def hard_scores(n=90):
    rng = np.random.default_rng(1)
    normal = rng.normal(size=n)
    return {
        "normal": normal,
        "heavy tails": rng.standard_cauchy(n) ** 3,
        "ties": np.round(4 * normal) / 4,
        "offset": normal + 1e8,
        "clusters": normal + 1e5 * (np.arange(n) % 2),
    }, 1e6 + np.sin(normal) + rng.normal(size=n)


@pytest.mark.parametrize(("kernel", "degree"), PAIRS)
@pytest.mark.smoke
def test_cv_matches_the_formula_on_hard_scores(kernel, degree):
    cases, y = hard_scores()
    weights = np.random.default_rng(2).choice([0, 0.5, 1, 2], len(y))
    for name, z in cases.items():
        expected = [naive.loo_cv(z, y, h, kernel, degree, weights) for h in WIDTHS]
        assert_allclose(fj.loo_cv(z, y, WIDTHS, kernel, degree, weights=weights), expected, rtol=1e-8, err_msg=name)


@pytest.mark.parametrize(
    ("kernel", "degree", "neighbors"),
    [
        ("epanechnikov", 0, (1, 2, 7)),
        ("triweight", 1, (2, 9)),
        ("uniform", 0, (1, 6)),
        ("biweight", 1, (3, 70)),
        ("epanechnikov", 0, (40, 2, 33)),
        ("gaussian", 2, (1, 6)),
    ],
)
@pytest.mark.smoke
def test_neighbour_cv_matches_the_formula_on_hard_scores(kernel, degree, neighbors):
    cases, y = hard_scores()
    weights = 1.0 * (np.arange(len(y)) % 11 > 0)
    for name, z in cases.items():
        expected = [naive.loo_cv(z, y, None, kernel, degree, weights, k) for k in neighbors]
        assert_allclose(fj.knn_cv(z, y, neighbors, kernel, degree, weights=weights), expected, rtol=1e-8, err_msg=name)


@pytest.mark.parametrize("neighbors", [None, (40, 2, 33)])
def test_quick_sums_serve_ordinary_scores_and_flag_distant_clusters(neighbors, monkeypatch):
    monkeypatch.setattr(backends, "_DENSE_ROWS_ON_ACCELERATOR", 0)
    cases, y = hard_scores()
    smoother, points = Smoother((KERNELS["epanechnikov"],), 0, neighbors), np.stack(list(cases.values()))[..., None]
    widths = np.broadcast_to(np.array(neighbors or WIDTHS, float)[:, None], (len(points), 3, 1))
    quick = backends.cross_validate(points, y, np.ones(len(y)), widths, smoother, quick=True)
    flagged = dict(zip(cases, np.isnan(quick).any(axis=1), strict=True))
    assert flagged["clusters"]
    assert not flagged["normal"]


@pytest.mark.parametrize("kernel", ["uniform", "epanechnikov"])
def test_buckets_find_the_same_windows_as_counting(kernel):
    @jax.jit
    def ends(z, bandwidth):
        rows = windows.sort_rows(z, z, jnp.ones(len(z)))
        return rows.window(rows.scores, bandwidth, KERNELS[kernel])

    for name, z in (hard_scores()[0] | {"constant": np.ones(90)}).items():
        for h in (1e-9, *WIDTHS, 1e30):
            inside = KERNELS[kernel].reaches(abs(np.subtract.outer(np.sort(z), np.sort(z))), h)
            first = inside.argmax(axis=1)
            assert np.array_equal(ends(z, h), [first, first + inside.sum(axis=1)]), (name, h)


@pytest.mark.parametrize("count", [1, 4, 7])
def test_cores_share_out_every_item_once_in_float64(count, monkeypatch):
    monkeypatch.setattr(chunks, "cores", lambda: 3)
    items = 1 + 1e-12 * np.arange(count)
    assert np.array_equal(chunks.across_cores(jax.jit(jnp.negative), items, 5), -items)


def test_constants_inside_a_transformation_are_cross_validated_safely():
    cases, y = hard_scores()
    found = jax.jit(lambda: fj.loo_cv(cases["clusters"], y, WIDTHS))()
    assert_allclose(found, [naive.loo_cv(cases["clusters"], y, h) for h in WIDTHS], rtol=1e-8)


@pytest.mark.parametrize("n", [3, 64, 65, 255, 256, 257])
def test_sizes_around_a_block_match_the_formula(n):
    z, y = np.random.default_rng(n).normal(size=(2, n))
    at = np.array([z[0], 0.1, -50, 50])
    assert_allclose(fj.nadaraya_watson(z, y, at, 0.4), [naive.local_fit(z, y, a, 0.4) for a in at], rtol=1e-9)


@pytest.mark.parametrize("count", [3, 4, 5, 9])
def test_chunks_cover_every_item_once(count):
    items = jnp.arange(1.0, count + 1)
    assert_allclose(chunks.map_in_chunks(jnp.square, items, 4), items**2)
    assert chunks.sum_in_chunks(lambda rows, weights: rows @ weights, items, jnp.ones(count), 4) == items.sum()


def test_tiles_of_the_dense_backend_match_the_formula():
    z, y = np.random.default_rng(0).normal(size=(2, 601))
    assert_allclose(fj.loo_cv(z, y, [0.3], "gaussian"), naive.loo_cv(z, y, 0.3, "gaussian"), rtol=1e-10)


def test_batches_broadcast_and_a_target_replaces_the_response():
    rng = np.random.default_rng(0)
    z, (y, target), widths = rng.normal(size=(2, 3, 30)), rng.normal(size=(2, 30)), rng.uniform(0.3, 1, (3, 4))
    surface = fj.loo_cv(z, y, widths, target=target)
    assert surface.shape == (2, 3, 4)
    assert_allclose(surface[1, 2, 3], naive.loo_cv(z[1, 2], y, widths[2, 3], target=target))
    assert_allclose(jax.jit(jax.vmap(lambda scores: fj.loo_cv(scores, y, widths, target=target)))(z), surface)


@pytest.mark.parametrize("kernel", ["epanechnikov", "gaussian"])
def test_float32_stays_float32_and_accurate(kernel):
    z, y = (np.random.default_rng(0).normal(size=(2, 500)) + 100).astype(np.float32)
    found = fj.loo_cv(z, y, WIDTHS, kernel, 1)
    assert found.dtype == np.float32
    expected = [naive.loo_cv(z.astype(float), y.astype(float), h, kernel, 1) for h in WIDTHS]
    assert_allclose(found, expected, rtol=1e-3)
    with jax.enable_x64(False):
        assert_allclose(jax.jit(lambda z: fj.loo_cv(z, y, WIDTHS, kernel, 1))(z), expected, rtol=1e-3)


def test_sorting_is_exact_for_values_that_differ_in_their_last_bits():
    values = np.r_[1 + np.random.default_rng(0).permutation(200) * 2.0**-52, 0.0, -0.0, -3.0]
    assert np.array_equal(jax.jit(ordering.sorting_order)(values), np.argsort(values, kind="stable"))


@pytest.mark.parametrize("blocked", [False, True])
def test_binning_is_within_its_stated_error(blocked):
    rng = np.random.default_rng(0)
    z = rng.normal(size=4200)
    y = np.sin(2 * z) + 0.3 * rng.normal(size=len(z))
    exact = Smoother((KERNELS["gaussian"],), 1, blocked=blocked)
    binned, rows, widths = exact._replace(exact_rows=4096), (y, np.ones(len(y))), np.array([[0.08], [0.3]])
    assert backends.choose(binned, len(z), 1) == "binned"
    errors = [backends.cross_validate(z[None, :, None], *rows, widths[None], smoother) for smoother in (binned, exact)]
    assert_allclose(*errors, rtol=0.01)
    if not blocked:
        at = np.linspace(-2.5, 2.5, 50)[:, None]
        assert_allclose(
            *(backends.smooth(z[:, None], *rows, at, widths, smoother) for smoother in (binned, exact)), atol=2e-3
        )


def test_no_backend_holds_all_pairs():
    z = jnp.zeros(50_000)
    program = jax.jit(lambda z: fj.loo_cv(z, z, [0.5], "gaussian")).lower(z).compile()
    assert program.memory_analysis().temp_size_in_bytes < max(1e8, 2 * devices.strategy().workspace)


def test_matrix_products_ask_for_full_precision():
    program = jax.jit(lambda z: fj.loo_cv(z, z, [0.5], "gaussian", 1)).lower(jnp.zeros(9, jnp.float32)).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


def test_time_varying_fit_and_both_criteria_match_the_formula():
    rng = np.random.default_rng(0)
    u, (z, y), widths = np.arange(1, 81) / 80, rng.normal(size=(2, 80)), np.array([0.21, 0.53])
    found = fj.time_varying_nadaraya_watson(u, z, y, np.array([[0.3], [1.0]]), z[:3], 0.21, 0.5, "epanechnikov")
    assert_allclose(
        found, [[naive.time_varying(u, z, y, a, b, 0.21, 0.5, "epanechnikov") for b in z[:3]] for a in (0.3, 1)]
    )
    squares = np.array([naive.time_varying_squares(u, z, y, h) for h in widths])
    assert_allclose(fj.time_varying_cv(u, np.stack([z, -z]), y, widths), [squares.mean(axis=1)] * 2, rtol=1e-10)
    local = np.average(squares, axis=1, weights=abs(z - 0.2) <= widths[:, None])
    assert_allclose(fj.time_varying_cv(u, z, y, widths, at_z=0.2), local, rtol=1e-10)
    blocked = [naive.time_varying_squares(u, z, y, h, block=5).mean() for h in widths]
    assert_allclose(fj.time_varying_cv(u, z, y, widths, block=True), blocked, rtol=1e-10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda z: fj.loo_cv(z, z, [-1.0]), "bandwidths must be positive"),
        (lambda z: fj.loo_cv(z, z[:3], [1.0]), "y must have one value"),
        (lambda z: fj.loo_cv(z, z, [1.0], "quadratic"), "kernel must be one of"),
        (lambda z: fj.loo_cv(z, z, [1.0], degree=3), "degree must be one of"),
        (lambda z: fj.loo_cv(z, np.where(z == 2, np.nan, z), [1.0]), "y contains NaN at row 2"),
        (lambda z: fj.knn_cv(z, z, (4,)), "neighbors must be between 1 and 3"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.arange(5.0))
