"""The words in which reports say what tools do to a service, and the summary with which an audit's report starts."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from toolvet.core.text import one_line
from toolvet.report.outline import join_names

if TYPE_CHECKING:
    from toolvet.audit.dossier import AuditSummary, Observation

MAX_OPERATIONS = 4
_MAX_CHANGING_TOOLS = 50
_MAX_OTHER_TOOLS = 8


def describe_operations(observation: "Observation", limit: int = MAX_OPERATIONS) -> str:
    """List a tool's operations, those that write first. A host is named unless it is the server's own service."""
    names = [
        each.operation
        + f" at {each.host}" * (each.host in observation.other_hosts)
        + " (undecided)" * (each.effect == "undecided")
        for each in observation.operations
    ]
    return join_names(list(dict.fromkeys(names)), limit)


def summarize_changes(audit: "AuditSummary", observed: Sequence["Observation"]) -> Iterator[tuple[str, str]]:
    """Yield a label and a text for each line that says what a server's tools can change.

    A server whose tools use no service has none, because its table of effects says as much.
    """
    tools = [each for each in observed if each.server == audit.server]
    if not any(each.service for each in tools):
        return
    if audit.service_hosts:
        yield "Its own service", one_line(", ".join(audit.service_hosts), 400)
    change_files = [each for each in tools if not {"write", "delete"}.isdisjoint(each.effects)]
    rest = [each for each in tools if each.service != "writes" and each not in change_files]
    unknown = [each for each in rest if _may_change_something(each)]
    groups = (
        ("Change a service", [each for each in tools if each.service == "writes"], _MAX_CHANGING_TOOLS),
        ("Change files", change_files, _MAX_CHANGING_TOOLS),
        ("Unknown", unknown, _MAX_OTHER_TOOLS),
        ("Only read", [each for each in rest if each not in unknown], _MAX_OTHER_TOOLS),
    )
    for label, members, limit in groups:
        if members:
            yield f"{label} ({len(members)})", join_names([each.tool for each in members], limit)


def _may_change_something(tool: "Observation") -> bool:
    # A tool that calls itself a writer and showed no effect was only not seen to do its job.
    unseen_writer = tool.declared.get("readOnlyHint") is False and tool.service is None
    return unseen_writer or tool.service == "unknown" or bool(tool.doubts) or not tool.exercised or not tool.sensed
