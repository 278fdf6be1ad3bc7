"""A tool's reply, with assertions whose failures show the difference."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from toolvet.contract.drift import reply_changes
from toolvet.core.results import Severity
from toolvet.core.schema import Validator
from toolvet.core.schema.refs import escape
from toolvet.core.text import one_line, visible
from toolvet.core.trace.audit_events import CallVerdict
from toolvet.core.wire import Json, Message, as_object
from toolvet.proxy.policy.refusal import DECISION_KEY
from toolvet.servers.content.requests import names_content
from toolvet.servers.replies import LockedReply, extract_data, judge_reply, to_locked_reply

_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


class ServerMessages(NamedTuple):
    """What a server sent during a call, besides the reply."""

    progress: Sequence[Json] = ()
    logs: Sequence[Json] = ()
    requests: Sequence[Json] = ()


class Reply:
    """The reply to one call of a tool, a resource or a prompt, and the effects that the call had."""

    def __init__(
        self,
        tool: str,
        message: Message,
        effects: Sequence[str] | None,
        no_effects_reason: str,
        output_schema: Any,
        locked: Sequence[LockedReply],
        during: ServerMessages | None = None,
    ) -> None:
        self._during = during or ServerMessages()
        self._tool, self._message = tool, message
        self._effects, self._no_effects_reason = effects, no_effects_reason
        self._output_schema, self._locked_replies = output_schema, locked

    @property
    def result(self) -> Json:
        """The JSON-RPC result as the server sent it. It is empty after a JSON-RPC error."""
        result = self._message.result
        if names_content(self._tool) and result.keys() & {"contents", "messages"}:
            return {key: value for key, value in result.items() if key != "content"}  # toolvet added that one.
        return result

    @property
    def progress(self) -> list[Json]:
        """The call's progress notifications, each with `progress` and perhaps `total` and `message`."""
        return list(self._during.progress)

    @property
    def logs(self) -> list[Json]:
        """The log messages that the server sent during the call, each with `level`, `data` and perhaps `logger`."""
        return list(self._during.logs)

    @property
    def requests(self) -> list[Json]:
        """The `method` and the `params` of each elicitation and sampling request that was answered during the call."""
        return list(self._during.requests)

    @property
    def data(self) -> Any:
        """The reply's structured content, or else the JSON in its text, or else None."""
        return extract_data(self._message)

    @property
    def text(self) -> str:
        return self._message.text

    @property
    def is_error(self) -> bool:
        """Whether the result has `isError` set, or the reply is a JSON-RPC error."""
        return self._message.failed

    @property
    def failed(self) -> bool:
        """Whether the call failed, as audits, locks and trials judge it: by `is_error`, or by what the reply says."""
        return judge_reply(self._message, self._tool) is CallVerdict.FAILED

    @property
    def effects(self) -> frozenset[str] | None:
        """The call's effects, out of write, delete, spawn, network and secret_read. None if no sensor observed it."""
        return None if self._effects is None else frozenset(effect for effect in self._effects if " " not in effect)

    def assert_matches(self, expected: Any) -> None:
        """Assert that the reply's data matches `expected`.

        Objects in the data may have further keys. A type matches any value of that type, and `[item, ...]` matches a
        list of one or more such items. Further items may stand before and after the pair.
        """
        __tracebackhide__ = True
        if self.is_error:
            raise AssertionError(f"{self._tool} reported an error: {one_line(self.text, 1000)}")
        data = self.text if self.data is None else self.data
        self._assert_no_problems("does not match", list(_differences(expected, data, "")))

    def assert_contract(self) -> None:
        """Assert that the reply fits the tool's `outputSchema` and one of the tool's reply shapes in the lock."""
        __tracebackhide__ = True
        if self.is_error and DECISION_KEY in as_object(self.result.get("_meta")):
            raise AssertionError(visible(f"the policy answered in place of {self._tool}: {one_line(self.text, 1000)}"))
        if not self._locked_replies and self._output_schema is None:
            raise AssertionError(f"{self._tool} has no contract: no outputSchema, and no probe of it in the lock")
        observed, problems = to_locked_reply(self._message, self._tool), list[str]()
        if self._output_schema is not None and not (self.is_error and self._locked_replies):
            problems += map(str, Validator(self._output_schema).problems(self.result.get("structuredContent")))
        violations = [
            [change.summary for change in reply_changes(locked, observed) if change.severity is Severity.ERROR]
            for locked in self._locked_replies
        ]
        self._assert_no_problems("breaks its contract", problems + min(violations, key=len, default=[]))

    def assert_effects(self, *effects: str) -> None:
        """Assert that the call had exactly these effects. With no argument, assert that it had none."""
        __tracebackhide__ = True
        if self.effects is None:
            raise AssertionError(f"the effects of {self._tool} are not known: {self._no_effects_reason}")
        if self.effects != set(effects):
            observed = ", ".join(self._effects or ()) or "none"
            raise AssertionError(
                f"the effects of {self._tool} are: {observed}. Expected: {', '.join(effects) or 'none'}"
            )

    def _assert_no_problems(self, summary: str, problems: list[str]) -> None:
        __tracebackhide__ = True
        if problems:
            lines = "".join(f"\n  {problem}" for problem in problems[:20])
            raise AssertionError(
                visible(f"the reply of {self._tool} {summary}:{lines}\nIt was: {one_line(self.text, 1000)}")
            )

    def __repr__(self) -> str:
        return f"Reply({self._tool}: {one_line(self.text)})"


def _differences(expected: Any, actual: Any, pointer: str) -> Iterator[str]:
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, member in expected.items():
            if key in actual:
                yield from _differences(member, actual[key], f"{pointer}/{escape(key)}")
            else:
                yield f"{pointer}/{escape(key)}: is missing. There is: {', '.join(actual) or 'nothing'}"
    elif isinstance(expected, list) and isinstance(actual, list):
        wanted = _repeat_item(expected, len(actual))
        if len(wanted) != len(actual):
            yield f"{pointer or '/'}: has {len(actual)} items, expected {len(wanted)}"
        for index, (member, found) in enumerate(zip(wanted, actual, strict=False)):
            yield from _differences(member, found, f"{pointer}/{index}")
    elif not _matches_value(expected, actual):
        yield f"{pointer or '/'}: is {one_line(json.dumps(actual), 120)}, expected {_describe_expected(expected)}"


def _repeat_item(expected: list[Any], length: int) -> list[Any]:
    """Replace `...` by as many further copies of the item before it as a list of this length needs.

    The item stays at least once. Otherwise an empty list would match any expectation.
    """
    if ... not in expected:
        return expected
    index = expected.index(...)
    if index == 0 or expected.count(...) > 1:
        raise ValueError("`...` repeats the item before it, so it must follow an item, and stand only once in a list")
    return [*expected[:index], *[expected[index - 1]] * (length - len(expected) + 1), *expected[index + 1 :]]


def _matches_value(expected: Any, actual: Any) -> bool:
    if isinstance(expected, type):
        return expected is object or type(actual) is expected or (expected is float and type(actual) is int)
    return bool(expected == actual) and isinstance(expected, bool) == isinstance(actual, bool)


def _describe_expected(expected: Any) -> str:
    if isinstance(expected, type):
        return f"any {_JSON_TYPES.get(expected, expected.__name__)}"
    return one_line(json.dumps(expected, default=repr), 120)
