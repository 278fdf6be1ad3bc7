"""Compute the coordinates of a chart's points. The macros of charts.html draw them."""

from collections.abc import Sequence
from typing import NamedTuple

LEFT, RIGHT, TOP, BOTTOM = 58, 344, 12, 142


class Point(NamedTuple):
    """A value to plot, with an optional interval from `low` to `high`."""

    label: str
    """The text on the horizontal axis, along which points are evenly spaced."""
    value: float
    low: float | None = None
    high: float | None = None


class Placed(NamedTuple):
    """A point with its SVG coordinates. `whisker` holds the y coordinates of its interval."""

    point: Point
    x: float
    y: float
    whisker: tuple[float, float] | None
    labelled: bool


_MOST_LABELS = 8


def percent(share: float) -> str:
    """Format a share as a percentage. Only exactly 0 and 1 are shown as 0% and 100%."""
    if 0 < share < 0.01:
        return "<1%"
    return ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def height(value: float, top: float = 1.0) -> float:
    """Return the SVG y coordinate of `value` on an axis from 0 to `top`."""
    return round(BOTTOM - (BOTTOM - TOP) * value / (top or 1), 1)


def place(points: Sequence[Point], top: float = 1.0) -> list[Placed]:
    step, every = (RIGHT - LEFT) / max(len(points), 1), -(-len(points) // _MOST_LABELS)
    return [
        Placed(
            point,
            x=round(LEFT + step * (index + 0.5), 1),
            y=height(point.value, top),
            whisker=None
            if point.low is None or point.high is None
            else (height(point.low, top), height(point.high, top)),
            labelled=index % every == 0,
        )
        for index, point in enumerate(points)
    ]
