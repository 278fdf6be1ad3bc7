"""Judge whether a call failed, and reduce its reply to what a caller can rely on: its ending, content and shape."""

import ast
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, Literal
from warnings import catch_warnings

from msgspec import Struct
from msgspec.structs import replace

from toolvet.core.schema.shape import ABSENT, ANY, Shape, infer, infer_all, parse_embedded_json
from toolvet.core.trace.audit_events import CallVerdict
from toolvet.core.wire import Message, as_object
from toolvet.servers.verdicts import judge_wording

ReplyEnding = Literal["success", "error_text", "tool_error", "rpc_error"]
ENDING_LABELS = {
    "success": "a result",
    "error_text": "an error in an ordinary result",
    "tool_error": "an isError result",
    "rpc_error": "a JSON-RPC error",
}
TEXT_FORMS = {
    "json": "JSON",
    "python": "a Python literal",
    "markup": "HTML or XML",
    "prose": "prose",
    "prose_with_json": "prose around JSON",
}
STRUCTURED, TEXT = "/structuredContent", "/text"
MAX_POINTERS = 10_000
"""The most pointers in one shape. A larger shape loses its deepest levels."""
_MAX_PYTHON_LITERAL_LENGTH = 200_000
_ERROR_TEXT = re.compile(
    r"""(?:\#+\s*|[❌⚠\ufe0f]+\s*)?
    (?:(?:\w+\s)?\w*(?:error|exception)(?:\s-?\d+)?(?::|\n|\s-\s) | error\s(?:\w+ing|while|in|when)\b
    | (?:failed|unable)\sto\s | could\snot\s | unknown\stool | traceback\s\(most | an\serror\soccurred)""",
    re.IGNORECASE | re.VERBOSE,
)
_JSON_OPENING = re.compile(r'(?:^|: )[ \t]*(\{\s*"|\[\s*[\{\]"])', re.MULTILINE)


class LockedReply(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The part of a tool's reply that is locked: how the call ended, the kinds of content, and their types."""

    ending: ReplyEnding
    code: int | None = None
    """The code of a JSON-RPC error."""
    content: tuple[str, ...] = ()
    """The form of each text block, and the type of each other block."""
    content_varies: bool = False
    """Whether some sample lacked one of the kinds in `content`."""
    shape: dict[str, str] = {}
    """Types by pointer, under `/structuredContent` and, for the data in text blocks, under `/text`."""
    wording: Literal["ordinary", "failure"] | None = None
    """How a result that states no error is worded. It is None in locks whose replies were not judged by wording."""

    def __post_init__(self) -> None:
        self.shapes()

    @property
    def has_data(self) -> bool:
        """Whether the reply holds data. Prose does not count, even if the structured content wraps it."""
        return TEXT in self.shape or list(self.shape.values()) not in ([], ["object", "string"])

    def shapes(self) -> dict[str, Shape]:
        return {f"/{step}": shape for step, shape in Shape.from_lines(self.shape.items()).children.items()}

    def judged_like(self, other: "LockedReply") -> "LockedReply":
        """Return this reply as it would be judged by the rule that `other` was locked under.

        A success with no `wording` may have said "Permission denied", so the same words again are no change.
        """
        if self.wording == "failure" and other.ending == "success" and other.wording is None:
            return replace(self, ending="success", wording=None)
        return self

    def widen(self, other: "LockedReply") -> "LockedReply":
        """Return a shape that also allows `other`. A sample with a different ending is ignored."""
        if other.ending != self.ending or other == self:
            return self
        shapes, other_shapes = self.shapes(), other.shapes()
        for root in shapes.keys() | other_shapes.keys():
            shapes[root] = shapes.get(root, Shape({ABSENT})).widen(other_shapes.get(root, Shape({ABSENT})))
        content = tuple(sorted({*self.content, *other.content}))
        varies = self.content_varies or other.content_varies or self.content != other.content
        return replace(self, content=content, content_varies=varies, shape=_flatten_shapes(shapes))

    def ignore_pointers(self, pointers: Iterable[str]) -> "LockedReply":
        """Return a shape that allows anything at and below these JSON pointers."""
        shapes = self.shapes()
        for pointer in pointers:
            for root, shape in shapes.items():
                shape.allow_any_at(pointer)
                if pointer.startswith(f"{root}/"):
                    shape.allow_any_at(pointer.removeprefix(root))
        return replace(self, shape=_flatten_shapes(shapes))


def to_locked_reply(message: Message, tool: str | None = None) -> LockedReply:
    if message.failed:
        code = (message.error or {}).get("code")
        return LockedReply("tool_error" if message.error is None else "rpc_error", code if type(code) is int else None)
    blocks = list(_parse_blocks(message))
    shapes = {}
    if message.result.get("structuredContent") is not None:
        shapes[STRUCTURED] = infer(message.result["structuredContent"])
    standalone_values = [value for form, values in blocks if form != "prose_with_json" for value in values]
    if found := standalone_values or [value for _, values in blocks for value in values]:
        shapes[TEXT] = infer_all(found)
    reply = LockedReply(
        "error_text", content=tuple(sorted({form for form, _ in blocks})), shape=_flatten_shapes(shapes)
    )
    if judge_reply(message, tool) is not CallVerdict.FAILED:
        return replace(reply, ending="success", wording="ordinary")
    return reply if _states_error(message) else replace(reply, wording="failure")


def judge_reply(message: Message, tool: str | None = None) -> CallVerdict:
    """Tell whether a call worked, failed or found nothing. Audits, locks, checks and trials all ask this function.

    Many servers report a failure as an ordinary result, so an `error` member and the first words count too.
    """
    return CallVerdict.FAILED if message.failed or _states_error(message) else judge_wording(message, tool)


def _states_error(message: Message) -> bool:
    """Whether an ordinary result has the form of an error, as "Error: ..." and `{"ok": false}` have."""
    data = as_object(extract_data(message))
    has_failure_status = any(data.get(name) is False for name in ("success", "ok")) or data.get("status") == "error"
    # A record with many members that has an `error` or a `status` probably describes some other failure.
    reports_error = (has_failure_status or bool(data.get("error"))) and len(data) <= 4
    return reports_error or _ERROR_TEXT.match(message.text[:200].lstrip()) is not None


def extract_data(message: Message) -> Any:
    """Return a reply's structured content, or else the data in its text, or else None.

    Structured content that only wraps the text is used only if the text holds no data.
    """
    structured = message.result.get("structuredContent")
    only_wraps = isinstance(structured, dict) and list(structured.values()) == [message.text]
    if structured is not None and not only_wraps:
        return structured
    found = [value for _, values in _parse_blocks(message) for value in values]
    return found[0] if len(found) == 1 else found or structured


def extract_whole_data(message: Message) -> Any:
    """Like `extract_data`, but return None if any of the text is prose, whose author may have quoted the data in it."""
    structured = message.result.get("structuredContent")
    if structured is not None and list(as_object(structured).values()) != [message.text]:
        return structured
    blocks = [(form, values) for form, values in _parse_blocks(message) if form in TEXT_FORMS]
    is_data = bool(blocks) and all(form in ("json", "python") for form, _ in blocks)
    return [value for _, values in blocks for value in values] if is_data else None


def _parse_blocks(message: Message) -> Iterator[tuple[str, list[Any]]]:
    content = message.result.get("content")
    for block in map(as_object, content if isinstance(content, list) else ()):
        is_text = block.get("type") == "text" and isinstance(block.get("text"), str)
        yield (
            _parse_text(block["text"].strip().removeprefix("\ufeff")) if is_text else (str(block.get("type"))[:40], [])
        )


def _parse_text(text: str) -> tuple[str, list[Any]]:
    """Return the form of a text (a key of `TEXT_FORMS`) and the values parsed from it."""
    if (value := parse_embedded_json(text)) is not None:
        return "json", [value]
    if text.startswith("{") and None not in (
        rows := [parse_embedded_json(line) for line in text.split("\n") if line.strip()]
    ):
        return "json", rows
    if text.startswith(("[", "{")) and len(text) <= _MAX_PYTHON_LITERAL_LENGTH:
        with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError), catch_warnings(action="ignore"):
            return "python", [json.loads(json.dumps(ast.literal_eval(text), default=str))]
    if re.match(r"<(?:!doctype|\?xml|html)", text, re.IGNORECASE):
        return "markup", []
    if opening := _JSON_OPENING.search(text):
        with suppress(ValueError, RecursionError):
            return "prose_with_json", [json.JSONDecoder().raw_decode(text, opening.start(1))[0]]
    return "prose", []


def _flatten_shapes(shapes: dict[str, Shape]) -> dict[str, str]:
    lines = dict(line for root in sorted(shapes) for line in shapes[root].lines(root))
    if len(lines) <= MAX_POINTERS:
        return lines
    too_deep = sorted(pointer.count("/") for pointer in lines)[MAX_POINTERS]
    kept = {pointer: types for pointer, types in lines.items() if pointer.count("/") < too_deep}
    cut = {pointer.rpartition("/")[0] for pointer in lines if pointer.count("/") == too_deep}
    return kept | dict.fromkeys(cut, f"{ANY}|{ABSENT}")
