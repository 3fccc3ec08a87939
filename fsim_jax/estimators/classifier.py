"""The single-index classifier."""

import dataclasses
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from fsim_jax import _checks
from fsim_jax.core.model import regression
from fsim_jax.core.numerics.compilation import full_precision
from fsim_jax.estimators import response
from fsim_jax.estimators.base import for_each_part
from fsim_jax.estimators.index_methods import IndexEstimator
from fsim_jax.estimators.layout import Inputs
from fsim_jax.functions import model as functions

_MOST_CLASSES = 100


def _classes_and_codes(y: Any) -> tuple[np.ndarray, np.ndarray]:
    if y is None:
        raise ValueError("SingleIndexClassifier requires y to be passed, but the target y is None.")
    labels = column_or_1d(y.to_numpy() if isinstance(y, pd.Series) else y, warn=True)
    if (missing := pd.isna(labels)).any():
        raise ValueError(f"y contains NaN or no label at row {missing.argmax()}.")
    if labels.dtype.kind == "f":
        _checks.finite("y", labels)
        # Doses such as 0.5 and 1.5 are labels if they recur.
        if 2 * len(np.unique(labels)) > len(labels):
            check_classification_targets(labels)
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise ValueError(f"The labels in y must be of one type: {error}.") from None
    if not 2 <= len(classes) <= _MOST_CLASSES:
        raise ValueError(f"y must hold from 2 to {_MOST_CLASSES} classes; found {len(classes):,} class(es).")
    return classes, codes


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class SingleIndexClassifier(ClassifierMixin, IndexEstimator):
    """logit P(class ∣ X) = βᵀW + g(⟨θ, X⟩). g is straight unless a free link has a smaller held-out log loss.

    Of more than two classes, each has its own index against the rest, and the probabilities are scaled to sum to 1.

    Parameters
    ----------
    grid, basis, n_basis, linear, preprocessor, dtype
        As in `SingleIndexRegressor`.

    Attributes
    ----------
    classes_ : array
        The labels, in order.
    model_ : Model
        With two classes, the fit for the second. `link`, its bands and `coef_` are in log odds.
    estimators_ : list
        With more, a classifier for each class against the rest.

    Examples
    --------
    >>> from fsim_jax.datasets import load_tecator
    >>> X, fat, grid, _ = load_tecator()
    >>> labels = np.where(fat > 20, "fat", "lean")
    >>> SingleIndexClassifier(grid).fit(X[:160], labels[:160]).score(X[160:], labels[160:]) > 0.9
    True
    """

    def fit(self, X: Any, y: Any, *, weights: Any = None, groups: Any = None) -> Self:
        """Estimate the index and the link by penalised likelihood.

        Parameters
        ----------
        y : array of shape (n,)
            Labels of any one type.
        X, weights, groups
            As in `SingleIndexRegressor.fit`.

        Returns
        -------
        self
            The fitted estimator.
        """
        inputs = self._read_training(X, y=y, weights=weights, groups=groups)
        self.classes_, codes = _classes_and_codes(y)
        return self._fit(inputs, response.read(codes, None, weights, len(inputs.curves), type(self).__name__), groups)

    def _twin(self) -> Self:
        twin = super()._twin()
        twin.classes_ = self.classes_
        return twin

    def _fit_rows(self, inputs: Inputs, groups: Any) -> None:
        observed = self._response
        if not (totals := np.bincount(observed.y.astype(int), observed.weights, len(self.classes_))).all():
            raise ValueError(f"The class {self.classes_.tolist()[totals.argmin()]!r} has no row with any weight.")
        if len(self.classes_) == 2:
            return self._fit_index(inputs, groups, family="binomial")
        parts = [self._twin() for _ in self.classes_]
        for code, part in enumerate(parts):
            part.classes_ = np.array([False, True])
            part._fit_part(inputs, observed._replace(y=1.0 * (observed.y == code)), groups)
        self.estimators_ = parts

    @for_each_part
    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds of the second class or, of more than two, of each against the rest.

        Parameters
        ----------
        X : table of shape (m, columns)
            New rows.

        Returns
        -------
        array of shape (m,), or (m, classes)
            The log odds.
        """
        with full_precision():
            query = self._query(X)
            return np.asarray(regression(self.model_, query), float)

    def _chances(self, X: Any) -> np.ndarray:
        """Of each class against the rest. Log odds of 30 still leave room below 1 once the chances are scaled."""
        odds = np.clip(self.decision_function(X), -30, 30)
        return expit(odds if odds.ndim == 2 else np.outer(odds, [-1, 1]))

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, strictly between 0 and 1.

        Parameters
        ----------
        X : table of shape (m, columns)
            New rows.

        Returns
        -------
        array of shape (m, classes)
            In the order of `classes_`.
        """
        chances = self._chances(self._read_to_predict(X))
        return chances / chances.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class.

        Parameters
        ----------
        X : table of shape (m, columns)
            New rows.

        Returns
        -------
        array of shape (m,)
            The labels.
        """
        odds = self.decision_function(self._read_to_predict(X))
        return self.classes_[odds.argmax(axis=1) if odds.ndim == 2 else (odds > 0).astype(int)]

    def predict_interval(self, X: Any, level: float = 0.95) -> np.ndarray:
        """An interval for the probability, made on the scale of the log odds, with the index's error.

        Parameters
        ----------
        X : table of shape (m, columns)
            New rows.
        level : float
            The chance of covering.

        Returns
        -------
        array of shape (m, 2), or (m, classes, 2)
            The bounds for the second class or, of more than two, for each.
        """
        inputs = self._read(X)
        bounds = [
            part._call(functions.predict_interval, part._arguments(inputs), level=level) for part in self._parts()
        ]
        if len(bounds) == 1:
            return bounds[0]
        own, shares = np.stack(bounds, axis=1), self.predict_proba(inputs)
        return np.stack([np.minimum(own[..., 0], shares), np.maximum(own[..., 1], shares)], axis=-1)
