"""Figures of a fitted model and of its validation. Each function takes and returns Matplotlib axes."""

from fsim_jax.reports.plots import *  # noqa: F403
from fsim_jax.reports.validation_plots import *  # noqa: F403
