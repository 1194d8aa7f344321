"""The plot of a run's losses and scores."""

import math

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

History = list[dict[str, float]]  # a row for each epoch

_PANELS = {"loss": "Training loss", "val_": "Validation score", "lr": "Learning rate"}


def plot_curves(history: History) -> Figure:
    columns = dict.fromkeys(column for row in history for column in row)
    panels = {
        title: names
        for prefix, title in _PANELS.items()
        if (names := [column for column in columns if column.startswith(prefix)])
    }
    figure = Figure(figsize=(4.2 * len(panels), 3.4), layout="constrained")
    epochs = [row["epoch"] for row in history]
    for index, (title, names) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(1, len(panels), index, title=title, xlabel="epoch")
        for name in names:
            axes.plot(epochs, [row.get(name, math.nan) for row in history], ".-", label=name)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set_xlim(0, 1.05 * max(1, *epochs))
        axes.set_ylim(bottom=0)
        axes.grid(alpha=0.3)
        axes.legend()
    return figure
