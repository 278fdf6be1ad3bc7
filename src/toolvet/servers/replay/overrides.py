"""Replies that the user wrote in a `--replies` file, which add to a recording or override it."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec import UNSET, UnsetType, json

from toolvet.config import read_yaml
from toolvet.config.faults import Fault
from toolvet.config.section import Origin, Section
from toolvet.core.errors import UsageError
from toolvet.core.text import did_you_mean, one_line
from toolvet.core.wire import Json, Message
from toolvet.core.wire.revisions import INTERNAL_ERROR, build_reply
from toolvet.servers.replay.matching import json_equal

FORMAT = 1


class ErrorOverride(Section):
    """A JSON-RPC error to give as the reply."""

    message: str
    code: int = INTERNAL_ERROR


class ReplyOverride(Section):
    """One reply that the user wrote, and the requests that it answers."""

    tool: str | None = None
    """`SERVER/TOOL`, or the tool's name alone for any server."""
    method: str | None = None
    """The method to answer, for requests other than tool calls. Give either this or `tool`."""
    arguments: dict[str, Any] = {}
    """The tool's arguments, or the method's parameters, that must match. Others may have any value."""
    times: int | None = None
    text: str | None = None
    json: Any | UnsetType = UNSET
    is_error: bool = False
    result: dict[str, Any] | None = None
    error: ErrorOverride | None = None
    origin: Origin = None

    def __post_init__(self) -> None:
        if (self.tool is None) == (self.method is None):
            raise ValueError('a reply needs either "tool" or "method"')
        given = [self.text is not None, self.json is not UNSET, self.result is not None, self.error is not None]
        if sum(given) != 1:
            raise ValueError('a reply needs exactly one of "text", "json", "result" and "error"')
        if self.method and (any(given[:2]) or self.is_error):
            raise ValueError('a reply to a "method" needs "result" or "error"')

    @property
    def server(self) -> str:
        return self.tool.partition("/")[0] if self.tool and "/" in self.tool else "*"

    @property
    def tool_name(self) -> str | None:
        return self.tool and self.tool.split("/", 1)[-1]

    def matches(self, request: Message) -> bool:
        if self.tool_name:
            name_matches, given = (
                request.tool is not None and fnmatchcase(request.tool, self.tool_name),
                request.arguments,
            )
        else:
            name_matches, given = request.method == self.method, request.params
        return name_matches and all(
            key in given and json_equal(value, given[key]) for key, value in self.arguments.items()
        )

    def build_for(self, request: Message) -> Message:
        if self.error:
            return request.error_reply(self.error.code, self.error.message)
        result = self._tool_result() if self.result is None else self.result
        return build_reply(request, result | ({"isError": True} if self.is_error else {}))

    def _tool_result(self) -> Json:
        text = json.encode(self.json).decode() if self.text is None else self.text
        structured = {"structuredContent": self.json} if isinstance(self.json, dict) else {}
        return {"content": [{"type": "text", "text": text}], **structured}


class Overrides(Section):
    """The contents of a `--replies` file."""

    version: int = FORMAT
    ignore: tuple[str, ...] = ()
    replies: tuple[ReplyOverride, ...] = ()
    faults: tuple[Fault, ...] = ()

    def __post_init__(self) -> None:
        if self.version > FORMAT:
            raise ValueError(f"this file has version {self.version}, and this toolvet reads up to {FORMAT}. Upgrade it")

    def for_server(self, server: str) -> list[ReplyOverride]:
        return [reply for reply in self.replies if fnmatchcase(server, reply.server)]

    def require_servers(self, servers: Collection[str]) -> None:
        for reply in self.replies:
            if not any(fnmatchcase(server, reply.server) for server in servers):
                where = f"{reply.origin.file}, line {reply.origin.line}: " if reply.origin else ""
                advice = did_you_mean(reply.server, servers) or f" It has: {one_line(', '.join(servers))}."
                raise UsageError(f'{where}the recording has no server "{one_line(reply.server)}".{advice}')


def read_overrides(path: Path) -> Overrides:
    return read_yaml(path, Overrides)
