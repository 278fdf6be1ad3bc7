"""Turn an observation of a server into health results for each stage: start, handshake, list, probes and load."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from toolvet.check.load import Load, Series
from toolvet.check.probing import Answer
from toolvet.check.visit import Visit
from toolvet.contract.drift import call_label
from toolvet.contract.replies import ENDINGS
from toolvet.results import Check, Evidence, Reason, Result, Severity
from toolvet.text import count, did_you_mean
from toolvet.wire import Cause

STAGES = ("start", "handshake", "list", "probes")
_PERCENTILES = (50, 95, 99)


def health(seen: Visit, locked: Collection[int]) -> list[Result]:
    """Return the health results for one observation.

    `locked` holds the indexes of the probes that are in the lock. An error reply to one of those is judged as drift.
    """
    results = []
    failed_at = STAGES.index(seen.failure.stage) if seen.failure else len(STAGES)
    for number, stage in enumerate(STAGES):
        check = Check(f"health.{stage}", seen.name)
        if number > failed_at:
            results.append(check.not_tested(Reason.EVIDENCE_MISSING, "An earlier stage did not succeed."))
        elif number == failed_at:
            results.append(_failure(check, seen))
        elif stage == "probes":
            results += _probes(check, seen, locked)
        else:
            results.append(check.no_finding(_success(stage, seen), _time(seen, stage)))
    return results + (list(_load(seen, seen.load)) if seen.load else [])


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.{int(seconds < 0.01)}f} ms"


def _time(seen: Visit, stage: str) -> list[Evidence]:
    seconds = seen.timings.get(stage)
    return [] if seconds is None else [Evidence("time", f"this stage took {duration(seconds)}")]


def _success(stage: str, seen: Visit) -> str:
    took = f" in {duration(seen.timings[stage])}" if stage in seen.timings else ""
    listed = seen.inventory
    if stage == "start":
        return f"The server was started or reached{took}."
    if stage == "handshake":
        return f"Agreed on revision {listed.revision} over {listed.transport}{took}." if listed else f"Done{took}."
    lists = {"resource": listed.resources, "template": listed.templates, "prompt": listed.prompts} if listed else {}
    others = [count(len(items), noun) for noun, items in lists.items() if items]
    return f"Listed {', '.join([count(len(listed.tools if listed else ()), 'tool'), *others])}{took}."


def _failure(check: Check, seen: Visit) -> Result:
    message = f"The {seen.failure}"
    if seen.failure and seen.failure.cause is Cause.CREDENTIALS:
        return check.not_tested(Reason.EVIDENCE_MISSING, message)
    return check.finding(Severity.ERROR, message, _time(seen, check.name.removeprefix("health.")))


def _probes(check: Check, seen: Visit, locked: Collection[int]) -> list[Result]:
    if not seen.answers:
        return [check.not_tested(Reason.EVIDENCE_MISSING, 'The server has no "probes", so no tool was called.')]
    results = [
        replace(result, location=answer.probe.origin)
        for index, answer in enumerate(seen.answers)
        for result in (*_probe(seen, answer, index in locked), *_expectations(seen.name, answer))
    ]
    if any(result.check == check.name for result in results):
        return results
    answered = f"{count(len(seen.answers), 'probe')} answered in {duration(seen.timings['probes'])}."
    return [check.no_finding(answered, _time(seen, "probes")), *results]


def _probe(seen: Visit, answer: Answer, is_locked: bool) -> Iterator[Result]:
    probe, reply = answer.probe, answer.reply
    check, label = Check("health.probes", seen.name, probe.tool), call_label(seen.portable(probe.arguments))
    if not answer.was_made:
        refused = "the credentials were refused: " if answer.silence else ""
        yield check.not_tested(Reason.EVIDENCE_MISSING, f"{label}: {refused}{answer.said}.")
    elif reply is None:
        yield check.finding(Severity.ERROR, f"{label}, it gave no reply: {answer.said}")
    elif probe.fails and reply.ending == "success":
        yield check.finding(Severity.ERROR, f'{label}, it worked, although the probe says "fails: true".')
    elif reply.ending != "success" and not probe.fails and not is_locked:
        tools = (seen.declared and seen.declared.tools) or {}
        unlisted = f" The server does not list this tool.{did_you_mean(probe.tool, tools)}"
        advice = ' If it is meant to, add "fails: true" to the probe.' if probe.tool in tools else unlisted
        # If only the reply's text suggests a failure, that text may be ordinary data.
        severity = Severity.WARNING if reply.ending == "error_text" else Severity.ERROR
        said = Evidence("reply", "the server said", detail=answer.said)
        yield check.finding(severity, f"{label}, it failed with {ENDINGS[reply.ending]}.{advice}", [said])


def _expectations(server: str, answer: Answer) -> Iterator[Result]:
    check = Check("contract.expect", server, answer.probe.tool)
    if answer.unmet:
        said = Evidence("reply", "the server said", detail=answer.said)
        yield check.finding(Severity.ERROR, f"{'; '.join(answer.unmet)}.", [said])
    elif answer.probe.expectations and answer.reply:
        yield check.no_finding(f"{count(len(answer.probe.expectations), 'expectation')} held.")
    elif answer.probe.expectations:
        yield check.not_tested(Reason.EVIDENCE_MISSING, "The probe got no reply.")


def _load(seen: Visit, load: Load) -> Iterator[Result]:
    tools: list[str | None] = [answer.probe.tool for answer in seen.answers] or [None]
    for tool, series in zip(tools, load.series, strict=True):
        check, failed = Check("health.load", seen.name, tool), series.errors.total()
        calls = count(series.calls, "call" if tool else "listing")
        calls += f" of the {load.rounds:,} asked for" if series.calls < load.rounds else ""
        message = f"{calls}, {load.concurrency} at a time: {count(failed, 'error')}{_latency(series)}."
        causes = [Evidence("error", f"{count(n, 'time')}: {cause}") for cause, n in series.errors.most_common(10)]
        if not series.calls or (series.refused and len(series.errors) == 1):
            yield check.not_tested(Reason.EVIDENCE_MISSING, message, causes)
        else:
            figures = [*causes, _figures(series)]
            yield check.finding(Severity.ERROR, message, figures) if failed else check.no_finding(message, figures)


def _latency(series: Series) -> str:
    return "".join(f", p{percent} {duration(series.percentile(percent))}" for percent in _PERCENTILES if series.seconds)


def _figures(series: Series) -> Evidence:
    times = {
        f"p{percent}_ms": round(series.percentile(percent) * 1000, 3) for percent in _PERCENTILES if series.seconds
    }
    return Evidence(
        "latency", "totals for all rounds", new={"calls": series.calls, "errors": series.errors.total(), **times}
    )
