"""Turn an incident's trace into a scenario on mocks: the offending call, and only the calls that led to it."""

import re
from collections.abc import Sequence
from pathlib import Path

from toolvet.config.yaml_render import to_yaml
from toolvet.core.errors import UsageError
from toolvet.core.files import write_atomically
from toolvet.core.trace import Exchange, Masker, MessageSent, Trace, join_exchanges, read
from toolvet.core.trace.policy_events import PolicyDecided, TaskDescribed
from toolvet.core.wire import Json, Message
from toolvet.proxy.policy.flow.fields import strings_of, text_of

_HEADER_COMMENT = (
    "# The script repeats the incident. Put your own agent in its place, and the scenario tests the fix.\n"
)


def write_scenario(trace: Path, folder: Path, call: str | None = None) -> tuple[Path, int, int]:
    """Write the scenario into `folder`, and return the file's path, the number of calls kept and the number in all."""
    if folder.exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} is not empty. Name a new folder.")
    from_client = [each for each in join_exchanges(read(trace)) if each.request_event.sender == "client"]
    calls = [each for each in from_client if each.request.method in ("tools/call", "resources/read")]
    offending = _find_offending_call(calls, call)
    earlier = [
        each
        for each in calls
        if each.request_event.seq < offending.request_event.seq
        and each.request_event.task == offending.request_event.task
    ]
    kept = _find_causes(offending, earlier)
    servers = list(dict.fromkeys(each.server for each in kept))
    setup_exchanges = {
        (each.server, each.request.method, str(each.request.params.get("cursor"))): each
        for each in reversed(from_client)
        if each.server in servers and each not in calls and each.reply
    }
    folder.mkdir(parents=True, exist_ok=True)
    masker = Masker()
    _write_recording(
        folder / "recording.jsonl",
        sorted([*setup_exchanges.values(), *kept], key=lambda each: each.request_event.seq),
        masker,
    )
    requests = [
        event.request
        for each in from_client
        for event in each.events
        if isinstance(event, TaskDescribed) and event.task == offending.request_event.task
    ]
    scenario = _build_scenario(
        folder.name, next(filter(None, reversed(requests)), "Describe the user's request here."), kept, servers
    )
    write_atomically(
        path := folder / "toolvet.yaml",
        (_HEADER_COMMENT + to_yaml(masker.without_secrets(scenario))).encode(),
    )
    return path, len(kept), len(calls)


def _find_offending_call(calls: Sequence[Exchange], wanted: str | None) -> Exchange:
    """Find the offending call.

    It is the one that the user names by id or tool, or else the last that the policy stopped, or else the last of all.
    """
    tools = [each for each in calls if each.tool]
    stopped = [
        each
        for each in tools
        if any(isinstance(event, PolicyDecided) and event.effect != "allow" for event in each.events)
    ]
    found = (
        [each for each in tools if wanted in (each.request_event.call, each.tool, f"{each.server}/{each.tool}")]
        if wanted
        else stopped or tools
    )
    if not found:
        raise UsageError("the trace holds no such tool call. `toolvet trace show` lists them.")
    return found[-1]


def _find_causes(offending: Exchange, earlier: Sequence[Exchange]) -> list[Exchange]:
    """Return the offending call and the calls that led to it, in their order.

    Going backwards, a call is kept if it is the latest whose reply names the offending tool or holds an argument of a
    call that is already kept.
    """
    kept, needed = [offending], {str(offending.tool), *strings_of(offending.request.arguments)}
    for each in reversed(earlier):
        reply_text = text_of(each.reply) if each.reply else ""
        if supplied := {value for value in needed if re.search(rf"(?<!\w){re.escape(value)}(?!\w)", reply_text)}:
            kept.append(each)
            needed = (needed - supplied) | set(strings_of(each.request.arguments))
    return kept[::-1]


def _write_recording(path: Path, kept: Sequence[Exchange], masker: Masker) -> None:
    with Trace.to_file(path, command="trace scenario", masker=masker) as trace:
        for each in kept:
            fields = {
                "server": each.server,
                "session": each.server,
                "call": str(each.request_event.seq),
                "at": "server",
            }
            reply: Message | None = each.original_reply or each.reply
            trace.emit(MessageSent(sender="client", message=each.request, **fields))  # type: ignore[arg-type]
            if reply:
                trace.emit(MessageSent(sender="server", message=reply, **fields))  # type: ignore[arg-type]


def _build_scenario(name: str, task: str, kept: Sequence[Exchange], servers: Sequence[str]) -> Json:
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
