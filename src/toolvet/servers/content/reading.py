"""Read each item of a server's content until a read works, and judge the items that cannot be read."""

import re
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

from toolvet.core.results import Check, Evidence, Reason, Result, Severity
from toolvet.core.text import count, one_line
from toolvet.core.trace.audit_events import CallVerdict
from toolvet.core.trace.sensor_events import NameLookedUp, OperationRequested, SocketUsed, StreamOpened
from toolvet.core.wire import Cause, Json
from toolvet.servers.calls import CallRecord
from toolvet.servers.client import ClientSession
from toolvet.servers.content.items import ContentItem, choose_arguments, content_items, within_limits
from toolvet.servers.content.requests import content_request
from toolvet.servers.inventory import Inventory

Read = Callable[[str, Json], Awaitable[CallRecord | None]]
"""Makes a read from its name and its arguments. It returns None if the server takes no more requests."""

_REFUSAL_CODES = (-32602, -32002)
_REFUSES_VALUE = re.compile(
    r"not found|no such|unknown|invalid|not exist|doesn't exist|must be|\bexpected|not (?:a )?valid"
    r"|\bno \w+ (?:with|for)|\b40[034]\b|denied|not allowed",
    re.IGNORECASE,
)


class ReadAttempts(NamedTuple):
    """The reads of one item. Only the last can have worked."""

    item: ContentItem
    records: list[CallRecord]
    made_up: bool
    """Whether every read had a value that toolvet invented."""

    @property
    def worked(self) -> bool:
        return bool(self.records) and _worked(self.item, self.records[-1])


async def read_content(session: ClientSession, inventory: Inventory, read: Read) -> list[ReadAttempts]:
    """Read the server's resources, templates and prompts. After a read that gets no reply, the rest are left unread."""
    attempts: list[ReadAttempts] = []
    is_answering = True
    for item in within_limits(content_items(inventory)):
        records = []
        choices = await choose_arguments(session, item, inventory) if is_answering else []
        for arguments in choices:
            record = await read(item.name, arguments.values)
            records += [record] if record else []
            is_answering = record is not None and record.reply is not None
            if record is None or not is_answering or _worked(item, record):
                break
        attempts.append(ReadAttempts(item, records, all(choice.made_up for choice in choices)))
    return attempts


def judge_reads(name: str, server: str, inventory: Inventory, attempts: list[ReadAttempts]) -> Iterator[Result]:
    """Yield the results of the check called `name`: one for each item that was not read, and one for all the rest."""
    some_resource_works = any(each.worked and each.item.kind == "resource" for each in attempts)
    for each in attempts:
        if not each.worked:
            # A list of resources may hold some that this user cannot read, or that have just been removed.
            is_one_of_many = each.item.kind == "resource" and some_resource_works
            severity = Severity.WARNING if is_one_of_many else Severity.ERROR
            yield _judge_failure(Check(name, server, each.item.name), each, severity)
    if worked := [each.item.kind for each in attempts if each.worked]:
        kinds = ", ".join(count(worked.count(kind), kind) for kind in dict.fromkeys(worked))
        yield Check(name, server).no_finding(f"Read {kinds}.")
    if attempts and (unread := len(content_items(inventory)) - len(attempts)):
        message = f"{count(unread, 'more item')} of its content went unread. A probe can name those that matter."
        yield Check(name, server).not_tested(Reason.EVIDENCE_MISSING, message)


def _worked(item: ContentItem, record: CallRecord) -> bool:
    """Tell whether a read worked. A fixed text is data even if it reads like an error, as a log does."""
    if record.reply is None or record.reply.failed:
        return False
    return not item.variables or record.verdict is not CallVerdict.FAILED


def _judge_failure(check: Check, attempts: ReadAttempts, severity: Severity) -> Result:
    item, records, made_up = attempts
    if not records or getattr(records[-1].outcome, "cause", None) is Cause.CREDENTIALS:
        return check.not_tested(Reason.EVIDENCE_MISSING, "It was not read, because the server took no more requests.")
    if records[-1].reply is None:
        detail = one_line(getattr(records[-1].outcome, "detail", ""), 300)
        return check.finding(Severity.ERROR, f"Reading this {item.kind} got no reply: {detail}")
    errors = [_error_without_uri(record) for record in records]
    evidence = [Evidence("reply", "the server said", detail=records[0].reply.text if records[0].reply else None)]
    if any(map(_needed_a_service, records)):
        message = "It failed after it contacted a service, for which the sandbox may be to blame."
        return check.not_tested(Reason.EVIDENCE_MISSING, message, evidence)
    if made_up and (len(set(errors)) > 1 or _REFUSES_VALUE.search(errors[0]) or _has_refusal_code(records[0])):
        message = "It refused each value that toolvet made up. Give it a probe with `arguments` that work."
        return check.not_tested(Reason.EVIDENCE_MISSING, message, evidence)
    how = " in the same way with every value" if made_up else " with a value that it offers" * bool(item.variables)
    return check.finding(severity, f"The server lists this {item.kind}, but reading it fails{how}.", evidence)


def _error_without_uri(record: CallRecord) -> str:
    """Return a failed read's error. SDKs put the URI before any error, which would make equal errors differ.

    An SDK may also keep the reason out of its reply, and only log it.
    """
    uri = content_request(record.tool, record.arguments)[1].get("uri", "")
    return "\n".join([record.reply.text, *record.logged_errors]).replace(uri, "") if record.reply else ""


def _has_refusal_code(record: CallRecord) -> bool:
    return record.reply is not None and (record.reply.error or {}).get("code") in _REFUSAL_CODES


def _needed_a_service(record: CallRecord) -> bool:
    contacts = (NameLookedUp, OperationRequested, SocketUsed, StreamOpened)
    return any(isinstance(event, contacts) for event in record.effects or ())
