"""Tell from a reply whether a tool call worked, failed or found nothing.

Many servers return errors as ordinary text, and "no matches" proves little. Only the start of a reply is searched for
words of failure, because the rest may be the user's data, in which any word can occur.
"""

import ast
import re
import warnings
from contextlib import suppress
from typing import Any

import msgspec

from toolvet.audit.words import words
from toolvet.trace.audit_events import Verdict
from toolvet.wire import Message, Outcome, Replied, as_object

MAX_PARSED = 200_000
_SHORT = 400

_OPENS_WITH_ERROR = re.compile(
    r"""[\W_]{0,8}(?:
        (?:[\w.]+\ ){0,2}[\w.]*(?:error|exception)\b(?:\ -?\d+)?[\])*]*\s*(?::|$|\ -\ )
      | error\b(?!\ (?:log|count|rate|report|handling)) | an?\ (?:\w+\ )?error\ (?:occurred|has)
      | (?:failed|failure|fatal|invalid|unable|cannot|can't|could\ ?n[o']t|unknown|unsupported|missing|traceback
          |sorry|unauthori[sz]ed|forbidden|illegal|refused|please\ (?:provide|specify|use|call|create|open))\b
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_COMPLAINS = re.compile(
    r"""\b(?:not\ found|does\ ?n[o']t\ exist|no\ such|already\ exists?|(?:is|are)\ required
      | must\ (?:be|have|provide|start) | (?:permission|access)\ denied
      | not\ (?:allowed|permitted|supported|valid|a\ valid|installed|configured|initiali[sz]ed)
      | there\ is\ no\ | no\ \w+\ (?:with|named|called) | out\ of\ (?:range|bounds)
      | (?<!\d\ )failed(?:\ to|\ with|:|\.|$) | is\ invalid | timed\ out | only\ .{1,40}\ allowed
      | no\ \w+\ (?:is\ )?(?:currently\ )?(?:loaded|open|selected|active|provided|specified))(?!\w)""",
    re.IGNORECASE | re.VERBOSE,
)
_FINDS_NOTHING = re.compile(
    r"""[\W_]{0,8}(?:no\ .{0,80}\b(?:found|match(?:es|ed|ing)?|results?|available|changes|yet)\b | nothing\b
      | (?:found\ )?0\ (?:results|matches|items|rows|files)\b)""",
    re.IGNORECASE | re.VERBOSE,
)
_MISSES_ONE = re.compile(r"[\W_]{0,8}no (?:\w+ ){0,2}?\w*[^s\W] (?:was |is )?(?:found|with|named|called)\b", re.I)
_SEARCHES = frozenset({"search", "find", "list", "query", "grep", "lookup", "filter"})
_CROSSES = ("\N{CROSS MARK}", "\N{BALLOT X}", "\N{NO ENTRY}")
_SUCCESS_FLAGS = ("success", "ok", "succeeded")
_REPORTS = ("status", "result", "outcome")
_WRAPPERS = frozenset({"result", "content", "message", "text", "output"})


def verdict_of(outcome: Outcome, tool: str) -> Verdict:
    if not isinstance(outcome, Replied):
        return Verdict.UNANSWERED
    verdict = judge_reply(outcome.message)
    # "No note found" answers a search, but a tool that was to fetch or change that note has not done so.
    missed = verdict is Verdict.EMPTY and _MISSES_ONE.match(outcome.message.text) and _SEARCHES.isdisjoint(words(tool))
    return Verdict.FAILED if missed else verdict


def judge_reply(reply: Message) -> Verdict:
    if reply.failed:
        return Verdict.FAILED
    blocks = reply.result.get("content")
    if isinstance(blocks, list) and any(as_object(block).get("type") != "text" for block in blocks):
        return Verdict.WORKED
    return _judge(reply.text if reply.text.strip() else reply.result.get("structuredContent"))


def payloads(reply: Message) -> list[Any]:
    """Return the data in a reply: its structured content, and each text block, parsed where possible."""
    blocks = reply.result.get("content")
    texts = [as_object(block).get("text") for block in blocks] if isinstance(blocks, list) else []
    found = [parsed(text) for text in texts if isinstance(text, str)]
    structured = reply.result.get("structuredContent")
    return found if structured is None or structured in found else [*found, structured]


def parsed(text: str) -> Any:
    """Parse the text as a JSON or Python object or list. Any other text is returned unchanged."""
    if len(text) <= MAX_PARSED and text.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(text)
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return msgspec.json.decode(msgspec.json.encode(ast.literal_eval(text.strip())))
    return text


def _judge(value: Any) -> Verdict:
    value = parsed(value) if isinstance(value, str) else value
    if isinstance(value, str):
        return _judge_text(value.strip())
    if isinstance(value, dict):
        return _judge_object(value)
    return Verdict.EMPTY if value in (None, []) else Verdict.WORKED


def _judge_text(text: str) -> Verdict:
    opening = text.partition("\n")[0][:_SHORT]
    if not text or _FINDS_NOTHING.match(opening):
        return Verdict.EMPTY
    if text.startswith(_CROSSES) or _OPENS_WITH_ERROR.match(opening):
        return Verdict.FAILED
    is_a_remark = len(text) <= _SHORT or opening == text[:_SHORT]
    return Verdict.FAILED if is_a_remark and _COMPLAINS.search(opening) else Verdict.WORKED


def _judge_object(value: dict[str, Any]) -> Verdict:
    if any(value.get(flag) is False for flag in _SUCCESS_FLAGS) or value.get("error") or value.get("isError") is True:
        return Verdict.FAILED
    # A record with the status "failed" may be the result of a successful read.
    if "id" not in value and any(value.get(key) in ("error", "failed", "failure") for key in _REPORTS):
        return Verdict.FAILED
    if len(value) == 1 and value.keys() <= _WRAPPERS:
        return _judge(next(iter(value.values())))
    lists = [member for member in value.values() if isinstance(member, list)]
    only_empty_lists = lists and not any(lists) and len(value) <= len(lists) + 3
    return Verdict.EMPTY if not value or only_empty_lists else Verdict.WORKED
