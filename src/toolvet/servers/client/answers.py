"""The client's answers to requests from a server: roots, sampling and elicitation.

The client declares only the capabilities that it was given answers for, because declaring one changes what servers do:
some list more tools, and some replace their configured folders by the client's roots.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from toolvet.core.wire import Json, as_object

AnswerFunction = Callable[[Json], Json | Awaitable[Json]]
"""A function that takes the parameters of a server's request and returns the result, at once or later."""

_CAPABILITIES = {"roots/list": "roots", "sampling/createMessage": "sampling", "elicitation/create": "elicitation"}
_DEFAULT_ANSWERS: dict[str, Json] = {
    "ping": {},
    "roots/list": {"roots": []},
    "elicitation/create": {"action": "decline"},
}
_EVERY_CAPABILITY: Json = {
    "roots": {"listChanged": True},
    "sampling": {"context": {}, "tools": {}},
    "elicitation": {"form": {}, "url": {}},
    "tasks": {"list": {}, "cancel": {}, "requests": {"sampling": {"createMessage": {}}, "elicitation": {"create": {}}}},
}
FULLY_CAPABLE: Mapping[str, AnswerFunction] = {"roots/list": lambda _: _DEFAULT_ANSWERS["roots/list"]}
"""The answers of a client that declares every capability in full, in order to see all tools, and gives nothing."""


class UndeclaredAnswers(dict[str, AnswerFunction]):
    """Answers for a server that asks although the client declared no capability."""


def capabilities_for(answers: Mapping[str, AnswerFunction]) -> Json:
    if isinstance(answers, UndeclaredAnswers):
        return {}
    if answers is FULLY_CAPABLE:
        return _EVERY_CAPABILITY
    return {capability: {} for method, capability in _CAPABILITIES.items() if method in answers}


async def answer_request(answers: Mapping[str, AnswerFunction], method: str, params: Json) -> Json | None:
    """Return the result for a server's request, or None if the client does not support its method."""
    if method not in answers:
        return _DEFAULT_ANSWERS.get(method)
    answer = answers[method](params)
    result = await answer if isinstance(answer, Awaitable) else answer
    return _fill_defaults(result, params) if method == "elicitation/create" else result


def elicitation_result(answer: str | Mapping[str, Any]) -> Json:
    """Turn an action, or the fields with which a form is accepted, into the result of an elicitation."""
    return {"action": answer} if isinstance(answer, str) else {"action": "accept", "content": dict(answer)}


def _fill_defaults(result: Json, params: Json) -> Json:
    """Fill the fields that an accepted elicitation leaves out with the defaults of the requested schema."""
    fields = as_object(as_object(params.get("requestedSchema")).get("properties"))
    defaults = {name: field["default"] for name, field in fields.items() if "default" in as_object(field)}
    if result.get("action") != "accept" or not defaults:
        return result
    return result | {"content": defaults | as_object(result.get("content"))}
