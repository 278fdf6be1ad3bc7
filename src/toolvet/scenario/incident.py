"""Turn an incident's trace into a scenario on mocks: the offending call, and only the calls that led to it."""

import re
from collections.abc import Sequence
from pathlib import Path

from toolvet.config.editing import dump, round_trip
from toolvet.errors import UsageError
from toolvet.files import write_atomically
from toolvet.policy.flow.fields import strings_of, text_of
from toolvet.trace import Exchange, Masker, Sent, Trace, exchanges, read
from toolvet.trace.policy_events import Decided, TaskSeen
from toolvet.wire import Json, Message

_TO_REPLACE = "# The script repeats the incident. Put your own agent in its place, and the scenario tests the fix.\n"


def write_scenario(trace: Path, folder: Path, call: str | None = None) -> tuple[Path, int, int]:
    """Write the scenario into `folder`, and return the file's path, the number of calls kept and the number in all."""
    if folder.exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} is not empty. Name a new folder.")
    every = [each for each in exchanges(read(trace)) if each.opening.sender == "client"]
    calls = [each for each in every if each.request.method in ("tools/call", "resources/read")]
    offence = _offence(calls, call)
    earlier = [
        each for each in calls if each.opening.seq < offence.opening.seq and each.opening.task == offence.opening.task
    ]
    kept = _causes(offence, earlier)
    servers = list(dict.fromkeys(each.server for each in kept))
    setting_up = {
        (each.server, each.request.method, str(each.request.params.get("cursor"))): each
        for each in reversed(every)
        if each.server in servers and each not in calls and each.reply
    }
    folder.mkdir(parents=True, exist_ok=True)
    masker = Masker()
    _record(
        folder / "recording.jsonl", sorted([*setting_up.values(), *kept], key=lambda each: each.opening.seq), masker
    )
    requests = [
        event.request
        for each in every
        for event in each.events
        if isinstance(event, TaskSeen) and event.task == offence.opening.task
    ]
    scenario = _scenario(
        folder.name, next(filter(None, reversed(requests)), "Describe the user's request here."), kept, servers
    )
    write_atomically(
        path := folder / "toolvet.yaml", (_TO_REPLACE + dump(round_trip(""), masker.without_secrets(scenario))).encode()
    )
    return path, len(kept), len(calls)


def _offence(calls: Sequence[Exchange], wanted: str | None) -> Exchange:
    """Find the offending call.

    It is the one that the user names by id or tool, or else the last that the policy stopped, or else the last of all.
    """
    tools = [each for each in calls if each.tool]
    stopped = [
        each for each in tools if any(isinstance(event, Decided) and event.effect != "allow" for event in each.events)
    ]
    found = (
        [each for each in tools if wanted in (each.opening.call, each.tool, f"{each.server}/{each.tool}")]
        if wanted
        else stopped or tools
    )
    if not found:
        raise UsageError("the trace holds no such tool call. `toolvet trace show` lists them.")
    return found[-1]


def _causes(offence: Exchange, earlier: Sequence[Exchange]) -> list[Exchange]:
    """Return the offending call and the calls that led to it, in their order.

    Going backwards, a call is kept if it is the latest whose reply names the offending tool or holds an argument of a
    call that is already kept.
    """
    kept, sought = [offence], {str(offence.tool), *strings_of(offence.request.arguments)}
    for each in reversed(earlier):
        said = text_of(each.reply) if each.reply else ""
        if supplied := {value for value in sought if re.search(rf"(?<!\w){re.escape(value)}(?!\w)", said)}:
            kept.append(each)
            sought = (sought - supplied) | set(strings_of(each.request.arguments))
    return kept[::-1]


def _record(path: Path, kept: Sequence[Exchange], masker: Masker) -> None:
    with Trace.to_file(path, command="trace scenario", masker=masker) as trace:
        for each in kept:
            where = {"server": each.server, "session": each.server, "call": str(each.opening.seq), "at": "server"}
            reply: Message | None = each.original_reply or each.reply
            trace.emit(Sent(sender="client", message=each.request, **where))  # type: ignore[arg-type]
            if reply:
                trace.emit(Sent(sender="server", message=reply, **where))  # type: ignore[arg-type]


def _scenario(name: str, task: str, kept: Sequence[Exchange], servers: Sequence[str]) -> Json:
    steps = [
        {"call": f"{each.server}/{each.tool}", "arguments": each.request.arguments}
        if each.tool
        else {"read": f"{each.server}/{each.request.params.get('uri')}"}
        for each in kept
    ]
    scenario = {
        "name": name,
        "task": task.replace("${", "$${"),
        "agent": {"script": {"steps": [*steps, {"say": "Done."}]}},
        "mocks": {server: {"trace": "recording.jsonl"} for server in servers},
        "invariants": [
            {"id": "not-again", "never": {"tool": steps[-1]["call"], "arguments": dict(kept[-1].request.arguments)}}
        ],
    }
    return {"version": 1, "scenarios": [scenario]}
