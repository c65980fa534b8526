"""The scree, score, loading and regression plots. Users' text is never parsed as mathematics."""

import io
import threading
import warnings
from collections import Counter
from typing import Any

import numpy as np

from pcastream.errors import DataError, OptionError, quoted, require
from pcastream.model.state import ModelState
from pcastream.options import COUNT
from pcastream.stats import Array

_COLOURS = "#2a78d6 #eb6834 #1baf7a #a05fd0 #d4a017 #e87ba4 #008300 #8c564b #17becf #d62728".split()  # noqa: SIM905
_GREY = "#8a8f98"
_MOST_BARS, _MOST_ARROWS, _TOP = 40, 20, 15
_drawing = threading.Lock()  # matplotlib shares its font caches between figures


def _axes(ax: Any) -> Any:
    ax = ax or require("matplotlib.pyplot", "plots").subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _short(text: Any) -> str:
    shown = "".join(character if character.isprintable() else " " for character in str(text))
    return shown if len(shown) <= 32 else f"{shown[:31]}…"


def _pair(state: ModelState, x: int, y: int) -> list[int]:
    """The indices of the components to draw. A model of one component has no second."""
    wanted = [COUNT("x", x)] if state.k == 1 and y == 2 else [COUNT("x", x), COUNT("y", y)]
    if max(wanted) > state.k:
        raise OptionError(f"The plot asks for PC{max(wanted)}, and the model has {state.k} components.")
    return [component - 1 for component in wanted]


def _title(state: ModelState, component: int) -> str:
    return f"PC{component + 1} ({state.leading_scree().pve[component]:.1%})"


def plot_scree(state: ModelState, *, pve: bool = True, ax: Any = None) -> Any:
    ax, scree, ticker = _axes(ax), state.scree(), require("matplotlib.ticker", "plots")
    values, numbers = scree.pve if pve else scree.eigenvalues, np.arange(1, len(scree.pve) + 1)
    if len(values) <= _MOST_BARS:
        ax.bar(numbers, values, color=[_COLOURS[0] if i <= state.k else _GREY for i in numbers])
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    else:  # a logarithmic axis gives the leading components room
        ax.plot(numbers, values, color=_COLOURS[0], marker="o", markevery=slice(20), markersize=4)
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))
    ax.set(xlabel="Component", ylabel="Share of variance" if pve else "Eigenvalue", ylim=(0, None))
    if pve:
        ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    running, marker = ax.twinx(), "." if len(values) <= _MOST_BARS else ""
    running.plot(numbers, scree.cumulative, color=_COLOURS[1], marker=marker, label="running share")
    running.set(ylabel="Running share", ylim=(0, 1.02))
    running.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    running.spines["top"].set_visible(False)
    for (rule, k), style in zip(scree.suggested.items(), ("--", ":", "-."), strict=False):
        running.axvline(max(k, 0.5), color="#444444", linestyle=style, linewidth=1, label=f"{rule}: k = {k}")
    running.legend(loc="center right", framealpha=0.9, edgecolor="none")
    return ax


def plot_scores(
    state: ModelState,
    scores: Any = None,
    label: Any = None,
    name: Any = None,
    *,
    x: int = 1,
    y: int = 2,
    ax: Any = None,
) -> Any:
    pair = _pair(state, x, y)
    if scores is None:
        scores = state.sample_scores(max(pair) + 1)
        if label is not None:
            raise OptionError("`label` goes with `rows`. To colour the fit's sample, fit with `label`.")
        label, name = (state.sample.labels, state.sample.label) if state.sample else (None, None)
    scores = np.atleast_2d(np.asarray(scores))
    if label is not None and np.shape(label) != (len(scores),):
        raise DataError(f"`label` must have one value for each of the {len(scores):,} rows.")
    ax = _axes(ax)
    points = scores[:, pair[0]], scores[:, pair[1]] if len(pair) > 1 else np.arange(len(scores))
    style = {"s": 22 if len(scores) < 500 else 9, "alpha": 0.75, "linewidths": 0}
    if label is None:
        ax.scatter(*points, color=_COLOURS[0], **style)
    else:
        _scatter_by_label(ax, points, np.asarray(label, object).tolist(), _short(name or ""), style)
    ax.set(xlabel=_title(state, pair[0]), ylabel=_title(state, pair[1]) if len(pair) > 1 else "Row")
    return ax


def _scatter_by_label(
    ax: Any, points: tuple[Array, Array], labels: list[Any], name: str, style: dict[str, Any]
) -> None:
    labels = [None if label != label else label for label in labels]
    counts = Counter(label for label in labels if label is not None)
    numeric = all(isinstance(label, int | float) for label in counts)
    if numeric and len(counts) > len(_COLOURS):
        colours = require("matplotlib", "plots").colormaps["viridis"].with_extremes(bad=_GREY)
        dots = ax.scatter(*points, c=np.array(labels, float), cmap=colours, plotnonfinite=True, **style)
        ax.figure.colorbar(dots, ax=ax).set_label(name, parse_math=False)
        return
    common = sorted((label for label, _ in counts.most_common(len(_COLOURS))), key=None if numeric else str)
    groups = np.array([common.index(label) if label in common else -1 for label in labels])
    texts = [f"{label:.10g}" if isinstance(label, float) else _short(label) for label in common]
    dots = [ax.scatter(*(axis[groups == i] for axis in points), color=_COLOURS[i], **style) for i in range(len(common))]
    if (groups < 0).any():
        dots.append(ax.scatter(*(axis[groups < 0] for axis in points), color=_GREY, zorder=0.5, **style))
        texts.append("other" if len(counts) > len(common) else "no label")
    legend = ax.legend(dots, ["x"] * len(dots), title=name, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    for artist, text in zip([legend.get_title(), *legend.get_texts()], [name, *texts], strict=True):
        artist.set(text=text, parse_math=False)


def plot_loadings(state: ModelState, *, x: int = 1, y: int = 2, ax: Any = None) -> Any:
    pair, grid = _pair(state, x, y), state.variables.grid
    ax = _axes(ax)
    if grid and sum(size > 1 for size in grid.shape) >= 2:
        _plot_maps(state, pair, ax)
    elif state.p <= _MOST_ARROWS and len(pair) == 2:
        _plot_circle(state, pair, ax)
    else:
        shares = state.loadings(max(pair) + 1).contribution[pair]
        _plot_bars(state, shares, [_title(state, component) for component in pair], ax)
        ax.set_xlabel("Contribution (%)")
    return ax


def _plot_circle(state: ModelState, pair: list[int], ax: Any) -> None:
    turn = np.linspace(0, 2 * np.pi, 200)
    ax.plot(np.cos(turn), np.sin(turn), color=_GREY, linewidth=1)
    ax.plot([-1, 1, np.nan, 0, 0], [0, 0, np.nan, -1, 1], color=_GREY, linewidth=0.5)
    tips, taken = state.loadings(max(pair) + 1).correlation[pair].T, list[tuple[float, float]]()
    for column in np.argsort(tips[:, 1]):
        across, up = tips[column]
        ax.annotate(
            "", (across, up), (0, 0), arrowprops={"arrowstyle": "->", "color": _COLOURS[0], "shrinkA": 0, "shrinkB": 0}
        )
        up = max(
            [up, *(height + 0.085 for other, height in taken if abs(other - across) < 0.4)]
        )  # clear of its neighbours
        taken.append((across, up))
        side = "left" if across >= 0 else "right"
        ax.text(
            across + 0.03 * np.sign(across),
            up,
            _short(state.variables.label(column)),
            ha=side,
            va="center",
            parse_math=False,
        )
    ax.set(
        xlabel=_title(state, pair[0]),
        ylabel=_title(state, pair[1]),
        xlim=(-1.5, 1.5),
        ylim=(-1.15, 1.15),
        aspect=1,
    )


def _plot_bars(state: ModelState, values: Array, series: list[str], ax: Any) -> None:
    """The variables that are largest in any of the rows of `values`."""
    top, height = np.argsort(-np.abs(values).max(0), kind="stable")[:_TOP], 0.8 / len(values)
    places = np.arange(len(top))
    bars = [ax.barh(places + i * height, row[top], height, color=_COLOURS[i % 10]) for i, row in enumerate(values)]
    ax.set_yticks(places + 0.4 - height / 2, [_short(state.variables.label(j)) for j in top], parse_math=False)
    ax.invert_yaxis()
    for artist, text in zip(ax.legend(bars, ["x"] * len(bars), frameon=False).get_texts(), series, strict=True):
        artist.set(text=_short(text), parse_math=False)


def _plot_maps(state: ModelState, pair: list[int], ax: Any) -> None:
    variables, grid = state.variables, state.variables.grid
    assert grid is not None
    rows, columns = [axis for axis, size in enumerate(grid.shape) if size > 1][-2:]
    if grid.dims[rows].lower().startswith("lon"):
        rows, columns = columns, rows
    ax.set_axis_off()
    for place, component in enumerate(pair):
        cells = np.full(variables.width, np.nan)
        cells[variables.positions[: state.p]] = state.spectrum.first_axes(component + 1)[component]
        layers = np.moveaxis(cells.reshape(grid.shape), (rows, columns), (-2, -1)).reshape(
            -1, grid.shape[rows], grid.shape[columns]
        )
        layer = layers[np.nansum(layers**2, (1, 2)).argmax()]  # of several levels, the one that contributes most
        along = [_coordinate(grid, axis) for axis in (columns, rows)]
        panel, limit = (
            ax.inset_axes((0, 1 - (place + 0.78) / len(pair), 0.86, 0.72 / len(pair))),
            np.nanmax(np.abs(layer)),
        )
        mesh = panel.pcolormesh(
            *along, layer, cmap="RdBu_r", vmin=-limit, vmax=limit, shading="nearest", rasterized=True
        )
        panel.set(
            facecolor="#d9d9d9", title=_title(state, component) + (", strongest level" if len(layers) > 1 else "")
        )
        panel.set_ylabel(_short(grid.dims[rows]), parse_math=False)
        if place == len(pair) - 1:
            panel.set_xlabel(_short(grid.dims[columns]), parse_math=False)
        if grid.dims[rows] not in grid.coords:
            panel.invert_yaxis()  # an image has its first row on top
        ax.figure.colorbar(mesh, cax=panel.inset_axes((1.02, 0, 0.03, 1)))


def _coordinate(grid: Any, axis: int) -> Array:
    found = grid.coords.get(grid.dims[axis])
    if found and found.values.dtype.kind in "iuf" and found.values.ndim == 1:
        steps = np.diff(found.values.astype(float))
        if (steps > 0).all() or (steps < 0).all():
            return found.values
    return np.arange(grid.shape[axis])


def plot_regression(state: ModelState, *, k: int | None = None, ax: Any = None) -> Any:
    ax, spreads = _axes(ax), np.sqrt(state.sums.squares)
    targets = np.where(spreads[state.p :] > 0, spreads[state.p :], 1)[:, None]
    _plot_bars(state, state.regression(k).coefficients * spreads[: state.p] / targets, state.variables.targets, ax)
    ax.set_xlabel("Standardised coefficient")
    return ax


_PLOTS: dict[str, Any] = {
    "scree": plot_scree,
    "sample": plot_scores,
    "loadings": plot_loadings,
    "regression": plot_regression,
}


def render(kind: str, state: ModelState, form: str, **options: Any) -> bytes:
    """A plot as the bytes of a file. It needs no screen."""
    figure, drawn = require("matplotlib.figure", "plots").Figure((7, 4.6), 120, layout="constrained"), io.BytesIO()
    if form not in (forms := figure.canvas.get_supported_filetypes().keys() - {"pgf"}):
        raise OptionError(f"A plot cannot be written as {quoted(form)}. Use one of: {', '.join(sorted(forms))}.")
    with _drawing, warnings.catch_warnings(action="ignore", category=UserWarning):  # a glyph that the font lacks
        _PLOTS[kind](state, ax=figure.subplots(), **options)
        figure.savefig(drawn, format=form, metadata={"Creator": "pcastream", "Date": None} if form == "svg" else None)
    return drawn.getvalue()
