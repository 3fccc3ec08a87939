"""The settings of `fit`: which of them combine, and the smoother and the bandwidth rule that they ask for."""

import dataclasses
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from fsim_jax import _checks
from fsim_jax.core.fitting import SEARCHES
from fsim_jax.core.index.features import BASES
from fsim_jax.core.index.grid_search import Rule
from fsim_jax.core.numerics.compilation import namespace
from fsim_jax.core.response import censoring, outcomes
from fsim_jax.core.smoothing.smoother import Smoother
from fsim_jax.functions import arguments

_EXACT_ROWS = 4096
_DEFAULT_NEIGHBOURS = (2, 3, 5, 8, 12, 18, 27, 40, 60, 90, 135, 200)
_CHOICES = {
    "basis": BASES,
    "degree": (None, 0, 1, 2),
    "criterion": ("least_squares", "likelihood"),
    "censoring": censoring.METHODS,
    "cv": ("block", "global", "local"),
    "family": outcomes.FAMILIES,
}
_WORDS = {
    "index": ("auto", *SEARCHES, "pca", "derivative_pca"),
    "bandwidth": ("auto", "cv"),
    "time_bandwidth": ("auto", "cv", "shared"),
    "neighbors": ("cv",),
    "sparsity": ("auto",),
    "horizon": ("auto",),
}


def _with_progress(blocks: range) -> Iterable[int]:
    if len(blocks) < 4 or not sys.stderr.isatty():
        return blocks
    from rich.console import Console
    from rich.progress import track

    return track(blocks, "Searching indices", console=Console(stderr=True), transient=True)


@dataclasses.dataclass(frozen=True)
class Options:
    """`fit` describes them."""

    index: Any = "auto"
    n_indices: Any = 1
    basis: str = "bspline"
    n_basis: int | None = None
    candidates: Any = None
    criterion: str = "least_squares"
    loss: Any = None
    optimizer: Any = None
    degree: int | None = None
    kernel: Any = "auto"
    bandwidth: Any = "auto"
    neighbors: Any = None
    time_kernel: Any = "gaussian"
    time_bandwidth: Any = "auto"
    cv: str = "block"
    sparsity: Any = None
    censoring: str = "doubly_robust"
    horizon: Any = "auto"
    time_series: bool = False
    dtype: Any = None
    family: str = "gaussian"

    def word(self, name: str) -> str | None:
        """An option that may be an array, where it is a word."""
        return value if isinstance(value := getattr(self, name), str) else None

    @property
    def method(self) -> str:
        """How the index is found. Candidates ask for a search of them."""
        method = "none" if self.index is None else self.word("index") or "given"
        return "grid" if method == "auto" and self.candidates is not None else method

    def check(self, timed: bool, has_linear: bool) -> None:
        for name, choices in (_CHOICES | {"n_indices": (1, 2, "auto") if timed else (1, 2, 3, "auto")}).items():
            _checks.one_of(name, getattr(self, name), choices)
        for name in filter(self.word, _WORDS):
            _checks.one_of(f"{name}, as a word,", self.word(name), _WORDS[name])
        if self.n_basis is not None:
            _checks.whole_number("n_basis", self.n_basis)
        if self.dtype is not None:
            _checks.one_of("dtype", self.word("dtype") or np.dtype(self.dtype).name, ("float64", "float32"))
        method, likelihood = self.method, self.criterion == "likelihood"
        searches, has_basis = method in SEARCHES, self.n_basis is not None or self.basis in ("fourier", "pca")
        drifts = (self.time_kernel, self.word("time_bandwidth"), self.cv) != ("gaussian", "auto", "block")
        # An eigenfunction of the curves is already the first function of their own basis.
        has_basis &= (method, self.basis, self.n_basis) != ("pca", "pca", None)
        is_default = (method, self.n_indices, self.degree, self.sparsity) == ("auto", 1, None, None) and not timed
        conflicts = {
            f"family={self.family!r} has the default index and link, and takes no time, sparsity or censoring": (
                self.family != "gaussian"
                and not (is_default and self.has_default_link(timed) and self.censoring == "doubly_robust")
            ),
            "candidates needs index='grid' or 'refine'": self.candidates is not None and not searches,
            "optimizer needs index='refine'": self.optimizer is not None and method != "refine",
            "n_indices above 1 needs index='auto', 'pca', 'derivative_pca' or as many given indices": (
                self.n_indices != 1 and searches
            ),
            "n_indices above 1 needs the default link: leave kernel, bandwidth, loss and neighbors as they are": (
                self.n_indices != 1 and not self.has_default_link(timed)
            ),
            "n_indices='auto' needs index='auto'": self.n_indices == "auto" and method != "auto",
            "n_basis has no use with basis='identity'": self.n_basis is not None and self.basis == "identity",
            "basis and n_basis have no use with an index that is given or an eigenfunction": (
                has_basis and method != "auto" and not searches
            ),
            "sparsity selects among the linear columns, so it needs linear=": self.sparsity is not None
            and not has_linear,
            "criterion='likelihood' needs index='grid', or an index that is given or an eigenfunction": (
                likelihood and method in ("auto", "refine", "none")
            ),
            "criterion='likelihood' takes no loss": likelihood and self.loss is not None,
            "Give bandwidth or neighbors, not both": self.neighbors is not None and not self.word("bandwidth"),
            "time_kernel, time_bandwidth and cv need time=": drifts and not timed,
            "neighbors and criterion='likelihood' have no use with time=": (
                timed and (self.neighbors is not None or likelihood)
            ),
            "index=None is Nadaraya–Watson on a distance, so it takes no degree, time or linear": (
                method == "none" and (self.degree or timed or has_linear)
            ),
        }
        for message, applies in conflicts.items():
            if applies:
                raise ValueError(f"{message}.")

    def _neighbour_counts(self, available: int) -> tuple[int, ...] | None:
        listed = (
            ([k for k in _DEFAULT_NEIGHBOURS if k < available] or [1]) if self.word("neighbors") else self.neighbors
        )
        return None if listed is None else _checks.neighbour_counts(listed, available)

    def _kernels(self, timed: bool) -> tuple[Any, ...]:
        kernel = "epanechnikov" if self._as_papers(timed) else "gaussian"
        return (kernel if self.word("kernel") == "auto" else self.kernel, self.time_kernel)[: 1 + timed]

    def _as_papers(self, timed: bool) -> bool:
        return not timed and (self.method in ("grid", "none") or self.neighbors is not None)

    def has_default_link(self, timed: bool) -> bool:
        rules = (self.word("bandwidth"), self.word("time_bandwidth"), self.criterion, self.loss)
        usual = rules == ("auto", "auto", "least_squares", None) and self.cv != "local" and not self._as_papers(timed)
        return usual and all(kernel == "gaussian" for kernel in self._kernels(timed))

    def smoothing(self, timed: bool, rows: int) -> tuple[Smoother, Rule]:
        """`rows` counts those that can be neighbours."""
        smoother = Smoother((), blocked=self.cv == "block" if timed else bool(self.time_series), timed=timed)
        counts = self._neighbour_counts(rows - 1 - 2 * smoother.longest_block(rows))
        widths, times = (
            None if self.word(name) else arguments.positive(name, getattr(self, name), float).ravel()
            for name in ("bandwidth", "time_bandwidth")
        )
        criterion: Any = "likelihood" if self.criterion == "likelihood" else arguments.loss_of(self.loss)
        shared, local = self.word("time_bandwidth") == "shared", self.cv == "local"
        rule = Rule(np.array(counts, float) if counts else widths, times, shared, local, criterion, _with_progress)
        # A link in several indices is locally quadratic unless the degree is given.
        degree = int(min(self.n_indices, 2) if self.degree is None else self.degree)
        if self.has_default_link(timed):
            return smoother.as_adaptive(int(self.n_indices), degree=degree), rule
        smoother = smoother._replace(kernels=tuple(map(arguments.kernel_of, self._kernels(timed))), neighbors=counts)
        return smoother if self.method == "none" else smoother._replace(degree=degree, exact_rows=_EXACT_ROWS), rule

    def sparsity_penalty(self, rows: Any, columns: int) -> Any:
        if self.sparsity is None:
            return None
        return (
            namespace().log(rows * float(columns) ** 2)
            if self.word("sparsity")
            else arguments.positive("sparsity", self.sparsity, float)
        ).reshape(())
