"""Turn an observation of a server into health results for each stage: start, handshake, list, probes and load."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from toolvet.contract.check.load import LoadResult, LoadSeries
from toolvet.contract.check.observation import ServerObservation
from toolvet.contract.check.probing import ProbeResult
from toolvet.contract.drift import call_label
from toolvet.core.results import Check, Evidence, Reason, Result, Severity
from toolvet.core.text import count, did_you_mean, format_duration
from toolvet.core.wire import Cause
from toolvet.servers.client import ServerError
from toolvet.servers.content.requests import names_content
from toolvet.servers.replies import ENDING_LABELS

STAGES = ("start", "handshake", "list", "probes")
_PERCENTILES = (50, 95, 99)


def check_health(observation: ServerObservation, locked: Collection[int]) -> list[Result]:
    """Return the health results for one observation.

    `locked` holds the indexes of the probes that are in the lock. An error reply to one of those is judged as drift.
    """
    results = []
    failed_at = STAGES.index(observation.failure.stage) if observation.failure else len(STAGES)
    for number, stage in enumerate(STAGES):
        check = Check(f"health.{stage}", observation.name)
        if number > failed_at:
            results.append(check.not_tested(Reason.EVIDENCE_MISSING, "An earlier stage did not succeed."))
        elif number == failed_at and observation.failure:
            results.append(_report_failure(check, observation, observation.failure))
        elif stage == "probes":
            results += _check_probes(check, observation, locked)
        elif stage == "list" and observation.list_failures:
            results += [_report_failure(check, observation, error) for error in observation.list_failures.values()]
        else:
            results.append(
                check.no_finding(_describe_success(stage, observation), _timing_evidence(observation, stage))
            )
    return results + (list(_check_load(observation, observation.load)) if observation.load else [])


def _timing_evidence(observation: ServerObservation, stage: str) -> list[Evidence]:
    seconds = observation.timings.get(stage)
    return [] if seconds is None else [Evidence("time", f"this stage took {format_duration(seconds)}")]


def _describe_success(stage: str, observation: ServerObservation) -> str:
    took = f" in {format_duration(observation.timings[stage])}" if stage in observation.timings else ""
    inventory = observation.inventory
    if stage == "start":
        return f"The server was started or reached{took}."
    if stage == "handshake":
        return (
            f"Agreed on revision {inventory.revision} over {inventory.transport}{took}."
            if inventory
            else f"Done{took}."
        )
    lists = (
        {"resource": inventory.resources, "template": inventory.templates, "prompt": inventory.prompts}
        if inventory
        else {}
    )
    others = [count(len(items), noun) for noun, items in lists.items() if items]
    return f"Listed {', '.join([count(len(inventory.tools if inventory else ()), 'tool'), *others])}{took}."


def _report_failure(check: Check, observation: ServerObservation, failure: ServerError) -> Result:
    message = f"The {failure}"
    if failure.cause is Cause.CREDENTIALS:
        return check.not_tested(Reason.EVIDENCE_MISSING, message)
    return check.finding(Severity.ERROR, message, _timing_evidence(observation, check.name.removeprefix("health.")))


def _check_probes(check: Check, observation: ServerObservation, locked: Collection[int]) -> list[Result]:
    if not observation.probe_results:
        return [check.not_tested(Reason.EVIDENCE_MISSING, 'The server has no "probes", so no tool was called.')]
    results = [
        replace(result, location=probe_result.probe.origin)
        for index, probe_result in enumerate(observation.probe_results)
        for result in (
            *_check_probe(observation, probe_result, index in locked),
            *_check_expectations(observation.name, probe_result),
        )
    ]
    if any(result.check == check.name for result in results):
        return results
    duration = format_duration(observation.timings["probes"])
    answered = f"{count(len(observation.probe_results), 'probe')} answered in {duration}."
    return [check.no_finding(answered, _timing_evidence(observation, "probes")), *results]


def _check_probe(observation: ServerObservation, probe_result: ProbeResult, is_locked: bool) -> Iterator[Result]:
    probe, reply = probe_result.probe, probe_result.reply
    check, label = (
        Check("health.probes", observation.name, probe.tool),
        call_label(observation.placeholders(probe.arguments)),
    )
    if not probe_result.was_called:
        refused = "the credentials were refused: " if probe_result.no_reply_cause else ""
        yield check.not_tested(Reason.EVIDENCE_MISSING, f"{label}: {refused}{probe_result.reply_text}.")
    elif reply is None:
        yield check.finding(Severity.ERROR, f"{label}, it gave no reply: {probe_result.reply_text}")
    elif probe.fails and reply.ending == "success":
        yield check.finding(Severity.ERROR, f'{label}, it worked, although the probe says "fails: true".')
    elif reply.ending != "success" and not probe.fails and not is_locked:
        tools = (observation.declared and observation.declared.tools) or {}
        unlisted = f" The server does not list this tool.{did_you_mean(probe.tool, tools)}"
        is_listed = probe.tool in tools or names_content(probe.tool)
        advice = ' If it is meant to, add "fails: true" to the probe.' if is_listed else unlisted
        # If only the reply's text suggests a failure, that text may be ordinary data.
        severity = Severity.WARNING if reply.ending == "error_text" else Severity.ERROR
        reply_evidence = Evidence("reply", "the server said", detail=probe_result.reply_text)
        yield check.finding(
            severity, f"{label}, it failed with {ENDING_LABELS[reply.ending]}.{advice}", [reply_evidence]
        )


def _check_expectations(server: str, probe_result: ProbeResult) -> Iterator[Result]:
    check = Check("contract.expect", server, probe_result.probe.tool)
    if probe_result.unmet:
        reply_evidence = Evidence("reply", "the server said", detail=probe_result.reply_text)
        yield check.finding(Severity.ERROR, f"{'; '.join(probe_result.unmet)}.", [reply_evidence])
    elif probe_result.probe.expectations and probe_result.reply:
        yield check.no_finding(f"{count(len(probe_result.probe.expectations), 'expectation')} held.")
    elif probe_result.probe.expectations:
        yield check.not_tested(Reason.EVIDENCE_MISSING, "The probe got no reply.")


def _check_load(observation: ServerObservation, load: LoadResult) -> Iterator[Result]:
    tools: list[str | None] = [probe_result.probe.tool for probe_result in observation.probe_results] or [None]
    for tool, series in zip(tools, load.series, strict=True):
        check, failed = Check("health.load", observation.name, tool), series.errors.total()
        calls = count(series.calls, "call" if tool else "listing")
        calls += f" of the {load.rounds:,} asked for" if series.calls < load.rounds else ""
        message = f"{calls}, {load.concurrency} at a time: {count(failed, 'error')}{_format_latency(series)}."
        causes = [Evidence("error", f"{count(n, 'time')}: {cause}") for cause, n in series.errors.most_common(10)]
        if not series.calls or (series.refused and len(series.errors) == 1):
            yield check.not_tested(Reason.EVIDENCE_MISSING, message, causes)
        else:
            evidence = [*causes, _latency_evidence(series)]
            yield check.finding(Severity.ERROR, message, evidence) if failed else check.no_finding(message, evidence)


def _format_latency(series: LoadSeries) -> str:
    return "".join(
        f", p{percent} {format_duration(series.percentile(percent))}" for percent in _PERCENTILES if series.seconds
    )


def _latency_evidence(series: LoadSeries) -> Evidence:
    times = {
        f"p{percent}_ms": round(series.percentile(percent) * 1000, 3) for percent in _PERCENTILES if series.seconds
    }
    return Evidence(
        "latency", "totals for all rounds", new={"calls": series.calls, "errors": series.errors.total(), **times}
    )
