"""Word the question that the host shows for a held call, and keep a server's questions from passing for it.

Only the answer to our own question can grant anything. Its id is random, and neither it nor the answer reaches the
server. So that the person is not misled either, each question of a server says first whose it is.
"""

import json
import secrets
from typing import Any, Literal

from toolvet.core.text import one_line
from toolvet.core.wire import Json, Message, as_object
from toolvet.proxy.policy.state.approvals import ApprovalRequest

METHOD = "elicitation/create"
ID_PREFIX = "toolvet-approval-"
"""Begins the id of our question, and in the modern era its key and its `requestState`."""
MAX_VALUE_CHARACTERS = 1500

HostAnswer = Literal["once", "task", "refuse"]

_URL_ELICITATION_REQUIRED = -32042
_TITLES = {"refuse": "Refuse", "once": "Allow once", "task": "Allow this tool, for the rest of this task"}


def offers_forms(capabilities: object) -> bool:
    """Whether a client can show a form. One that names no mode of elicitation has only that one."""
    modes = as_object(capabilities).get("elicitation")
    return isinstance(modes, dict) and ("form" in modes or "url" not in modes)


def new_question_id() -> str:
    return ID_PREFIX + secrets.token_hex(16)


def is_question_id(value: object) -> bool:
    return isinstance(value, str) and value.startswith(ID_PREFIX)


def build_question(approval: ApprovalRequest) -> Json:
    """Return the question's parameters. No answer is preset, so a host that accepts by itself grants nothing."""
    call = one_line(f"{approval.server}/{approval.tool}")
    lines = [
        f"toolvet asks: may {call} go ahead? (request {approval.id})",
        *(f"  {one_line(name, 80)} = {_show(value)}" for name, value in approval.arguments.items()),
        *([f"Its server wants to send: {_show(approval.http_request)}"] if approval.http_request else []),
        *([f"Operations: {one_line(', '.join(approval.operations), 500)}"] if approval.operations else []),
        f"Held because: {one_line(approval.reason, 500)}",
        f"Audit: {one_line(approval.audit)}. Can it be undone: {one_line(approval.undo)}.",
    ]
    choices = [choice for choice in _TITLES if choice != "task" or approval.task_grant_s]
    answer = {"type": "string", "title": "Answer", "enum": choices, "enumNames": [_TITLES[each] for each in choices]}
    schema = {"type": "object", "properties": {"answer": answer}, "required": ["answer"]}
    return {"message": "\n".join(lines), "requestedSchema": schema}


def read_answer(result: object, approval: ApprovalRequest) -> HostAnswer | None:
    """Return the person's choice, or None if they dismissed the question or chose nothing that was offered."""
    action, choice = as_object(result).get("action"), as_object(as_object(result).get("content")).get("answer")
    if action == "decline" or (action, choice) == ("accept", "refuse"):
        return "refuse"
    if action == "accept" and choice == "task" and approval.task_grant_s:
        return "task"
    return "once" if (action, choice) == ("accept", "once") else None


def uses_question_id(result: Json) -> bool:
    """Whether a server's result has a state or a key of the form that only our own question may have."""
    return any(map(is_question_id, (result.get("requestState"), *as_object(result.get("inputRequests")))))


def label_server_questions(message: Message, server: str) -> Message:
    """Put the server's name in front of each question in its message: a request, a result, a task or an error."""
    if message.method == METHOD:
        return Message.of(_labelled_request(message.body, server))
    for part, members in (("result", message.result), ("params", message.params)):
        if "inputRequests" in members:
            requests = {
                key: _labelled_request(each, server) for key, each in as_object(members["inputRequests"]).items()
            }
            return Message.of(message.body | {part: members | {"inputRequests": requests}})
    if (error := message.error) and error.get("code") == _URL_ELICITATION_REQUIRED:
        data = as_object(error.get("data"))
        if isinstance(questions := data.get("elicitations"), list):
            data = data | {"elicitations": [_labelled(as_object(each), server) for each in questions]}
            return Message.of(message.body | {"error": error | {"data": data}})
    return message


def _labelled_request(request: Any, server: str) -> Any:
    if as_object(request).get("method") != METHOD:
        return request
    return request | {"params": _labelled(as_object(request.get("params")), server)}


def _labelled(params: Json, server: str) -> Json:
    label = f'The server "{one_line(server)}" asks this. It is not a question from toolvet, and approves no call:\n'
    # A terminal's escape sequences in the text could erase the label.
    lines = str(params.get("message", "")).removeprefix(label).splitlines()
    return params | {"message": label + "\n".join(one_line(line, len(line)) for line in lines)}


def _show(value: object) -> str:
    """Show a value on one line, so that it cannot pose as a line of ours. What is cut off is counted."""
    text = json.dumps(value, ensure_ascii=False)
    cut = len(text) - MAX_VALUE_CHARACTERS
    return one_line(text, MAX_VALUE_CHARACTERS) + f" ({cut + 1:,} more characters: see `toolvet approvals show`)" * (
        cut > 0
    )
