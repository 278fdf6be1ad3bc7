"""The record of one tool call: its reply, whether it worked, and what the server was seen to do meanwhile."""

import re
from collections.abc import Iterable
from time import perf_counter
from typing import Self

from msgspec import Struct, structs

from toolvet.core.trace.audit_events import CallVerdict
from toolvet.core.trace.sensor_events import SensorEvent
from toolvet.core.wire import Json, Message, Outcome, Replied
from toolvet.servers.client import ClientSession
from toolvet.servers.content.requests import as_tool_reply, content_request, names_content
from toolvet.servers.replies import judge_reply

MAX_ATTEMPTS = 16
"""How often a call is made at most, while a stand-in improves the answers that it gets."""
_LOGGED_ERROR = re.compile(r"(?:Error|Exception)[^:\n]{0,60}: (.{1,500})")
_WRAPPED_LINE = re.compile(r"(?<! ) *\n {24,}(?=\S)")
"""The Python SDK logs through Rich, which wraps a message into a narrow, deeply indented column."""


class CallRecord(Struct, frozen=True):
    """One tool call and all that is known of it."""

    tool: str
    arguments: Json
    outcome: Outcome
    seconds: float
    """The time until the outcome. The wait for the sensors is not part of it."""
    effects: tuple[SensorEvent, ...] | None = None
    """What the sensors saw of files, processes and services. None if no sensor watched the call."""
    stderr: str = ""
    """The end of what an observed server logged during the call. It may explain an error that the reply does not."""
    earlier_attempts: tuple["CallRecord", ...] = ()
    """The same call as it failed on answers that a stand-in then improved. `effects` covers all attempts."""

    @property
    def reply(self) -> Message | None:
        return self.outcome.message if isinstance(self.outcome, Replied) else None

    @property
    def verdict(self) -> CallVerdict:
        return judge_reply(self.reply, self.tool) if self.reply else CallVerdict.UNANSWERED

    @property
    def logged_errors(self) -> list[str]:
        """The messages of the exceptions in `stderr`."""
        return [message.strip() for message in _LOGGED_ERROR.findall(_WRAPPED_LINE.sub(" ", self.stderr))]

    def with_effects(self, effects: Iterable[SensorEvent]) -> Self:
        return structs.replace(self, effects=tuple(effects))


async def make_call(session: ClientSession, tool: str, arguments: Json, timeout_s: float | None = None) -> CallRecord:
    """Call a tool, or read a resource or a prompt, without observing the effects. `RunningServer.call` adds those."""
    started = perf_counter()
    # A tool must not escape being called by taking the name of a read.
    if names_content(tool) and tool not in session.tool_names:
        outcome = await session.request(*content_request(tool, arguments), timeout_s=timeout_s)
        outcome = Replied(as_tool_reply(outcome.message)) if isinstance(outcome, Replied) else outcome
    else:
        outcome = await session.call_tool(tool, arguments, timeout_s=timeout_s)
    return CallRecord(tool, arguments, outcome, perf_counter() - started)
