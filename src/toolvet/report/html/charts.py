"""Compute the coordinates of a chart's points. The macros of charts.html draw them."""

from collections.abc import Sequence
from typing import NamedTuple

LEFT, RIGHT, TOP, BOTTOM = 58, 344, 12, 142


class ChartPoint(NamedTuple):
    """A value to plot, with an optional interval from `low` to `high`."""

    label: str
    """The text on the horizontal axis, along which points are evenly spaced."""
    value: float
    low: float | None = None
    high: float | None = None


class PlacedPoint(NamedTuple):
    """A point with its SVG coordinates. `whisker` holds the y coordinates of its interval."""

    point: ChartPoint
    x: float
    y: float
    whisker: tuple[float, float] | None
    labelled: bool


_MAX_LABELS = 8


def y_coordinate(value: float, top: float = 1.0) -> float:
    """Return the SVG y coordinate of `value` on an axis from 0 to `top`."""
    return round(BOTTOM - (BOTTOM - TOP) * value / (top or 1), 1)


def place_points(points: Sequence[ChartPoint], top: float = 1.0) -> list[PlacedPoint]:
    step, label_every = (RIGHT - LEFT) / max(len(points), 1), -(-len(points) // _MAX_LABELS)
    return [
        PlacedPoint(
            point,
            x=round(LEFT + step * (index + 0.5), 1),
            y=y_coordinate(point.value, top),
            whisker=None
            if point.low is None or point.high is None
            else (y_coordinate(point.low, top), y_coordinate(point.high, top)),
            labelled=index % label_every == 0,
        )
        for index, point in enumerate(points)
    ]
