"""Load-test a server: repeat its probes concurrently on one connection, and record latencies and errors."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Sequence
from time import perf_counter

from msgspec import Struct, field

from toolvet.contract.check.probing import Prober, ProbeResult
from toolvet.core.text import one_line
from toolvet.core.wire import Cause
from toolvet.servers.client import ClientSession, ServerError
from toolvet.servers.replies import ENDING_LABELS

MAX_UNANSWERED_ROUNDS = 3
"""A caller stops after this many rounds in a row get no reply, so that a hang does not cost a timeout every round."""
_REFUSED = "the credentials were refused"


class LoadSeries(Struct):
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

    def add(self, result: ProbeResult, baseline: ProbeResult) -> None:
        """Count one call. An error reply or an unmet expectation counts only if the baseline did not have it."""
        self.calls += result.call is not None
        if result.reply:
            self.seconds.append(result.seconds)
        if result.no_reply_cause:
            self.errors[
                _REFUSED if result.no_reply_cause is Cause.CREDENTIALS else one_line(result.reply_text, 120)
            ] += 1
        elif result.reply and result.reply.ending not in ("success", baseline.reply and baseline.reply.ending):
            self.errors[f"{ENDING_LABELS[result.reply.ending]}: {one_line(result.reply_text, 120)}"] += 1
        elif result.unmet and not baseline.unmet:
            self.errors[result.unmet[0]] += 1


class LoadResult(Struct, frozen=True):
    """The measurements of one load test, with one series for each probe."""

    series: list[LoadSeries]
    rounds: int
    concurrency: int


async def run_load_test(
    session: ClientSession,
    prober: Prober,
    first_round: Sequence[ProbeResult],
    rounds: int,
    concurrency: int,
    progress: Callable[[str], None],
) -> LoadResult:
    """Run the probes for `rounds` rounds. `first_round` holds the round that already ran, which counts as round one."""
    series = [LoadSeries() for _ in first_round] or [LoadSeries()]
    round_numbers = iter(range(2 if first_round else 1, rounds + 1))

    def record_round(results: Sequence[ProbeResult]) -> bool:
        for probe_series, result, baseline in zip(series, results, first_round, strict=False):
            probe_series.add(result, baseline)
        return any(result.reply for result in results)

    async def run_rounds() -> None:
        unanswered_rounds = 0
        while (
            unanswered_rounds < MAX_UNANSWERED_ROUNDS and not session.closed and (number := next(round_numbers, None))
        ):
            progress(f"round {number} of {rounds}")
            probes = [result.probe for result in first_round]
            answered = record_round(await prober.run(probes)) if first_round else await _list_tools(session, series[0])
            unanswered_rounds = 0 if answered else unanswered_rounds + 1

    record_round(first_round)
    async with asyncio.TaskGroup() as group:
        for _ in range(concurrency):
            group.create_task(run_rounds())
    return LoadResult(series, rounds, concurrency)


async def _list_tools(session: ClientSession, series: LoadSeries) -> bool:
    series.calls += 1
    started = perf_counter()
    try:
        await session.list("tools/list")
    except ServerError as error:
        series.errors[_REFUSED if error.cause is Cause.CREDENTIALS else one_line(error.detail, 120)] += 1
        return error.cause is not Cause.TIMEOUT
    series.seconds.append(perf_counter() - started)
    return True
