"""Answer a server's elicitation and sampling requests as a test has said, and keep a list of what was asked."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from toolvet.core.errors import UsageError
from toolvet.core.wire import Json
from toolvet.servers.client.answers import AnswerFunction, elicitation_result

_Answer = str | Mapping[str, Any]
Answers = _Answer | list[_Answer] | Callable[[Json], _Answer]
"""One answer for every request, a list of answers to give in turn, or a function of the request's parameters."""

_METHODS = {"elicitation": "elicitation/create", "sampling": "sampling/createMessage"}
_FALLBACKS = {"elicitation": "cancel", "sampling": ""}


class GivenAnswers:
    """The answers of one session. Its capabilities are declared once, and so the kinds that it answers are fixed."""

    def __init__(self, **given: Answers | None) -> None:
        self.functions: dict[str, AnswerFunction] = {
            _METHODS[kind]: partial(self._answer, kind) for kind, answers in given.items() if answers is not None
        }
        self.asked: list[Json] = []
        """The `method` and the `params` of each request so far."""
        self._given: dict[str, Answers] = {}
        self._error: BaseException | None = None
        self.replace(**given)

    def replace(self, **given: Answers | None) -> None:
        for kind, answers in given.items():
            if answers is None:
                continue
            if _METHODS[kind] not in self.functions:
                raise UsageError(f"this session did not tell the server that it answers {kind}. Connect with {kind}=.")
            for answer in [] if callable(answers) else answers if isinstance(answers, list) else [answers]:
                _to_result(kind, answer)
            self._given[kind] = list(answers) if isinstance(answers, list) else answers

    def raise_failure(self) -> None:
        """Raise what went wrong while a request was answered. It could not be raised into the server's request."""
        error, self._error = self._error, None
        if error:
            raise error

    def _answer(self, kind: str, params: Json) -> Json:
        self.asked.append({"method": _METHODS[kind], "params": params})
        given = self._given[kind]
        try:
            if given == []:
                raise UsageError(f"the server asked for {kind} more often than the list has answers.")
            answer = given(params) if callable(given) else given.pop(0) if isinstance(given, list) else given
            return _to_result(kind, answer)
        except BaseException as error:  # `pytest.fail` raises an exception that is no `Exception`.
            self._error = self._error or error
            return _to_result(kind, _FALLBACKS[kind])


def _to_result(kind: str, answer: object) -> Json:
    if kind == "elicitation":
        if isinstance(answer, Mapping) or answer in ("accept", "decline", "cancel"):
            return elicitation_result(answer)
        raise UsageError(f"an answer to elicitation is the fields, or accept, decline or cancel. It is not {answer!r}.")
    result = {"content": {"type": "text", "text": answer}} if isinstance(answer, str) else answer
    if not isinstance(result, Mapping) or "content" not in result:
        raise UsageError(f'an answer to sampling is a text, or a result with "content". It is not {answer!r}.')
    return {"role": "assistant", "model": "toolvet", "stopReason": "endTurn", **result}
