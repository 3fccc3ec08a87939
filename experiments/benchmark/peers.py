"""The other tools. None is a dependency."""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from measuring import report


def in_r(task, who, work, units=None, **arrays):
    """peers.R prints its best time, a count of work done, and a test error."""
    with tempfile.TemporaryDirectory() as folder:
        for name, values in arrays.items():
            np.r_[len(values), np.asarray(values, float).ravel("F")].tofile(Path(folder) / name)
        command = ["Rscript", Path(__file__).with_name("peers.R"), task, folder]
        done = subprocess.run(command, capture_output=True, text=True) if shutil.which("Rscript") else None
    if done is None or done.returncode:
        reason = "R" if done is None else " ".join(done.stderr.split())[:80]
        return report(who, f"{work}: not installed or failed ({reason})", peak=False)
    seconds, count, error = map(float, done.stdout.split()[-3:])
    return report(
        who, work, None, seconds, units and (count, units), None if np.isnan(error) else f"MSE {error:.3g}", peak=False
    )


def compiled_loop():
    """Leave-one-out Epanechnikov CV by plain running sums and two pointers, on one thread."""
    import numba

    @numba.njit
    def one(z, y, bandwidths):
        order = np.argsort(z)
        z, y, n = z[order], y[order], len(z)
        errors = np.zeros(len(bandwidths))
        for k, h in enumerate(bandwidths):
            low = high = 0
            s0 = s1 = s2 = t0 = t1 = t2 = 0.0
            for i in range(n):
                while high < n and z[high] - z[i] < h:
                    a, b = z[high], y[high]
                    s0, s1, s2, t0, t1, t2, high = (
                        s0 + 1,
                        s1 + a,
                        s2 + a * a,
                        t0 + b,
                        t1 + a * b,
                        t2 + a * a * b,
                        high + 1,
                    )
                while z[i] - z[low] >= h:
                    a, b = z[low], y[low]
                    s0, s1, s2, t0, t1, t2, low = (
                        s0 - 1,
                        s1 - a,
                        s2 - a * a,
                        t0 - b,
                        t1 - a * b,
                        t2 - a * a * b,
                        low + 1,
                    )
                if high - low > 1:
                    c0, c1 = h * h - z[i] ** 2, 2 * z[i]
                    fit = (c0 * t0 + c1 * t1 - t2 - h * h * y[i]) / (c0 * s0 + c1 * s1 - s2 - h * h)
                else:
                    fit = y[i - 1] if i == n - 1 or (i > 0 and z[i] - z[i - 1] < z[i + 1] - z[i]) else y[i + 1]
                errors[k] += (y[i] - fit) ** 2 / n
        return errors

    return lambda z, y, bandwidths: np.array([one(row, y, bandwidths) for row in z])


def keops_cv(z, y, bandwidths):
    """The same criterion over all pairs, with 0 for an empty window."""
    from pykeops.numpy import LazyTensor

    squares = (LazyTensor(z[:, :, None, None].copy()) - LazyTensor(z[:, None, :, None].copy())) ** 2
    columns = LazyTensor(np.broadcast_to(np.c_[np.ones(len(y)), y], (len(z), 1, len(y), 2)).copy())
    errors = []
    for h in bandwidths:
        sums = ((1 - squares * LazyTensor(np.array([h**-2]))).relu() * columns).sum(2)
        errors.append(((y - (sums[..., 1] - y) / np.maximum(sums[..., 0] - 1, 1e-9)) ** 2).mean(axis=1))
    return np.stack(errors, axis=1)


@functools.cache
def _torch_errors():
    import torch

    @torch.compile
    def errors(z, y, h):
        window = (1 - ((z[:, :, None] - z[:, None]) / h) ** 2).relu()
        return ((y - ((window * y).sum(2) - y) / (window.sum(2) - 1).clamp(min=1e-9)) ** 2).mean(1)

    return errors


def torch_cv(z, y, bandwidths):
    """`keops_cv` in one fused kernel, on a GPU if there is one."""
    import torch

    z, y, bandwidths = (
        torch.tensor(a, device="cuda" if torch.cuda.is_available() else "cpu") for a in (z, y, bandwidths)
    )
    parts = [torch.stack([_torch_errors()(part, y, h) for h in bandwidths], 1) for part in z.split(1024)]
    return torch.cat(parts).cpu().numpy()


def statsmodels_cv(z, y, bandwidths):
    from statsmodels.nonparametric.kernel_regression import KernelReg

    model = KernelReg(y, z, "c", "lc", bw=[1.0])
    return np.ravel([model.cv_loo(np.array([h]), model.est["lc"]) for h in bandwidths])


def scikit_fda_fit(X, y, new, bandwidth):
    from skfda import FDataGrid
    from skfda.misc.hat_matrix import NadarayaWatsonHatMatrix
    from skfda.ml.regression import KernelRegression

    model = KernelRegression(kernel_estimator=NadarayaWatsonHatMatrix(bandwidth=bandwidth))
    return model.fit(FDataGrid(X), y).predict(FDataGrid(new))


def numpy_time_varying_cv(u, z, y, bandwidths):
    apart, squares, errors = np.abs(u[:, None] - u), -0.5 * (z[:, None] - z) ** 2, []
    np.fill_diagonal(apart, np.inf)
    for h in bandwidths:
        window = (apart <= h) * np.exp(squares / h**2)
        errors.append(np.mean((y - window @ y / np.maximum(window.sum(axis=1), 1e-300)) ** 2))
    return np.array(errors)
