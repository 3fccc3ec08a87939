"""What all figures share."""

from matplotlib.axes import Axes

MOST_POINTS = 3000


def labelled(ax: Axes | None, x: str, y: str, title: str) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    # Labels may hold users' column names, where $ is a dollar sign.
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    ax.set_title(title, parse_math=False)
    return ax


def legend(ax: Axes) -> None:
    for text in ax.legend(fontsize="small").get_texts():
        text.set_parse_math(False)


def thinned(count: int, most: int = MOST_POINTS) -> slice:
    return slice(None, None, -(-count // most))
