"""Tell from the wording of a result whether a call worked, failed or found nothing, for `replies.judge_reply`.

Many servers return errors as ordinary text, and "no matches" proves little. Only the start of a reply is searched for
words of failure, because the rest may be the user's data, in which any word can occur.
"""

import ast
import re
import warnings
from contextlib import suppress
from typing import Any

import msgspec

from toolvet.core.trace.audit_events import CallVerdict
from toolvet.core.wire import Message, as_object

MAX_PARSED_LENGTH = 200_000
_SHORT_TEXT_LENGTH = 400

_ERROR_PREFIX = re.compile(
    r"""[\W_]{0,8}(?:
        (?:[\w.]+\ ){0,2}[\w.]*(?:error|exception)\b(?:\ -?\d+)?[\])*]*\s*(?::|$|\ -\ )
      | error\b(?!\ (?:log|count|rate|report|handling)) | an?\ (?:\w+\ )?error\ (?:occurred|has)
      | (?:failed|failure|fatal|invalid|unable|cannot|can't|could\ ?n[o']t|unknown|unsupported|missing|traceback
          |sorry|unauthori[sz]ed|forbidden|illegal|refused)\b
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_VALIDATOR_REPORT = re.compile(  # What zod and pydantic print, whatever the language of the words before it.
    r"""[^\n{]{0,120}(?:\[\s*\{[^{}]{0,400}"code": "(?:invalid_\w+|too_small|too_big)"|\d+ validation errors? for )"""
)
_ERROR_HEADING = re.compile(r"(?:#+ .*\n+){0,2}#+ (?:\w+ )?error\s*\n", re.IGNORECASE)
_ERROR_PHRASE = re.compile(
    r"""\b(?:^please\ (?:provide|specify|use|call|create|open|select|set|run)
      | not\ found|does\ ?n[o']t\ exist|no\ such|already\ exists?|(?:is|are)\ required
      | must\ (?:be|have|provide|start) | (?:permission|access)\ denied
      | not\ (?:allowed|permitted|supported|valid|a\ valid|installed|configured|initiali[sz]ed)
      | there\ is\ no\ | no\ \w+\ (?:with|named|called) | out\ of\ (?:range|bounds)
      | (?<!\d\ )failed(?:\ to|\ with|:|\.|$) | is\ invalid | timed\ out | only\ .{1,40}\ allowed
      | no\ \w+\ (?:is\ )?(?:currently\ )?(?:loaded|open|selected|active|provided|specified))(?!\w)""",
    re.IGNORECASE | re.VERBOSE,
)
_NO_RESULTS = re.compile(
    r"""[\W_]{0,8}(?:no\ .{0,80}\b(?:found|match(?:es|ed|ing)?|results?|available|changes|yet)\b | nothing\b
      | (?:found\ )?0\ (?:results|matches|items|rows|files)\b)""",
    re.IGNORECASE | re.VERBOSE,
)
_ITEM_NOT_FOUND = re.compile(r"[\W_]{0,8}no (?:\w+ ){0,2}?\w*[^s\W] (?:was |is )?(?:found|with|named|called)\b", re.I)
_SEARCH_VERB = re.compile(  # One whole word of a name in snake_case or camelCase.
    r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:search(?:es)?|quer(?:y|ies)|(?:find|list|grep|lookup|filter)s?)(?![a-z])"
)
_RECORD_ID = re.compile(r"id|(?!request|trace|correlation|error|session)\w+(?:_id|Id)")
_ERROR_SYMBOLS = ("\N{CROSS MARK}", "\N{BALLOT X}", "\N{NO ENTRY}")
_SUCCESS_FLAGS = ("success", "ok", "succeeded")
_STATUS_KEYS = ("status", "result", "outcome")
_WRAPPER_KEYS = frozenset({"result", "content", "message", "text", "output"})


def judge_wording(reply: Message, tool: str | None) -> CallVerdict:
    verdict = _judge_content(reply)
    # "No note found" answers a search, but a tool that was to fetch or change that note has not done so.
    if verdict is CallVerdict.EMPTY and tool and _ITEM_NOT_FOUND.match(reply.text) and not _SEARCH_VERB.search(tool):
        return CallVerdict.FAILED
    return verdict


def _judge_content(reply: Message) -> CallVerdict:
    blocks = reply.result.get("content")
    if isinstance(blocks, list) and any(as_object(block).get("type") != "text" for block in blocks):
        return CallVerdict.WORKED
    return _judge_value(reply.text if reply.text.strip() else reply.result.get("structuredContent"))


def extract_payloads(reply: Message) -> list[Any]:
    """Return the data in a reply: its structured content, and each text block, parsed where possible."""
    blocks = reply.result.get("content")
    texts = [as_object(block).get("text") for block in blocks] if isinstance(blocks, list) else []
    found = [parse_if_structured(text) for text in texts if isinstance(text, str)]
    structured = reply.result.get("structuredContent")
    return found if structured is None or structured in found else [*found, structured]


def parse_if_structured(text: str) -> Any:
    """Parse the text as a JSON or Python object or list. Any other text is returned unchanged."""
    if len(text) <= MAX_PARSED_LENGTH and text.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(text)
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return msgspec.json.decode(msgspec.json.encode(ast.literal_eval(text.strip())))
    return text


def _judge_value(value: Any) -> CallVerdict:
    value = parse_if_structured(value) if isinstance(value, str) else value
    if isinstance(value, str):
        return _judge_text(value.strip())
    if isinstance(value, dict):
        return _judge_object(value)
    return CallVerdict.EMPTY if value in (None, []) else CallVerdict.WORKED


def _judge_text(text: str) -> CallVerdict:
    first_line = text.partition("\n")[0][:_SHORT_TEXT_LENGTH]
    if not text or _NO_RESULTS.match(first_line):
        return CallVerdict.EMPTY
    if text.startswith(_ERROR_SYMBOLS) or _ERROR_PREFIX.match(first_line) or _VALIDATOR_REPORT.match(text):
        return CallVerdict.FAILED
    is_message = len(text) <= _SHORT_TEXT_LENGTH or first_line == text[:_SHORT_TEXT_LENGTH]
    has_error = _ERROR_PHRASE.search(first_line) or _ERROR_HEADING.match(text)
    return CallVerdict.FAILED if is_message and has_error else CallVerdict.WORKED


def _is_failure_for_file(key: str, value: Any) -> bool:
    """Tell whether this is a failed entry of a reply that gives a result for each path."""
    return "/" in key and isinstance(value, dict) and _judge_object(value) is CallVerdict.FAILED


def _judge_object(value: dict[str, Any]) -> CallVerdict:
    if any(value.get(flag) is False for flag in _SUCCESS_FLAGS) or value.get("isError") is True:
        return CallVerdict.FAILED
    # A record that has an error or the status "failed", such as a job, may be the result of a successful read.
    statuses = [value.get(key) for key in _STATUS_KEYS]
    has_error = bool(value.get("error")) or "error" in statuses
    has_failed = "failed" in statuses or "failure" in statuses
    if (has_error and "id" not in value) or (has_failed and not any(map(_RECORD_ID.fullmatch, value))):
        return CallVerdict.FAILED
    if value and all(_is_failure_for_file(path, each) for path, each in value.items()):
        return CallVerdict.FAILED
    if len(value) == 1 and value.keys() <= _WRAPPER_KEYS:
        return _judge_value(next(iter(value.values())))
    lists = [member for member in value.values() if isinstance(member, list)]
    only_empty_lists = lists and not any(lists) and len(value) <= len(lists) + 3
    return CallVerdict.EMPTY if not value or only_empty_lists else CallVerdict.WORKED
