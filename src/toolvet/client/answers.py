"""What we say when a server asks the client for something.

We offer only the capabilities that we were given answers for, because an offer changes what servers do:
some list more tools, and some replace their configured folders by the client's roots.
"""

from collections.abc import Callable, Mapping

from toolvet.wire import Json

Answer = Callable[[Json], Json]
"""From a request's parameters to its result."""

_CAPABILITIES = {"roots/list": "roots", "sampling/createMessage": "sampling", "elicitation/create": "elicitation"}
_UNASKED: dict[str, Json] = {"ping": {}, "roots/list": {"roots": []}, "elicitation/create": {"action": "decline"}}


def capabilities_for(answers: Mapping[str, Answer]) -> Json:
    return {capability: {} for method, capability in _CAPABILITIES.items() if method in answers}


def answer(answers: Mapping[str, Answer], method: str, params: Json) -> Json | None:
    return answers[method](params) if method in answers else _UNASKED.get(method)
