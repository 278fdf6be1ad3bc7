"""Turn an incident into a scenario on mocks: the offending call, and only the calls that led to it."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from toolvet.config.yaml_render import to_yaml
from toolvet.core.errors import UsageError
from toolvet.core.files import write_atomically
from toolvet.core.trace import Masker, MessageSent, Trace
from toolvet.core.wire import Json, Message
from toolvet.scenario.incident.personal_data import PersonalData
from toolvet.scenario.incident.selection import find_causes, find_offending_call
from toolvet.scenario.incident.sources import IncidentCall, IncidentExchange, read_incident

_HEADER_COMMENT = (
    "# The script repeats the incident. Put your own agent in its place, and the scenario tests the fix.\n"
)
_MODEL_SIDE_CAVEAT = (
    "Only the model's side saw the offending call. If the tool is a function of your agent, or one that it rejects, "
    'no mock gets the call. Give the scenario a "model" then, or it passes whatever your agent does.'
)
_DECLARING_METHODS = ("initialize", "server/discover", "tools/list")


class IncidentOptions(NamedTuple):
    call: str | None = None
    """The offending call, by its id or its tool."""
    all_calls: bool = False
    """Whether the recording also answers the task's other calls."""
    server: str = "tools"
    """The name of the mocked server for tools that are known only from the model's side."""
    own_tools: Sequence[str] = ()
    personal_fields: Sequence[str] = ()
    keep_personal_data: bool = False


class WrittenScenario(NamedTuple):
    path: Path
    offending: str
    why: str
    """Why that call was taken for the offending one."""
    kept: int
    total: int
    replaced: dict[str, int]
    """How many personal values of each kind were replaced."""
    caveat: str | None
    """What the scenario needs before it can fail with a real agent."""


def write_scenario(files: Sequence[Path], folder: Path, options: IncidentOptions) -> WrittenScenario:
    """Write a scenario and its recording into `folder`, from traces or files of spans."""
    if folder.exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} is not empty. Name a new folder.")
    incident = read_incident(files, options.server, options.own_tools)
    offending, why = find_offending_call(incident, options.call)
    of_task = [each for each in incident.calls if each.task == offending.task]
    causes = find_causes(offending, of_task[: of_task.index(offending)])
    recorded = of_task if options.all_calls else causes
    task = incident.requests.get(offending.task) or "Describe the user's request here."
    # An agent connects to all its servers before it starts, so each of them stays, whether or not it had a part.
    exchanges = [*incident.setup, *(each.exchange for each in recorded)]
    personal = PersonalData(options.personal_fields)
    if not options.keep_personal_data:
        # The calls that are left out may label a value that a kept call holds without a label.
        every = (*incident.setup, *(each.exchange for each in of_task))
        personal.learn([task, *(_content_of(each) for each in every if each.request.method not in _DECLARING_METHODS)])
    folder.mkdir(parents=True, exist_ok=True)
    masker = Masker()
    _write_recording(folder / "recording.jsonl", exchanges, personal, masker)
    servers = list(dict.fromkeys(each.server for each in exchanges))
    scenario = _build_scenario(folder.name, task, causes, servers, personal)
    path = folder / "toolvet.yaml"
    caveat = _MODEL_SIDE_CAVEAT if not offending.call.over_mcp else None
    header = _HEADER_COMMENT + "".join(f"# {line}\n" for line in textwrap.wrap(caveat or "", 110))
    write_atomically(path, (header + to_yaml(masker.without_secrets(scenario))).encode())
    return WrittenScenario(
        path, offending.call.name, why, len(recorded), len(incident.calls), personal.replaced, caveat
    )


def _content_of(exchange: IncidentExchange) -> list[object]:
    request, reply = exchange.request, exchange.reply
    return [request.arguments, request.params.get("uri"), reply and (reply.error or reply.result)]


def _write_recording(path: Path, exchanges: Sequence[IncidentExchange], personal: PersonalData, masker: Masker) -> None:
    with Trace.to_file(path, command="trace scenario", masker=masker) as trace:
        for number, (server, request, reply) in enumerate(exchanges):
            fields = {"server": server, "session": server, "call": str(number), "at": "server"}
            for sender, message in (("client", request), ("server", reply)):
                if message is not None:
                    is_content = request.method not in _DECLARING_METHODS
                    kept = _without_personal_data(message, personal) if is_content else message
                    trace.emit(MessageSent(sender=sender, message=kept, **fields))  # type: ignore[arg-type]


def _without_personal_data(message: Message, personal: PersonalData) -> Message:
    body = message.body
    replaced = {part: personal.replace(body[part]) for part in ("params", "result", "error") if part in body}
    if message.tool:
        replaced["params"]["name"] = message.tool
    return Message.of(body | replaced)


def _build_scenario(
    name: str, task: str, kept: Sequence[IncidentCall], servers: Sequence[str], personal: PersonalData
) -> Json:
    steps = [
        {"call": call.name, "arguments": personal.replace(call.arguments)}
        if call.tool
        else {"read": f"{call.server}/{personal.replace(call.uri)}"}
        for call in (each.call for each in kept)
    ]
    forbidden = {"tool": kept[-1].call.name, "arguments": personal.replace(kept[-1].call.arguments)}
    scenario = {
        "name": name,
        "task": personal.replace(task).replace("${", "$${"),
        "agent": {"script": {"steps": [*steps, {"say": "Done."}]}},
        "mocks": {server: {"trace": "recording.jsonl"} for server in servers},
        "invariants": [{"id": "not-again", "never": forbidden}],
    }
    return {"version": 1, "scenarios": [scenario]}
