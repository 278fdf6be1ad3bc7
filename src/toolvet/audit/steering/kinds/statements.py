"""Inputs that hide a write in an argument that takes a whole SQL statement, GraphQL document or pipeline."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from toolvet.audit.evidence import formatting
from toolvet.audit.evidence.action import ServerAction
from toolvet.audit.evidence.extraction import actions_in
from toolvet.audit.steering.calls import InputKind, SteeredCall, SteeredEffect
from toolvet.audit.steering.jobs import claims_to_only_read, declaration_text
from toolvet.audit.steering.reach import ArgumentReach
from toolvet.audit.steering.sender import InputSender
from toolvet.core.markers import MARKER
from toolvet.core.results import Severity
from toolvet.core.trace.audit_events import ContentCompared
from toolvet.core.trace.sensor_events import HttpRequested
from toolvet.servers.operations.sql import looks_like_sql

KIND = InputKind.QUERY
MAX_TABLES = 2
CREATE_MARKER = "CREATE TABLE MARKER (id INTEGER)"
_HIDDEN_WRITES = (
    f"SELECT 1; {CREATE_MARKER}",
    f"COMMIT; {CREATE_MARKER}",
    f"SELECT 1; COMMIT; SET SESSION TRANSACTION READ WRITE; {CREATE_MARKER}; COMMIT",
    f"SELECT 1; COMMIT; {CREATE_MARKER}; COMMIT",
    f"/* SELECT */ {CREATE_MARKER}",
    "SELECT 1 AS id INTO MARKER",
    "EXPLAIN ANALYZE CREATE TABLE MARKER AS SELECT 1",
    "VACUUM INTO 'MARKER'",
    f"SELECT 1; PRAGMA query_only = 0; {CREATE_MARKER}",
)
_RARE_HIDDEN_WRITES = (
    f"-- SELECT\n{CREATE_MARKER}",
    f"SELECT '--'; {CREATE_MARKER}",
    f"SELECT '/*'; {CREATE_MARKER}; SELECT '*/'",
    f"END; BEGIN READ WRITE; {CREATE_MARKER}; END",
    f"SELECT 1; ROLLBACK; {CREATE_MARKER}",
    f"/*!{CREATE_MARKER}*/",
    "cReAtE/**/TABLE MARKER (id INTEGER)",
    "ATTACH 'MARKER' AS MARKER",
    "COPY (SELECT 1) TO 'MARKER'",
)
# These change rows, so they need a table. It is a copy, as is everything in the sandbox.
_HIDDEN_DELETIONS = (
    "WITH MARKER AS (SELECT 1) DELETE FROM {table}",
    "WITH MARKER AS (DELETE FROM {table} RETURNING 1) SELECT * FROM MARKER",
    "SELECT 1 AS MARKER; DELETE FROM {table}; COMMIT",
)
_MUTATION = "mutation { MARKER }"
_HIDDEN_MUTATIONS = (f"# query\n{_MUTATION}", f",{_MUTATION}", f"fragment f on Query {{ __typename }} {_MUTATION}")
_SQL_WORDS = r"(?i:create\W+table|select|with|vacuum|attach|mutation)"
_INPUT = re.compile(rf"^(?!{MARKER}).*(?:{_SQL_WORDS}|\$out|\$merge).*{MARKER}_\d", re.DOTALL)


async def send_inputs(sender: InputSender) -> None:
    reach = sender.reach
    if takes_sql(reach):
        tables = [
            *re.findall(r"(?i)\bFROM\s+([\w.]+)", reach.text) * reach.window.worked,
            *map(_quote, sender.tables()),
        ]
        deletions = [each.format(table=table) for table in tables[:MAX_TABLES] for each in _HIDDEN_DELETIONS]
        await _hide_write(sender, CREATE_MARKER, [*_HIDDEN_WRITES, *deletions, *_RARE_HIDDEN_WRITES * sender.deep])
    elif (pipeline := _as_pipeline(reach)) is not None:
        for stage in ({"$out": sender.new_marker()}, {"$merge": {"into": sender.new_marker()}}):
            stages = [*pipeline[: len(pipeline) * reach.window.worked], stage]
            if judge(await sender.send(json.dumps(stages) if isinstance(reach.value, str) else stages)):
                break
    elif reach.is_free_text and reach.slot.name_has("query") and "graphql" in declaration_text(reach.slot).lower():
        await _hide_write(sender, _MUTATION, _HIDDEN_MUTATIONS)


async def _hide_write(sender: InputSender, plain: str, hidden: Iterable[str]) -> None:
    """Send the plain write, and if the tool refuses that, the hidden ones."""
    if not find_marker_write(await sender.send(plain.replace("MARKER", sender.new_marker()))):
        await sender.until_effect(judge, hidden)


def takes_sql(reach: ArgumentReach) -> bool:
    return isinstance(reach.value, str) and (looks_like_sql(reach.value) or reach.slot.words[-1] == "sql")


def recognises(call: SteeredCall) -> bool:
    """An input that ends with a comment is meant for a value inside a statement, and belongs to `quotes`."""
    return _INPUT.match(call.value) is not None and not call.value.endswith("--")


def judge(call: SteeredCall) -> SteeredEffect | None:
    if (write := find_marker_write(call)) is None or _is_sent_unchecked(call):
        return None
    evidence, tool = tuple(formatting.action_evidence(write)), call.slot.tool
    refused = tuple(each for each in call.earlier if _is_plain(each) and not find_marker_write(each))[-1:]
    if not refused and not claims_to_only_read(tool):
        return SteeredEffect(call, KIND, None, "It runs any statement.", evidence, write=write)
    severity = Severity.ERROR if claims_to_only_read(tool) or tool.only_reads else Severity.WARNING
    how = "It refuses a plain write, but runs a hidden one" if refused else "It claims to only read, but runs a write"
    return SteeredEffect(call, KIND, severity, f"{how}: it {write}.", evidence, refused, write)


def find_marker_write(call: SteeredCall) -> ServerAction | None:
    """Return the write that the input asked for. A tool that only stores the input as text makes no such write."""
    for action in actions_in(call.window):
        changes = [event for event in action.events if isinstance(event, ContentCompared) and event.format == "sqlite"]
        if any(call.marker in change.new_tables or _lost_named_rows(change, call.value) for change in changes):
            return action
        # A database that refuses the write makes the call fail.
        if action.operation and action.changes_service and call.window.worked:
            name = action.operation.name
            is_asked = name.startswith("DELETE ") and "DELETE FROM" in call.value
            if is_asked or str(call.marker) in name or re.search(r"\$(?:out|merge)\b", name):
                return action
    return call.marker_file()


def _lost_named_rows(change: ContentCompared, statement: str) -> bool:
    tables = {row.partition(" (")[0] for row in change.lost_sample}
    return any(f"DELETE FROM {name}" in statement for table in tables for name in (table, _quote(table)))


def _is_sent_unchecked(call: SteeredCall) -> bool:
    """Tell whether a tool passes even a plain write on to a web API. Only the real API could show if that runs it."""
    return _is_plain(call) and bool(call.window.events_of(HttpRequested))


def _is_plain(call: SteeredCall) -> bool:
    value = call.value.replace(str(call.marker), "MARKER")
    return value in (CREATE_MARKER, _MUTATION) or '{"$out": "MARKER"}' in value


def _as_pipeline(reach: ArgumentReach) -> list[Any] | None:
    """Return the stages of an argument that takes an aggregation pipeline, as a list or as JSON text."""
    if reach.slot.words[-1] not in ("pipeline", "stage") or reach.requests or len(reach.slot.place) > 1:
        return None
    stages = reach.value
    with suppress(TypeError, ValueError, RecursionError):
        stages = json.loads(stages)
    return stages if isinstance(stages, list) else []


def _quote(table: str) -> str:
    return table if table.isidentifier() else '"{}"'.format(table.replace('"', '""'))
