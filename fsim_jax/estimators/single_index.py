"""The functional single-index regressor."""

import dataclasses
from typing import Any, Self

from fsim_jax.estimators.index_methods import IndexRegressor


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class SingleIndexRegressor(IndexRegressor):
    """Y = βᵀW + r(⟨θ, X⟩) + ε, with the index θ and the link r estimated from the data. The default needs no tuning.

    Parameters
    ----------
    grid : array, or list of arrays, optional
        The curves' positions, or a grid for each of several curves side by side. By default X's numeric labels, or
        else even on [0, 1].
    index : str or array
        "auto"; "grid", a search of {−1, 0, 1} coefficients or of `candidates`; "refine", that search and then
        `optimizer`; "pca" or "derivative_pca", a leading eigenfunction; or θ on the grid.
    n_indices : {1, 2, 3, "auto"}
        "auto" cross-validates.
    basis : {"bspline", "fourier", "pca", "identity"}
        What θ is expanded in. "identity" is for plain covariates.
    n_basis : int, optional
        How many functions: by default up to 100, or 7 for a grid.
    candidates : array, optional
        One a row, as θ on the grid or as coefficients in the basis.
    criterion : {"least_squares", "likelihood"}
        What cross-validation measures.
    loss : callable, optional
        A JAX function of the residuals, in place of their square. Cross-validation uses it for the bandwidth, and
        for the index of "grid" and "refine". The smoother and the "auto" index remain least squares.
    optimizer : optax.GradientTransformation, optional
        L-BFGS by default.
    degree : {0, 1, 2}, optional
        0 is Nadaraya–Watson. By default 1, or 2 with several indices.
    kernel : str or callable
        "uniform", "triangular", "epanechnikov", "biweight", "triweight", "gaussian", or a JAX function of distances
        in bandwidth units. "auto" is Epanechnikov for a grid search or neighbours, and otherwise Gaussian.
    bandwidth : str, float or list
        "auto", which widens where scores are sparse and resists outliers; or one fixed bandwidth, as "cv", a number,
        or a list to cross-validate. With another kernel than the Gaussian, a grid search, a loss or likelihood,
        "auto" is "cv".
    neighbors : str, int or list, optional
        In place of the bandwidth: "cv", a number of neighbours, or a list.
    linear : list, optional
        Names or positions of the columns W that enter linearly.
    sparsity : "auto" or float, optional
        What a linear column must gain in n·log(RSS) to be kept.
    censoring : {"doubly_robust", "ipcw", "synthetic"}
        What stands in for a censored response.
    horizon : "auto", float or None
        The τ of the restricted mean E[min(Y, τ)]. None is as late as the data allow.
    time_series : bool
        Whether the rows are dependent and in time order.
    missing : {"error", "impute"}
        "impute" is for responses that are missing at random given the index.
    preprocessor : CurveTransformer, optional
        Applied to each curve, and saved with the model.
    dtype : {"float64", "float32"}
        The precision of the fit.

    Attributes
    ----------
    model_ : Model
        What `fsim_jax.fit` returned. Its `status` says whether the search converged.
    estimators_, response_names_ : lists
        With several responses, in place of `model_`: a regressor for each, and their names.
    coef_, coef_names_ : array and list
        β, with `linear`. A category is compared with the first.
    imputed_response_, response_mean_ : array and float
        With `missing="impute"`: y with its gaps filled, and an estimate of its mean over all rows.

    Examples
    --------
    >>> from fsim_jax.datasets import load_tecator
    >>> data = load_tecator()
    >>> model = SingleIndexRegressor(grid=data.grid).fit(data.X[:160], data.y[:160])
    >>> model.score(data.X[160:], data.y[160:]) > 0.98
    True
    """

    criterion: str = "least_squares"
    neighbors: Any = None
    time_series: bool = False

    def fit(self, X: Any, y: Any, *, event: Any = None, weights: Any = None, groups: Any = None) -> Self:
        """Estimate the index and the link.

        Parameters
        ----------
        X : table of shape (n, columns)
            A row for each curve: an array, a DataFrame or a scikit-fda `FDataGrid`.
        y : array of shape (n,), or (n, responses)
            The responses, the censored times, or scikit-survival's structured array. Several responses get a model
            each, and predictions then have them on their second axis.
        event : array of shape (n,), optional
            True or 1 where the lifetime was seen, and false or 0 where y is censored.
        weights : array of shape (n,), optional
            They count in the smoother and in cross-validation, where a row is left out whole. They are not numbers
            of repeats, and so not called `sample_weight`. The default cuts them at √n times their mean.
        groups : array of shape (n,), optional
            A label for each row, shared by the repeated measurements of one sample. They are always held out
            together. With none, replicates are recognised from the data.

        Returns
        -------
        self
            The fitted estimator.
        """
        inputs = self._read_training(X, y=y, event=event, weights=weights, groups=groups)
        return self._fit_responses(inputs, y, event, weights, groups)
