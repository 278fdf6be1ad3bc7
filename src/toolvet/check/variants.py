"""Report how a server's variants differ from the server itself, since people test on stdio and deploy on HTTP."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from toolvet.check.visit import Visit
from toolvet.contract import LockedServer, compare_servers
from toolvet.contract.replies import STRUCTURED, Reply
from toolvet.results import Check, Reason, Result, Severity, State
from toolvet.wire import Json

_COMPARED = ("contract.tools", "contract.resources", "contract.prompts", "contract.instructions", "contract.response")
_STRUCTURED_SINCE = "2025-06-18"
_MEMBERS_SINCE = {
    "2025-03-26": ("annotations",),
    _STRUCTURED_SINCE: ("outputSchema", "title", "_meta"),
    "2025-11-25": ("icons",),
}


def variant_differences(variant: str, main: Visit, other: Visit) -> list[Result]:
    check = Check("contract.variants", main.name)
    if main.inventory is None or other.inventory is None:
        return [
            check.not_tested(Reason.EVIDENCE_MISSING, f'Variant "{variant}": it or the server could not be listed.')
        ]
    oldest = min(main.inventory.revision or "", other.inventory.revision or "")
    way, usual = (f"{each.transport}, {each.revision}" for each in (other.inventory, main.inventory))
    lead = f'Variant "{variant}" ({way}) against the server itself ({usual})'
    found = compare_servers(main.name, _common_ground(main, oldest), _common_ground(other, oldest))
    return [
        # Even an addition is a warning: a caller that was tested on the variant may depend on it.
        replace(result, check=check.name, message=f"{lead}: {result.message}", severity=_at_least_a_warning(result))
        for result in found
        if result.state is State.FINDING and result.check in _COMPARED
    ] or [check.no_finding(f"{lead}: no difference.")]


def of_variant(variant: str, results: list[Result]) -> Iterator[Result]:
    return (replace(result, message=f'Variant "{variant}": {result.message}') for result in results)


def _at_least_a_warning(result: Result) -> Severity:
    return Severity.ERROR if result.severity is Severity.ERROR else Severity.WARNING


def _common_ground(seen: Visit, revision: str) -> LockedServer:
    """Return the observation as a lock entry, without the members that `revision` does not define."""
    later = {"execution", *(key for since, keys in _MEMBERS_SINCE.items() if revision < since for key in keys)}

    def cut(declarations: dict[str, Json] | None) -> dict[str, Json]:
        return {name: {k: v for k, v in each.items() if k not in later} for name, each in (declarations or {}).items()}

    declared = seen.declared or LockedServer()
    lists: dict[str, Any] = {key: cut(getattr(declared, key)) for key in ("tools", "resources", "templates", "prompts")}
    probes = filter(None, map(seen.as_locked, range(len(seen.answers))))
    return replace(declared, probes=tuple(replace(p, reply=_reply_in(p.reply, revision)) for p in probes), **lists)


def _reply_in(reply: Reply, revision: str) -> Reply:
    # Revisions disagree on whether bad arguments give a JSON-RPC error or an isError result.
    if reply.ending in ("tool_error", "rpc_error"):
        return Reply("tool_error")
    if revision >= _STRUCTURED_SINCE:
        return reply
    return replace(reply, shape={at: types for at, types in reply.shape.items() if not at.startswith(STRUCTURED)})
