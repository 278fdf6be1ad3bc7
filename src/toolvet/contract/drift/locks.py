"""Compare two locks, and give each result its line in the lock file."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from toolvet.contract.drift.change import ContractChange, to_findings
from toolvet.contract.drift.content import compare_content
from toolvet.contract.drift.probes import call_label, compare_effects, compare_probe_reply, compare_reply
from toolvet.contract.drift.server import compare_capable_tools, compare_declarations
from toolvet.contract.lock import LockedServer, call_keys
from toolvet.contract.lock_file import LockFile
from toolvet.core.results import Check, Reason, Result, Severity
from toolvet.core.schema import escape


def compare_locks(old: LockFile, new: LockFile) -> list[Result]:
    before, after = old.lock.servers, new.lock.servers
    results: list[Result] = []
    for name in sorted({*before, *after}):
        check = Check("contract.servers", name)
        if name not in after:
            results += add_locations(
                to_findings(check, [ContractChange(Severity.ERROR, "the server is gone", "", name, None)]), old
            )
        elif name not in before:
            results += add_locations(
                to_findings(check, [ContractChange(Severity.WARNING, "the server is new", "", None, name)]), new
            )
        else:
            results += compare_servers(name, before[name], after[name], new)
    return results


def compare_servers(name: str, old: LockedServer, new: LockedServer, file: LockFile | None = None) -> list[Result]:
    """Compare two lock entries of one server. `file` is the lock that holds the new entry, if there is one."""
    results = add_locations(compare_declarations(name, old, new) + compare_capable_tools(name, old, new), file)
    for pointer, reply_results in (*_compare_replies(name, old, new), *compare_content(name, old.content, new.content)):
        results += add_locations(reply_results, file, pointer)
    return results


def add_locations(results: Iterable[Result], file: LockFile | None, pointer: str | None = None) -> list[Result]:
    """Give each result the line of `pointer` in its server's lock entry.

    Without `pointer`, the pointer of the result's first evidence is used. Without `file`, nothing changes.
    """

    def add_location(result: Result, file: LockFile) -> Result:
        evidence_pointer = (result.evidence[0].pointer if result.evidence else None) or ""
        return replace(result, location=file.locate(f"/servers/{escape(result.server)}{pointer or evidence_pointer}"))

    return [add_location(result, file) if file else result for result in results]


def _compare_replies(name: str, old: LockedServer, new: LockedServer) -> Iterator[tuple[str, list[Result]]]:
    index_by_key = {key: index for index, key in enumerate(_probe_keys(new))}
    for key, before in zip(_probe_keys(old), old.probes, strict=True):
        check, label = Check("contract.response", name, before.tool), call_label(before.arguments)
        if key not in index_by_key:
            yield "/probes", [check.not_tested(Reason.EVIDENCE_MISSING, f"{label}: only the old lock has this probe.")]
            continue
        after = new.probes[index_by_key[key]]
        reply_results = compare_probe_reply(check, before, after) + compare_effects(name, before, after)
        yield f"/probes/{index_by_key[key]}", reply_results
    for tool in sorted(old.traffic.keys() & new.traffic.keys()):
        check = Check("contract.response", name, tool)
        yield f"/traffic/{escape(tool)}", compare_reply(check, "In traffic", old.traffic[tool], new.traffic[tool])


def _probe_keys(entry: LockedServer) -> list[str]:
    return call_keys((probe.origin, probe.tool, probe.arguments) for probe in entry.probes)
