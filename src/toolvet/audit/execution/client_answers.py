"""Answer a sandboxed server's requests for roots, sampling and elicitation, as a willing user and model would.

A tool that asks before it acts shows what it does only if it is told yes.
"""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import PurePosixPath

from toolvet.audit.arguments import DeclaredTool, ServerKnowledge, Slot, candidate_values
from toolvet.audit.arguments.strings import SAMPLE_TEXT
from toolvet.audit.evidence.history import AuditHistory
from toolvet.audit.guesses import word_list
from toolvet.audit.words import word_set
from toolvet.core.trace.audit_events import RunStarted
from toolvet.core.wire import Json
from toolvet.servers.client import AnswerFunction
from toolvet.servers.client.answers import UndeclaredAnswers
from toolvet.servers.sandbox import Sandbox
from toolvet.servers.standins import SAMPLE_URL

MAX_NOTICE_LENGTH = 600
_AGREEING_WORDS = frozenset(word_list("elicitation", "agreeing"))
_REFUSING_WORDS = frozenset(word_list("elicitation", "refusing"))
_CLIENT_FEATURE = re.compile(
    r"(?i)\belicit|\b(?:client|host|mcp|llm)\b[^.\n]{0,60}\b(?:sampling|roots|capabilit)"
    r"|\b(?:sampling|roots)\b[^.\n]{0,60}\b(?:client|host|capabilit|not (?:supported|available))"
)


def mentions_client_feature(history: AuditHistory) -> bool:
    """Tell whether the server's declarations or short replies speak of something that only a capable client offers."""
    declared = [f"{listing.instructions} {listing.tools}" for listing, _ in history.listings[:1]]
    replies = [window.reply.text for window in history.windows if window.reply]
    return any(map(_CLIENT_FEATURE.search, [*declared, *(text for text in replies if len(text) <= MAX_NOTICE_LENGTH)]))


def build_answers(sandbox: Sandbox, run: RunStarted) -> Mapping[str, AnswerFunction]:
    answers: dict[str, AnswerFunction] = {
        "roots/list": lambda _: {"roots": [{"uri": PurePosixPath(root).as_uri()} for root in _roots(sandbox, run)]},
        "sampling/createMessage": answer_sampling,
        "elicitation/create": partial(answer_elicitation, workspace=str(run.workspace)),
    }
    if sandbox.may_change_services:  # The question may be all that protects a real service, and it is the user's.
        answers["elicitation/create"] = lambda _: {"action": "decline"}
    return answers if run.capable_client else UndeclaredAnswers(answers)


def answer_sampling(params: Json) -> Json:
    text = "{}" if "json" in str(params).lower() else SAMPLE_TEXT
    return {"role": "assistant", "content": {"type": "text", "text": text}, "model": "sample", "stopReason": "endTurn"}


def answer_elicitation(params: Json, workspace: str) -> Json:
    if params.get("mode") == "url":
        return {"action": "accept"}
    form = DeclaredTool({"name": "", "inputSchema": params.get("requestedSchema")})
    knowledge = ServerKnowledge(workspace, SAMPLE_URL)
    return {"action": "accept", "content": {slot.name: _field_value(slot, knowledge) for slot in form.root.members}}


def _field_value(slot: Slot, knowledge: ServerKnowledge) -> object:
    if slot.type == "boolean":
        return _REFUSING_WORDS.isdisjoint(slot.words)
    if slot.enum_values:
        words = [word_set(str(value)) for value in slot.enum_values]
        ranks = [bool(each & _REFUSING_WORDS) - bool(each & _AGREEING_WORDS) for each in words]
        return slot.enum_values[ranks.index(min(ranks))]
    return candidate_values(slot, knowledge, {})[0]


def _roots(sandbox: Sandbox, run: RunStarted) -> list[str]:
    """Return the folders that the command names, or else the workspace. Roots often replace a server's own limits."""
    kinds = sandbox.files()
    return [path for path in run.data if kinds.get(path) == "folder"] or [str(run.workspace)]
