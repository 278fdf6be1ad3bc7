"""Report how a server's variants differ from the server itself, since people test on stdio and deploy on HTTP."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from toolvet.contract.check.observation import ServerObservation
from toolvet.contract.drift import compare_servers
from toolvet.contract.lock import LockedServer
from toolvet.core.results import Check, Reason, Result, Severity, State
from toolvet.core.wire import Json
from toolvet.servers.replies import STRUCTURED, LockedReply

_COMPARED_CHECKS = (
    "contract.tools",
    "contract.resources",
    "contract.prompts",
    "contract.instructions",
    "contract.response",
)
_STRUCTURED_SINCE = "2025-06-18"
_MEMBERS_SINCE = {
    "2025-03-26": ("annotations",),
    _STRUCTURED_SINCE: ("outputSchema", "title", "_meta"),
    "2025-11-25": ("icons",),
}


def compare_variant(variant: str, main: ServerObservation, other: ServerObservation) -> list[Result]:
    check = Check("contract.variants", main.name)
    if main.inventory is None or other.inventory is None:
        return [
            check.not_tested(Reason.EVIDENCE_MISSING, f'Variant "{variant}": it or the server could not be listed.')
        ]
    oldest = min(main.inventory.revision or "", other.inventory.revision or "")
    variant_protocol, main_protocol = (
        f"{each.transport}, {each.revision}" for each in (other.inventory, main.inventory)
    )
    prefix = f'Variant "{variant}" ({variant_protocol}) against the server itself ({main_protocol})'
    differences = compare_servers(main.name, _entry_for_revision(main, oldest), _entry_for_revision(other, oldest))
    return [
        # Even an addition is a warning: a caller that was tested on the variant may depend on it.
        replace(
            result,
            check=check.name,
            message=f"{prefix}: {result.message}",
            severity=_at_least_a_warning(result),
            evidence=tuple(replace(each, kind="variant") if each.kind == "drift" else each for each in result.evidence),
        )
        for result in differences
        if result.state is State.FINDING and result.check in _COMPARED_CHECKS
    ] or [check.no_finding(f"{prefix}: no difference.")]


def label_with_variant(variant: str, results: list[Result]) -> Iterator[Result]:
    return (replace(result, message=f'Variant "{variant}": {result.message}') for result in results)


def _at_least_a_warning(result: Result) -> Severity:
    return Severity.ERROR if result.severity is Severity.ERROR else Severity.WARNING


def _entry_for_revision(observation: ServerObservation, revision: str) -> LockedServer:
    """Return the observation as a lock entry, without the members that `revision` does not define."""
    newer_members = {"execution", *(key for since, keys in _MEMBERS_SINCE.items() if revision < since for key in keys)}

    def strip_newer_members(declarations: dict[str, Json] | None) -> dict[str, Json] | None:
        return declarations and {
            name: {k: v for k, v in each.items() if k not in newer_members} for name, each in declarations.items()
        }

    declared = observation.declared or LockedServer()
    lists: dict[str, Any] = {
        key: strip_newer_members(getattr(declared, key)) for key in ("tools", "resources", "templates", "prompts")
    }
    probes = filter(None, map(observation.to_locked_probe, range(len(observation.probe_results))))
    return replace(
        declared, probes=tuple(replace(p, reply=_reply_for_revision(p.reply, revision)) for p in probes), **lists
    )


def _reply_for_revision(reply: LockedReply, revision: str) -> LockedReply:
    # Revisions disagree on whether bad arguments give a JSON-RPC error or an isError result.
    if reply.ending in ("tool_error", "rpc_error"):
        return LockedReply("tool_error")
    if revision >= _STRUCTURED_SINCE:
        return reply
    return replace(
        reply, shape={pointer: types for pointer, types in reply.shape.items() if not pointer.startswith(STRUCTURED)}
    )
