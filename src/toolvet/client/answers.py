"""What we say when a server asks the client for something.

We offer only the capabilities that we were given answers for, because an offer changes what servers do:
some list more tools, and some replace their configured folders by the client's roots.
"""

from collections.abc import Callable, Mapping

from toolvet.wire import Json, as_object

Answer = Callable[[Json], Json]
"""From a request's parameters to its result."""

_CAPABILITIES = {"roots/list": "roots", "sampling/createMessage": "sampling", "elicitation/create": "elicitation"}
_UNASKED: dict[str, Json] = {"ping": {}, "roots/list": {"roots": []}, "elicitation/create": {"action": "decline"}}


def capabilities_for(answers: Mapping[str, Answer]) -> Json:
    return {capability: {} for method, capability in _CAPABILITIES.items() if method in answers}


def answer(answers: Mapping[str, Answer], method: str, params: Json) -> Json | None:
    if method not in answers:
        return _UNASKED.get(method)
    result = answers[method](params)
    return _with_defaults(result, params) if method == "elicitation/create" else result


def _with_defaults(result: Json, params: Json) -> Json:
    """A form that was accepted has its defaults wherever the answer says nothing."""
    fields = as_object(as_object(params.get("requestedSchema")).get("properties"))
    defaults = {name: field["default"] for name, field in fields.items() if "default" in as_object(field)}
    if result.get("action") != "accept" or not defaults:
        return result
    return result | {"content": defaults | as_object(result.get("content"))}
