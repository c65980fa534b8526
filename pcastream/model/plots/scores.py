"""The score plot, and the biplot."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps

from pcastream.errors import DataError
from pcastream.model.components import Components
from pcastream.model.plots.labels import Labels, draw_arrows
from pcastream.model.plots.style import COLOURS, FAINT, GREY, INK, legend, short
from pcastream.stats import Array

_MOST_NAMED, _MOST_ARROWS, _ARROWS_OF_MANY = 60, 20, 12
_MOST_ELONGATED = 4  # past this ratio of the ranges, equal scales would flatten the points to a line
_GOLDEN = 0.6180339887498949  # its multiples spread evenly, with no random numbers


@dataclass(frozen=True, eq=False)
class Points:
    """The rows to draw."""

    scores: Array  # (m, k)
    names: Any = None
    labels: Any = None
    label: Any = None  # what the labels are called
    drawn_from: int | None = None  # so many rows, if these are only a sample of them

    def __post_init__(self) -> None:
        if self.labels is not None and np.shape(self.labels) != (len(self.scores),):
            raise DataError(f"`label` must have one value for each of the {len(self.scores):,} rows.")

    @classmethod
    def sampled(cls, components: Components) -> "Points":
        scores, sample = components.sample_scores(), components.state.sample
        assert sample is not None
        n = components.state.n
        return cls(scores, sample.names, sample.labels, sample.label, None if n == len(scores) else n)


def plot_scores(ax: Any, components: Components, points: Points, pair: list[int]) -> None:
    _name(Labels(ax), _scatter(ax, components, points, pair), points)


def plot_biplot(ax: Any, components: Components, points: Points, pair: list[int]) -> None:
    """A point's inner product with an arrow, read on the arrows' own scale, approximates its value there."""
    places, labels, state = _scatter(ax, components, points, pair), Labels(ax), components.state
    weights = components.arrows[pair].T
    shown = np.argsort(-np.linalg.norm(components.loadings[pair], axis=0), kind="stable")
    shown = shown if state.p <= _MOST_ARROWS else shown[:_ARROWS_OF_MANY]
    reach = np.abs(places[np.isfinite(places).all(1), : len(pair)]).max(0, initial=0)
    reach = np.where(reach > 0, reach, 1)
    stretch = 0.85 * reach / np.maximum(np.abs(weights[shown]).max(0), 1e-9)
    if len(pair) == 2 and reach.max() < _MOST_ELONGATED * reach.min():
        stretch[:] = min(stretch.min() * 1.15, stretch.max())
        ax.set_aspect(1, adjustable="datalim")
    tips, tails = weights[shown] * stretch, np.zeros((len(shown), 2))
    if len(pair) == 1:  # each arrow has a line of its own, under the strip
        tails[:, 1] = -1 - np.arange(len(shown)) * max(1, places[:, 1].max()) / 4
        tips = np.column_stack([tips, tails[:, 1]])
    ax.update_datalim([*tips * (1.2, 1), *tails])
    ax.margins(0.1)
    ax.autoscale_view()
    draw_arrows(ax, labels, tails, tips, [state.variables.label(j) for j in shown], INK)
    _name(labels, places, points)
    caption = "Loading" if len(shown) == state.p else f"Loading of the {len(shown)} longest of {state.p:,} variables"
    ax.secondary_xaxis("top", (lambda v: v / stretch[0], lambda v: v * stretch[0])).set_xlabel(caption)
    if len(pair) == 2:
        ax.secondary_yaxis("right", (lambda v: v / stretch[1], lambda v: v * stretch[1]))
        if found := ax.get_legend():
            found.set_bbox_to_anchor((1.09, 1))  # past the ticks


def _name(labels: Labels, places: Array, points: Points) -> None:
    labels.avoid(places)
    if points.names is not None and len(places) <= _MOST_NAMED:
        labels.add(places, points.names, color="#4a4f57", fontsize=7)


def _scatter(ax: Any, components: Components, points: Points, pair: list[int]) -> Array:
    """Draw the points, and return their (m, 2) places. On one component, each group of labels is a strip."""
    count, title = len(points.scores), short(points.label or "")
    labels = [None] * count if points.labels is None else np.asarray(points.labels, object).tolist()
    groups, texts = _groups(labels := [None if label != label else label for label in labels])
    places = np.column_stack([points.scores[:, component] for component in pair]).astype(np.float64)
    ax.set_xlabel(components.title(pair[0]))
    for line in (ax.axvline, ax.axhline)[: len(pair)] if components.state.settings.center else ():
        line(0, color=FAINT, linewidth=0.8, zorder=0)
    if len(pair) == 2:
        ax.set_ylabel(components.title(pair[1]))
        ax.margins(0.08)
    else:
        heights = groups.max(initial=0) - groups + 0.6 * (np.arange(count) * _GOLDEN % 1 - 0.5)
        places = np.column_stack([places, heights])
        ax.update_datalim([(0, -0.7), (0, groups.max(initial=0) + 0.7)], updatex=False)
        ax.set_yticks([])
        ax.spines["left"].set_visible(False)
    style = {"s": 22 if count < 500 else 9, "alpha": 0.75, "linewidths": 0, "zorder": 2}
    if texts:
        colours = [GREY if text in _REST else COLOURS[i] for i, text in enumerate(texts)]
        dots = [ax.scatter(*places[groups == i].T, color=colour, **style) for i, colour in enumerate(colours)]
        dots[-1].set_zorder(1.9 if texts[-1] in _REST else 2)
        legend(ax, dots, [_REST.get(text, text) for text in texts], title)
    elif points.labels is None:
        ax.scatter(*places.T, color=COLOURS[0], **style)
    else:
        scale = colormaps["viridis"].with_extremes(bad=GREY)
        dots = ax.scatter(*places.T, c=np.array(labels, float), cmap=scale, plotnonfinite=True, **style)
        ax.figure.colorbar(dots, ax=ax).set_label(title, parse_math=False)
    return places


# No label can be spelled so, since `short` blanks what is not printable.
_OTHER, _NO_LABEL = "\0other", "\0none"
_REST = {_OTHER: "other", _NO_LABEL: "no label"}


def _groups(labels: list[Any]) -> tuple[Array, list[str]]:
    """Each row's group, and the groups' names: the commonest labels, then the rest. Many numbers make no groups."""
    counts = Counter(label for label in labels if label is not None)
    numeric = all(isinstance(label, int | float) for label in counts)
    if not counts or (numeric and len(counts) > len(COLOURS)):
        return np.zeros(len(labels), int), []
    common = sorted((label for label, _ in counts.most_common(len(COLOURS))), key=None if numeric else str)
    groups = np.array([common.index(label) if label in common else len(common) for label in labels])
    texts = [f"{label:.10g}" if isinstance(label, float) else short(label) for label in common]
    if groups.max() == len(common):
        texts.append(_OTHER if len(counts) > len(common) else _NO_LABEL)
    return groups, texts
