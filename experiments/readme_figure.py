"""Draw the README's picture: python experiments/readme_figure.py"""

from pathlib import Path

from matplotlib.figure import Figure

import fsim_jax as fj

X, y, grid, _ = fj.datasets.load_tecator()
model = fj.SingleIndexRegressor(grid).fit(X, y)
figure = Figure(figsize=(13, 3.6), layout="constrained")
curves, index, link = figure.subplots(1, 3)
fj.plots.plot_curves(model, X, ax=curves).set(xlabel="wavelength (nm)", ylabel="absorbance")
fj.plots.plot_index(model, ax=index).set(xlabel="wavelength (nm)")
fj.plots.plot_link(model, X, y, ax=link, name="fat (%)")
figure.savefig(Path(__file__).parents[1] / "docs" / "tecator.png", dpi=90)
