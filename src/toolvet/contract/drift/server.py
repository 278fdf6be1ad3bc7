"""Compare what two entries of a lock declare: identity, instructions, capabilities and every list."""

from collections.abc import Iterator
from typing import Any

from msgspec import to_builtins

from toolvet.contract.drift.change import ContractChange, describe_text_change, to_findings
from toolvet.contract.drift.declarations import DECLARATION_KINDS, DeclarationKind, declaration_changes
from toolvet.contract.lock import LockedServer
from toolvet.core.results import Check, Reason, Result, Severity
from toolvet.core.schema import escape
from toolvet.core.text import count, one_line
from toolvet.core.wire import as_object
from toolvet.servers.provenance import Provenance

ERROR, WARNING, NOTE = Severity


def compare_declarations(name: str, old: LockedServer, new: LockedServer) -> list[Result]:
    results = [result for kind in DECLARATION_KINDS for result in _compare_list(name, kind, old, new)]
    for check, changes, unchanged in (
        ("contract.instructions", _compare_instructions(old, new), "The instructions are as locked."),
        ("contract.provenance", _compare_provenance(old, new), "The server's origin and identity are as locked."),
        ("contract.capabilities", _compare_capabilities(old, new), "The revision and capabilities are as locked."),
    ):
        results += to_findings(Check(check, name), changes) or [Check(check, name).no_finding(unchanged)]
    return results


def compare_capable_tools(name: str, old: LockedServer, new: LockedServer) -> list[Result]:
    """Compare the tools as a client with capabilities sees them, where that differs from the plain list."""
    names, kind = {*old.capable_tools, *new.capable_tools}, DECLARATION_KINDS[0]._replace(key="capable_tools")
    before, after = (
        {tool: declaration for tool, declaration in ((side.tools or {}) | side.capable_tools).items() if tool in names}
        for side in (old, new)
    )
    return [
        finding
        for tool, changes in declaration_changes(kind, before, after)
        for finding in to_findings(Check(kind.check, name, tool), changes, "For a client with capabilities")
    ]


def _compare_list(server: str, kind: DeclarationKind, old: LockedServer, new: LockedServer) -> list[Result]:
    before, after = getattr(old, kind.key), getattr(new, kind.key)
    list_check, is_tools = Check(kind.check, server), kind.key == "tools"
    if before is None or after is None:
        message = (
            f"The lock has no list of the server's {kind.noun}s. Run `toolvet lock`."
            if before is None
            else f"The server's {kind.noun}s could not be listed, so they were not compared."
        )
        return [list_check.not_tested(Reason.EVIDENCE_MISSING, message)] if before or after or is_tools else []
    results = []
    for name, changes in declaration_changes(kind, before, after):
        if is_tools:
            results += to_findings(Check(kind.check, server, name), changes)
        else:
            results += to_findings(list_check, changes, f'"{one_line(name)}"')
    if not results and (before or is_tools):
        results.append(list_check.no_finding(f"{count(len(before), kind.noun)} as locked."))
    return results


def _compare_instructions(old: LockedServer, new: LockedServer) -> Iterator[ContractChange]:
    if old.instructions != new.instructions and old.revision and new.revision:
        yield describe_text_change(
            "the server's instructions changed", "/instructions", old.instructions, new.instructions
        )


def _names_only_launcher(old: Provenance, new: Provenance) -> bool:
    """Say whether the lock is of a release that took `uv` or `mcp-remote` for the server itself."""
    if new.origin:
        return "mcp-remote" in (old.package, old.launcher)
    return old.launcher == new.launcher == "uv" and old.package in (None, "uv")


def _compare_provenance(old: LockedServer, new: LockedServer) -> Iterator[ContractChange]:
    if (
        old.provenance
        and new.provenance
        and old.provenance != new.provenance
        and not _names_only_launcher(old.provenance, new.provenance)
    ):
        was, now = str(old.provenance), str(new.provenance)
        if was == now:
            was, now = (f"{was} through {side.launcher}" for side in (old.provenance, new.provenance))
        before, after = to_builtins(old.provenance), to_builtins(new.provenance)
        yield ContractChange(WARNING, f"it comes from {now} in place of {was}", "/provenance", before, after)
    if old.identity != new.identity and old.revision and new.revision:
        was, now = (" ".join(map(str, side.identity.values())) or "nothing" for side in (old, new))
        yield ContractChange(
            WARNING, f"it calls itself {now} in place of {was}", "/identity", old.identity, new.identity
        )


def _compare_capabilities(old: LockedServer, new: LockedServer) -> Iterator[ContractChange]:
    if not old.revision or not new.revision:
        return
    if old.revision != new.revision:
        summary = f"it speaks revision {new.revision} in place of {old.revision}"
        yield ContractChange(
            WARNING if new.revision < old.revision else NOTE, summary, "/revision", old.revision, new.revision
        )
    before, after = set(_capability_pointers(old.capabilities)), set(_capability_pointers(new.capabilities))
    for capability in sorted(before ^ after):
        was = capability in before
        summary = f'it {"no longer" if was else "now"} offers "{capability[1:].replace("/", ".")}"'
        yield ContractChange(WARNING if was else NOTE, summary, f"/capabilities{capability}", was, not was)


def _capability_pointers(capabilities: Any, pointer: str = "") -> Iterator[str]:
    for name, value in as_object(capabilities).items():
        if value is not False and value is not None:
            child_pointer = f"{pointer}/{escape(name)}"
            if child_pointer not in ("/experimental", "/extensions"):  # These only group other capabilities.
                yield child_pointer
            yield from _capability_pointers(value, child_pointer)
