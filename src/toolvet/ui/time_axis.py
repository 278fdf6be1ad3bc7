"""Place times on a chart's axis. Positions are percentages, so a chart fits any width and its text keeps its size."""

from datetime import datetime, timedelta
from typing import NamedTuple

_MINUTE_S, _HOUR_S, _DAY_S = 60, 3_600, 86_400
_STEPS_S = (
    *(minutes * _MINUTE_S for minutes in (1, 2, 5, 10, 15, 30)),
    *(hours * _HOUR_S for hours in (1, 2, 3, 6, 12)),
    *(days * _DAY_S for days in (1, 2, 4, 7, 14)),
)
_MAX_TICKS = 5
"""As many labels as a phone has room for."""
_LABEL_MARGIN_PERCENT = 7


class TimeAxis(NamedTuple):
    start: float
    end: float

    def position(self, time: float) -> float:
        return round(100 * min(max((time - self.start) / (self.end - self.start), 0), 1), 2)

    def ticks(self) -> list[tuple[float, str]]:
        """Return the positions and the labels of a few round times of this machine's zone. Midnight shows the date."""
        least_s = (self.end - self.start) / _MAX_TICKS
        step = timedelta(seconds=next((each for each in _STEPS_S if each >= least_s), -(-least_s // _DAY_S) * _DAY_S))
        tick, ticks = datetime.fromtimestamp(self.start).replace(hour=0, minute=0, second=0, microsecond=0), []
        while (tick := tick + step).timestamp() < self.end:
            if _LABEL_MARGIN_PERCENT <= (position := self.position(tick.timestamp())) <= 100 - _LABEL_MARGIN_PERCENT:
                ticks.append((position, f"{tick:%H:%M}" if tick.hour or tick.minute else f"{tick.day} {tick:%b}"))
        return ticks
