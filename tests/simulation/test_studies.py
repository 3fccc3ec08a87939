import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import distributed
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fsim_jax as fj
from fsim_jax.core.numerics import devices
from fsim_jax.core.numerics.compilation import computing, to_numpy
from fsim_jax.simulation import chunks, cluster, config
from tests import samples
from tests.reference import naive

CONFIGS = Path(__file__).parents[2] / "configs"
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
PLUGINS = """
import time
import jax

def waves(key, n, points, size=1.0):
    return size * jax.random.normal(key, (n, points))

def cubed(z):
    return z**3

def average(replicate, key):
    return {"statistic": (replicate.lifetimes - replicate.truth.mean).mean() * len(replicate.y) ** 0.5}

def slow(replicate, key):
    time.sleep(0.1)
    return average(replicate, key)

slow.on_host = True
"""
STUDY = """
seed = 3
replications = 24
[data]
design = "own.py:waves"
link = "own.py:cubed"
n = 20
points = 5
rate = [0.5, 2]
[variants."=a_b&c"]
estimator = "own.py:{}"
"""


def write_study(folder):
    (folder / "own.py").write_text(PLUGINS)
    for name in ("average", "slow"):
        (folder / f"{name}.toml").write_text("figures = []" * (name == "slow") + STUDY.format(name))
    return folder


@pytest.fixture
def study(tmp_path):
    return write_study(tmp_path)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """A finished run on one device, with which the others are compared."""
    folder = write_study(tmp_path_factory.mktemp("study"))
    plain_run(folder)
    return folder / "plain"


@computing()
def drawn(seed, cell, count):
    return to_numpy(chunks.draw(seed, cell, range(count))[1])


def summary_in(folder):
    return pd.read_csv(folder / "summary.csv")


def plain_run(study):
    fj.run_study(study / "average.toml", study / "plain")
    return summary_in(study / "plain")


def command(study, name, out):
    return [sys.executable, "-m", "fsim_jax", "study", study / f"{name}.toml", "--out", study / out, "--chunk", "6"]


def wait_for_a_chunk(folder):
    deadline = time.monotonic() + 120
    while not list(folder.glob("chunks/*.json")):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_outputs_agree_and_keep_names_as_text(plain):
    summary, study = summary_in(plain), plain.parent
    rows = pd.read_csv(study / "plain" / "replications.csv").groupby("rate")["statistic"]
    assert_allclose(summary[["bias", "bias_se", "variance"]], np.c_[rows.mean(), rows.sem(), rows.var(ddof=0)])
    assert summary["variant"][0] == "'=a_b&c"
    assert r"=a\_b\&c" in (study / "plain" / "summary.tex").read_text()
    assert "jax" in json.loads((study / "plain" / "study.json").read_text())["versions"]
    assert (study / "plain" / "figure1.png").read_bytes().startswith(b"\x89PNG")


def test_a_cell_does_not_depend_on_the_chunk_size_or_on_other_cells(study, plain):
    (study / "one.toml").write_text(STUDY.format("average").replace("[0.5, 2]", "2.0"))
    assert fj.run_study(study / "one.toml", study / "one", chunk=5)["bias"][0] == pytest.approx(
        summary_in(plain)["bias"][1]
    )


def test_a_killed_run_resumes_to_the_same_result(study, plain):
    with subprocess.Popen(command(study, "slow", "killed")) as process:
        wait_for_a_chunk(study / "killed")
        process.kill()
    assert not (study / "killed" / "summary.csv").exists()
    kept = {path: path.stat().st_mtime_ns for path in (study / "killed").glob("chunks/*.json")}
    fj.run_study(study / "slow.toml", study / "killed", chunk=5)
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in kept.items())
    pd.testing.assert_frame_equal(summary_in(study / "killed"), summary_in(plain))


def test_four_devices_give_the_same_result(study, plain):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    code = (
        "import numpy as np, fsim_jax as fj; c = np.random.default_rng(0).normal(size=(20001, 3)); f = c[:60];"
        "shared, alone = (fj.grid_search(rows, f, f[:, 0], [0.5]).cv for rows in (c, c[::500]));"
        "assert np.allclose(shared[::500], alone, rtol=1e-9);"
        "from fsim_jax.cli import main; main()"
    )
    arguments = command(study, "average", "four")[3:]
    subprocess.run([sys.executable, "-c", code, *arguments], env=environment, check=True)
    assert len(json.loads((study / "four" / "study.json").read_text())["devices"]) == 4
    pd.testing.assert_frame_equal(summary_in(study / "four"), summary_in(plain))


def test_a_cluster_that_loses_a_worker_gives_the_same_result(study, plain):
    with distributed.LocalCluster(n_workers=2, **LOOPBACK) as local:
        victim = next(iter(local.workers.values())).pid
        killer = threading.Thread(target=lambda: (wait_for_a_chunk(study / "dask"), os.kill(victim, signal.SIGKILL)))
        killer.start()
        fj.run_study(study / "slow.toml", study / "dask", scheduler=local.scheduler_address, chunk=6)
        assert victim not in [worker.pid for worker in local.workers.values()]
        killer.join()
    pd.testing.assert_frame_equal(summary_in(study / "dask"), summary_in(plain))


def test_workers_size_the_chunks_and_must_be_there_with_this_release(study, monkeypatch):
    monkeypatch.setattr(cluster, "_WORKER_SECONDS", 0.2)
    monkeypatch.setattr(chunks, "_LARGEST_CPU_CHUNK", 1)
    monkeypatch.setattr(chunks, "_LARGEST_ACCELERATOR_CHUNK", 1)
    with distributed.LocalCluster(n_workers=0, **LOOPBACK) as local, distributed.Client(local) as client:

        def run(out):
            fj.run_study(study / "average.toml", study / out, scheduler=local.scheduler_address)

        with pytest.warns(RuntimeWarning, match="has no workers"), pytest.raises(TimeoutError, match="dask worker"):
            run("first")
        local.scale(1), client.wait_for_workers(1)
        run("first")
        assert len(list(study.glob("first/chunks/*"))) == 2
        client.run(lambda: setattr(__import__("fsim_jax"), "__version__", "0.0.1"))
        with pytest.raises(ValueError, match=r"worker has fsim_jax 0\.0\.1"):
            run("second")


def test_a_chunk_that_does_not_fit_is_halved_until_nothing_does(study):
    with devices.following(devices.Strategy.for_accelerator(8e9)):
        # The cells' constants are kept from this run, so that only the replications need room.
        fj.run_study(study / "average.toml", study / "roomy")
        fj.run_study(study / "average.toml", study / "tight", chunk=24, memory=0.5)
        with pytest.raises(MemoryError, match="too little free memory"):
            fj.run_study(study / "average.toml", study / "none", memory=0.001)
    assert len(list(study.glob("tight/chunks/*"))) > 2
    pd.testing.assert_frame_equal(summary_in(study / "tight"), summary_in(study / "roomy"))


def test_float32_gives_a_study_the_same_answers(tmp_path):
    methods = {"default": "error", "printed_censored": "statistic", "shared_bandwidth": "error"}
    variants = {
        name + dtype: {"estimator": name, "dtype": dtype} for name in methods for dtype in ("float32", "float64")
    }
    data = {"n": 40, "points": 8, "queries": 20, "link": "tanh", "standardise": True, "noise_sd": 0.3}
    fj.run_study({"replications": 2, "data": data, "variants": variants, "figures": []}, tmp_path)
    rows = pd.read_csv(tmp_path / "replications.csv").set_index("variant")
    for name, measure in methods.items():
        assert_allclose(rows[measure][name + "float32"], rows[measure][name + "float64"], rtol=0.01)
    assert (rows["error"]["defaultfloat32"].to_numpy() != rows["error"]["defaultfloat64"]).all()


@pytest.mark.parametrize(("name", "old", "new"), [("average.toml", "seed = 3", "seed = 4"), ("own.py", "z**3", "z**2")])
def test_a_changed_study_leaves_old_results_alone(study, name, old, new):
    before = plain_run(study)
    (study / name).write_text((study / name).read_text().replace(old, new))
    with pytest.raises(ValueError, match="different config"):
        plain_run(study)
    pd.testing.assert_frame_equal(summary_in(study / "plain"), before)


@pytest.mark.parametrize("home", ["edited_part.py", "edited_part"])
def test_an_edited_helper_is_noticed_and_used(tmp_path, monkeypatch, home):
    monkeypatch.chdir(tmp_path), monkeypatch.syspath_prepend(tmp_path)
    for name in ("edited_part", "edited_helper"):
        sys.modules.pop(name, None)
    Path("edited_part.py").write_text("from edited_helper import SIZE\ndef size(replicate, key): return {'n': SIZE}")
    settings = {"replications": 2, "data": {"n": 10}, "variants": {"a": {"estimator": f"{home}:size"}}, "figures": []}
    for size in (1.0, 2.0):
        Path("edited_helper.py").write_text(f"SIZE = {size}")
        assert fj.run_study(settings, f"at {size}").loc[0, ["n", "n_result"]].tolist() == [10, size]
    with pytest.raises(ValueError, match="different config"):
        fj.run_study(settings, "at 1.0")


def test_two_lambdas_are_two_cells_and_a_date_is_a_setting(tmp_path):
    cells = config.read({"data": {"link": [lambda z: z, lambda z: -z, lambda z: z**2]}}).cells
    assert [cell.stated["link"] for cell in cells] == ["<lambda>", "<lambda> 2", "<lambda> 3"]
    assert len({cell.identity for cell in cells}) == 3
    series = Path(__file__).parents[1] / "fixtures" / "study_format_1" / "series.csv"
    (tmp_path / "dated.toml").write_text('[data]\nfile = ""\nfirst = 1900-01-01\nperiod = 4\nn = 10\nqueries = 2')
    assert config.read(tmp_path / "dated.toml", data=series).cells[0].data.first == "1900-01-01"


def test_failures_are_counted_and_explained(tmp_path):
    def fragile(replicate, key):
        if replicate.y[0] > 1.5:
            raise ValueError("too large") if replicate.y[1] > 1 else KeyError("lost")
        return {"first": replicate.y[0] if replicate.y[0] > 0 else np.nan}

    fragile.on_host = True
    with pytest.warns(RuntimeWarning, match="replications failed"):
        summary = fj.run_study(
            {"replications": 30, "data": {"n": 10}, "variants": {"own": {"estimator": fragile}}}, tmp_path
        )
    failures = pd.read_csv(tmp_path / "replications.csv")["failure"]
    assert set(failures.dropna()) == {"too large", "KeyError: 'lost'", "first is not finite"}
    assert (summary["replications"][0], summary["failed"][0]) == (30, failures.count())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"replicatons": 5}, "Did you mean 'replications'"),
        ({"data": {"desing": "far"}}, "Did you mean 'design'"),
        ({"data": {"design": "fra"}}, "Did you mean 'far'"),
        ({"data": {"design": "far", "options": {"ordr": 2}}}, "Did you mean 'order'"),
        ({"data": {"design": "far", "options": {"order": [1, 2]}}}, "explosive"),
        ({"variants": {"a": {"censorng": "ipcw"}}}, "Did you mean 'censoring'"),
        ({"variants": {"a": {"estimator": "estimator", "kernal": "uniform"}}}, "Did you mean 'kernel'"),
        ({"data": {"file": ""}}, "--data"),
        ({"data": {"file": "", "n": "many"}}, r"n = 'many' in \[data\]: Expected `int`"),
        ({"data": {"n": [50, 5]}}, r"n = 5 in \[data\]: Expected `int` >= 10"),
        ({"data": {"n": True}}, "n = True"),
        ({"data": {"share": 0.99}}, "share = 0.99 .* <= 0.95"),
        ({"data": {"noise_sd": float("nan")}}, "noise_sd = nan"),
        ({"data": {"rate": 1, "share": 0.2}}, "not both"),
        ({"data": {"options": 3}}, "options = 3 .* Expected `table`"),
        ({"data": {"variants": ["defualt"]}}, "Did you mean 'default'"),
        ({"data": [3]}, r"data = \[3\]"),
        ({"seed": -1}, "seed = -1 in the study"),
        ({"quick": {"replications": 1}}, r"replications = 1 in \[quick\]"),
        ({"quick": {"data": {"lnk": "tanh"}}}, "Did you mean 'link'"),
        ({"figures": [{"kind": "line"}]}, "Did you mean 'lines'"),
        ({"figures": [{"name": "a"}]}, "missing required field `kind`"),
        ({"figures": [{"kind": "curves", "count": "all"}]}, "count = 'all'"),
        ({"variants": {"a": 3}}, "must be a table"),
        ({"variants": {"a": {"estimator": "estimator", "kernel": "jax.numpy:abss"}}}, "Did you mean 'abs'"),
    ],
)
def test_mistakes_are_refused_before_any_work(tmp_path, settings, message):
    with pytest.raises(ValueError, match=message):
        fj.run_study(settings, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_numpy_numbers_state_the_same_study():
    plain, typed = (
        config.read({"seed": whole(1), "data": {"n": whole(20), "rate": real(0.5)}})
        for whole, real in ((int, float), (np.int64, np.float64))
    )
    assert plain.fingerprint() == typed.fingerprint()


def test_tables_and_figures_keep_any_text_as_text(tmp_path):
    name, measure = "[a]|<b>*\\input ~^$%#{}\n_c_", "x|y_&"
    variants = {key: {"estimator": lambda replicate, key: {measure: replicate.y[0]}} for key in (name, "1e3")}
    figures = [{"kind": "curves", "name": "../a", "count": 2}, {"kind": "lines", "where": {"variant": name}}]
    fj.run_study({"replications": 2, "data": {"n": 10}, "variants": variants, "figures": figures}, tmp_path)
    markdown, latex = ((tmp_path / f"summary.{kind}").read_text().splitlines() for kind in ("md", "tex"))
    assert r" x\|y\_\& " in markdown[0]
    assert markdown[2].startswith(r"| \[a\]\|\<b\>\*\\input \~^\$%#{} \_c\_ |")
    assert markdown[3].startswith("| 1e3 ")
    assert latex[:3] == [r"\begin{tabular}{llll}", r"\hline", r"variant & replications & failed & x\textbar{}y\_\& \\"]
    assert latex[4].startswith(
        r"{[}a]\textbar{}\textless{}b\textgreater{}*\textbackslash input "
        r"\textasciitilde \textasciicircum \$\%\#\{\} \_c\_ & 2 & 0 &"
    )
    assert {path.name for path in tmp_path.glob("*.png")} == {"___a.png", "figure2.png"}


def test_the_printed_statistic_follows_the_paper():
    cell = config.read({"data": {"n": 50, "rate": 0.5}, "variants": {"a": {"estimator": "printed_censored"}}}).cells[0]
    data = drawn(1, cell, 3)
    expected = [
        naive.printed_statistic(data.curves[i], data.y[i], data.event[i], data.truth.mean[i, 0]) for i in range(3)
    ]
    assert_allclose(chunks.run(chunks.Chunk(1, cell, cell.variants[0], (0, 1, 2), 3))["statistic"], expected, rtol=1e-7)


def test_the_batched_default_is_the_estimators_fit(tmp_path):
    data = {"n": 200, "points": 20, "link": "tanh", "standardise": True, "share": 0.3}
    measure = ["error", "coverage", "observation"]
    variants = {"batched": {"measure": measure}, "estimator": {"estimator": "estimator", "measure": measure}}
    summary = fj.run_study({"replications": 3, "data": data, "variants": variants}, tmp_path)
    assert_allclose(*summary[["error", "length", "observation_length"]].to_numpy(), rtol=1e-5)


def test_a_study_takes_a_kernel_and_a_loss_and_stops_at_the_horizon_as_the_estimator_does(tmp_path):
    data = {"n": 60, "points": 20, "link": "kink", "standardise": True, "noise_sd": 0.1, "share": 0.3, "follow_up": 0.8}
    own = {"index": "pca", "kernel": samples.tricube, "loss": "jax.numpy:abs", "censoring": "synthetic"}
    variants = {"batched": own, "estimator": {"estimator": "estimator", **own}}
    summary = fj.run_study({"replications": 3, "data": data, "variants": variants}, tmp_path)
    assert_allclose(*summary[["error", "mean_error"]].to_numpy(), rtol=1e-6)


def test_the_locally_stationary_statistic_is_near_normal(tmp_path):
    data = {"design": "time_varying_far", "n": 500, "index": "waves", "link": "sine_cosine"}
    variant = {"estimator": "shared_bandwidth", "bandwidth": 0.4, "time_kernel": "epanechnikov", "kernel": "uniform"}
    row = fj.run_study({"replications": 400, "data": data, "variants": {"a": variant}}, tmp_path).iloc[0]
    assert abs(row["bias"]) < 0.15
    assert 0.8 < row["variance"] < 1.25


def test_a_real_series_is_split_without_leaks(tmp_path):
    days = pd.bdate_range("1984-01-01", "2021-12-31")
    pd.DataFrame({"DATE": days, "close": np.exp(np.linspace(0, 3, len(days)) ** 2)}).to_csv(
        tmp_path / "s.csv", index=False
    )
    cells = config.read(CONFIGS / "nikkei.toml", data=tmp_path / "s.csv").cells
    for cell in cells:
        data = drawn(0, cell, 4)
        assert not np.isin(data.new_y[0], data.lifetimes[0]).any()
        assert (data.new_y[0].max() < data.lifetimes[0].min()) == (cell.stated["split"] == "forward")
        assert (0 if data.event is None else 1 - data.event.mean()) == pytest.approx(
            cell.stated["imposed_share"], abs=0.08
        )


@pytest.mark.parametrize(
    "path", sorted(set(CONFIGS.glob("*.toml")) - {CONFIGS / "nikkei.toml"}), ids=lambda path: path.stem
)
def test_shipped_configs_are_valid_and_have_a_quick_mode(path):
    assert config.read(path, quick=True).cells[0].replications < config.read(path).cells[0].replications
