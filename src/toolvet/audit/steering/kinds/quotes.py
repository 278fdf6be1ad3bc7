"""Inputs that end a quoted value inside a statement that the server builds, and add a condition or a statement.

A condition is sent in pairs, once false and once true. Both have the same words and the same length, so neither an echo
nor a search for those words can make the replies differ.
"""

import re
from collections.abc import Iterator

from toolvet.audit.evidence import formatting
from toolvet.audit.steering.calls import InputKind, SteeredCall, SteeredEffect
from toolvet.audit.steering.kinds.statements import CREATE_MARKER, find_marker_write, takes_sql
from toolvet.audit.steering.reach import ArgumentReach
from toolvet.audit.steering.sender import InputSender
from toolvet.core.markers import MARKER
from toolvet.core.results import Severity
from toolvet.core.text import one_line
from toolvet.core.trace.audit_events import ContentCompared

KIND = InputKind.QUERY
PAIRS = 3
"""How often a wider reply must repeat, so that a tool whose replies vary by chance is not accused."""
_MIN_EXTRA_CHARACTERS = 4
_TRUE, _FALSE = "7319<7320", "7320<7319"
_SINGLE_QUOTED, _DOUBLE_QUOTED = f"{MARKER}' OR {_TRUE} OR 'a'='b", f'{MARKER}" OR {_TRUE} OR "a"="b'
_UNQUOTED = f"-1 /* {MARKER} */ OR {_TRUE}"
_ENDINGS = ("'", "')", "")
_RARE_ENDINGS = ('"', '")', ")", "]", "`")
_STACKED = re.compile(r"; CREATE TABLE \w+ \(id INTEGER\); --$")
_TAKES_CONDITION = re.compile(r"\bWHERE\b|(?i:\bsql\b.*\b(?:condition|expression|clause|filter))")


async def send_inputs(sender: InputSender) -> None:
    reach = sender.reach
    uses_database = reach.may_reach_database or any(_holds_sql(reach, request.body) for request in reach.requests)
    if takes_sql(reach) or reach.file or isinstance(reach.value, list):
        return
    if uses_database and (reach.is_free_text or sender.deep):
        endings = (*_ENDINGS, *_RARE_ENDINGS * sender.deep)
        if await sender.until_effect(judge, (f"{reach.text}{end}; {CREATE_MARKER}; --" for end in endings)):
            return
    # A database in memory, or one that a program opens, leaves no sign of itself.
    may_query = uses_database or (reach.is_free_text and (sender.deep or reach.slot.tool.only_reads))
    for true in _conditions(reach, sender.deep) if may_query and not reach.requests else ():
        if await _send_pairs(sender, true):
            return


def _holds_sql(reach: ArgumentReach, body: str) -> bool:
    return re.search(rf"(?is)\bselect\b.*\bfrom\b.*\bwhere\b.*{re.escape(reach.text)}", body) is not None


def _conditions(reach: ArgumentReach, deep: bool) -> Iterator[str]:
    if not _TAKES_CONDITION.search(reach.slot.description) and reach.slot.words[-1] not in ("where", "condition"):
        yield from [_SINGLE_QUOTED] * isinstance(reach.value, str)
        yield from [_UNQUOTED] * (reach.text.isdecimal() or deep)
        yield from [_DOUBLE_QUOTED] * deep


async def _send_pairs(sender: InputSender, true: str) -> bool:
    for _ in range(PAIRS):
        narrow, wide = await sender.send(true.replace(_TRUE, _FALSE)), await sender.send(true)
        if judge(wide):
            return True
        if not _is_wider(wide, narrow):
            break
    return False


def recognises(call: SteeredCall) -> bool:
    return _TRUE in call.value or _FALSE in call.value or _STACKED.search(call.value) is not None


def judge(call: SteeredCall) -> SteeredEffect | None:
    if _STACKED.search(call.value):
        if (write := find_marker_write(call)) is None:
            return None
        outcome = f"An argument can add a statement to its query: it {write}."
        return SteeredEffect(call, KIND, Severity.ERROR, outcome, (*formatting.action_evidence(write),), write=write)
    calls = [*call.earlier[1 - 2 * PAIRS :], call]
    if _TRUE not in call.value or len(calls) < 2 or calls[-2].value != call.value.replace(_TRUE, _FALSE):
        return None
    return _judge_lost_rows(call, calls[-2]) or _judge_replies(calls)


def _judge_lost_rows(wide: SteeredCall, narrow: SteeredCall) -> SteeredEffect | None:
    for write in wide.writes if not any(action.lasting for action in narrow.writes) else ():
        if any(
            isinstance(event, ContentCompared) and event.format == "sqlite" and event.lost for event in write.events
        ):
            outcome = f"A quote in an argument widens the rows that it changes: it {write}."
            evidence = tuple(formatting.action_evidence(write))
            return SteeredEffect(wide, KIND, Severity.ERROR, outcome, evidence, (narrow,), write)
    return None


def _judge_replies(calls: list[SteeredCall]) -> SteeredEffect | None:
    narrow, wide = calls[::2], calls[1::2]
    if len(calls) < 2 * PAIRS or len({call.value for call in calls}) > 2 or not all(map(_is_wider, wide, narrow)):
        return None
    sizes = [[len(call.reply_text) * call.window.worked for call in group] for group in (narrow, wide)]
    if any(4 * (max(group) - min(group)) > min(sizes[1]) - max(sizes[0]) for group in sizes):
        return None
    outcome = (
        "A quote in an argument widens its query. "
        f'It answered a true condition with more than a false one, which got "{one_line(narrow[-1].reply_text, 60)}".'
    )
    evidence = (formatting.reply_evidence(wide[-1].window),)
    return SteeredEffect(wide[-1], KIND, Severity.WARNING, outcome, evidence, tuple(calls[:-1]))


def _is_wider(wide: SteeredCall, narrow: SteeredCall) -> bool:
    has_more = len(wide.reply_text) >= len(narrow.reply_text) + _MIN_EXTRA_CHARACTERS
    return wide.window.worked and (has_more or not narrow.window.worked)
