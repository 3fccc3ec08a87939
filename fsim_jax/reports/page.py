"""One self-contained HTML page on a fitted model. Its words and the order of its figures are in page.html."""

import base64
import io
from collections.abc import Callable
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fsim_jax import __version__
from fsim_jax.estimators.validation import Validation
from fsim_jax.reports import plots, validation_plots


class Section(NamedTuple):
    """One response's part of the page."""

    name: str
    model: Any
    y: Any
    validations: list[tuple[Validation, Any]]
    """Each with the names of its rows."""


def _draw(plot: Callable[..., Axes], *arguments: Any, **options: Any) -> tuple[str, str]:
    """A plot's title, and its PNG in base 64."""
    figure, image = Figure(figsize=(6, 4), layout="constrained"), io.BytesIO()
    title = plot(*arguments, ax=figure.subplots(), **options).get_title()
    figure.savefig(image, format="png", dpi=130)
    return title, base64.b64encode(image.getvalue()).decode()


def page(sections: list[Section], X: Any, event: Any, summary: list[tuple[str, str]]) -> str:
    """`X` and `event` are the training data's."""
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    tools = {"draw": _draw, "plots": plots, "held_out_plots": validation_plots, "version": __version__}
    return templates.get_template("page.html", globals=tools).render(
        sections=sections, X=X, event=event, summary=summary
    )
