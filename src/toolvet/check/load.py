"""Load-test a server: repeat its probes concurrently on one connection, and record latencies and errors."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Sequence
from time import perf_counter

from msgspec import Struct, field

from toolvet.check.probing import Answer, Prober
from toolvet.client import ServerError, Session
from toolvet.contract.replies import ENDINGS
from toolvet.text import one_line
from toolvet.wire import Cause

MAX_SILENT_ROUNDS = 3
"""A caller stops after this many rounds in a row get no reply, so that a hang does not cost a timeout every round."""
_REFUSED = "the credentials were refused"


class Series(Struct):
    """Latencies and errors of one repeated probe, or of `tools/list` if the server has no probes."""

    seconds: list[float] = field(default_factory=list)
    """The duration of each call that got a reply."""
    errors: Counter[str] = field(default_factory=Counter)
    calls: int = 0

    @property
    def refused(self) -> bool:
        return _REFUSED in self.errors

    def percentile(self, percent: int) -> float:
        """Return the latency in seconds at this percentile, by nearest rank, so that it is a real call's time."""
        return sorted(self.seconds)[max(math.ceil(len(self.seconds) * percent / 100) - 1, 0)]

    def add(self, answer: Answer, usual: Answer) -> None:
        """Count one call. An error reply or an unmet expectation counts only if the baseline did not have it."""
        self.calls += answer.watched is not None
        if answer.reply:
            self.seconds.append(answer.seconds)
        if answer.silence:
            self.errors[_REFUSED if answer.silence is Cause.CREDENTIALS else one_line(answer.said, 120)] += 1
        elif answer.reply and answer.reply.ending not in ("success", usual.reply and usual.reply.ending):
            self.errors[f"{ENDINGS[answer.reply.ending]}: {one_line(answer.said, 120)}"] += 1
        elif answer.unmet and not usual.unmet:
            self.errors[answer.unmet[0]] += 1


class Load(Struct, frozen=True):
    """The measurements of one load test, with one series for each probe."""

    series: list[Series]
    rounds: int
    concurrency: int


async def put_under_load(
    session: Session,
    prober: Callable[[], Prober],
    first: Sequence[Answer],
    rounds: int,
    concurrency: int,
    progress: Callable[[str], None],
) -> Load:
    """Run the probes for `rounds` rounds. `first` holds the round that already ran, which counts as round one."""
    series = [Series() for _ in first] or [Series()]
    numbers = iter(range(2 if first else 1, rounds + 1))

    def tally(answers: Sequence[Answer]) -> bool:
        for each, answer, usual in zip(series, answers, first, strict=False):
            each.add(answer, usual)
        return any(answer.reply for answer in answers)

    async def caller() -> None:
        silent = 0
        while silent < MAX_SILENT_ROUNDS and not session.closed and (number := next(numbers, None)):
            progress(f"round {number} of {rounds}")
            probes = [answer.probe for answer in first]
            answered = tally(await prober().run(probes)) if first else await _list_tools(session, series[0])
            silent = 0 if answered else silent + 1

    tally(first)
    async with asyncio.TaskGroup() as group:
        for _ in range(concurrency):
            group.create_task(caller())
    return Load(series, rounds, concurrency)


async def _list_tools(session: Session, series: Series) -> bool:
    series.calls += 1
    began = perf_counter()
    try:
        await session.list("tools/list")
    except ServerError as error:
        series.errors[_REFUSED if error.cause is Cause.CREDENTIALS else one_line(error.detail, 120)] += 1
        return error.cause is not Cause.TIMEOUT
    series.seconds.append(perf_counter() - began)
    return True
