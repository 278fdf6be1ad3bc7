"""Where the points of a chart go. The macros of charts.html draw them."""

from collections.abc import Sequence
from typing import NamedTuple

LEFT, RIGHT, TOP, BOTTOM = 58, 344, 12, 142


class Point(NamedTuple):
    label: str
    """On the horizontal axis, where points are evenly spaced."""
    value: float
    low: float | None = None
    high: float | None = None


class Placed(NamedTuple):
    point: Point
    x: float
    y: float
    whisker: tuple[float, float] | None
    labelled: bool


_MOST_LABELS = 8


def percent(share: float) -> str:
    """Rounding never turns "nearly all" into "all", or "a few" into "none"."""
    if 0 < share < 0.01:
        return "<1%"
    return ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def height(value: float, top: float = 1.0) -> float:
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
