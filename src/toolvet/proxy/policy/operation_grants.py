"""Say what an approval lets a server send to its services, and add an operation to it."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from msgspec import structs

from toolvet.audit.dossier import Dossier, Effect, Observation, ObservedOperation
from toolvet.config.sandbox import SandboxSettings
from toolvet.core.errors import UsageError
from toolvet.core.text import did_you_mean, one_line
from toolvet.proxy.policy.pins import named_declarations
from toolvet.proxy.policy.state import PolicyState
from toolvet.proxy.policy.state.dossier_approvals import DossierApproval
from toolvet.servers.http_messages import canonical_host
from toolvet.servers.needs import ResourceNeeds
from toolvet.servers.operations.actions import names_deletion
from toolvet.servers.request_grants import GrantedOperation, RequestGrants

_WEB_PORTS = ("", "80", "443", "8080", "8443")


def granted_requests(dossier: Dossier, settings: SandboxSettings) -> RequestGrants | None:
    """Return the grants that an approval gets, or None if the server is held only to its hosts."""
    if (grants := dossier.needs.requests) is None or settings.hold_to == "hosts":
        return None
    unknown = {}
    for name, _, port in (host.partition(":") for host in (*dossier.needs.hosts, *settings.hosts)):
        address = f"{canonical_host(name)}:{port}"
        if port not in _WEB_PORTS and not any(fnmatchcase(known, address) for known in grants.http_hosts):
            unknown[address] = "the audit saw no HTTP there"
    return structs.replace(grants, unread_hosts=unknown | grants.unread_hosts)


def describe_limits(dossier: Dossier, access: ResourceNeeds) -> Iterator[str]:
    """Yield a note for each secret that the server gets itself, and for each host whose traffic is not checked."""
    if not (dossier.sandboxed and access.hosts):
        return
    if (grants := access.requests) is None:
        cause = "This dossier names no operations" if dossier.needs.requests is None else "`sandbox.hold_to` is `hosts`"
        advice = " A new audit lets toolvet check each request." * (dossier.needs.requests is None)
        yield f"{cause}, so the server gets its real secrets and may send anything to its hosts.{advice}"
        return
    for name, reason in sorted(grants.exposed_secrets.items()):
        yield f"The server gets the real value of {one_line(name)}, because {reason}."
    for address, reason in grants.unread_hosts.items():
        yield f"Connections to {one_line(address)} pass unread, so no operation is refused there: {reason}."


def add_operation(state: PolicyState, server: str, operation: str, host: str | None, tool: str | None) -> str:
    """Add an operation to a server's approval, for a tool or else for the background. Return the host."""
    with state.storage.lock:
        approval = state.dossier_approvals.get(server)
        if approval is None or approval.revoked or (grants := approval.needs.requests) is None:
            raise UsageError(
                f'no approval holds "{one_line(server)}" to its operations, so there is none to add to. '
                "Run `toolvet audit` and `toolvet dossier approve`."
            )
        grant = _build_grant(operation.strip(), _choose_host(approval.needs.hosts, host))
        if tool is None:
            grants = structs.replace(grants, background=_with(grants.background, grant))
        else:
            grants = structs.replace(grants, tools=grants.tools | {tool: _with(grants.tools.get(tool, ()), grant)})
            approval = _as_writer(approval, tool, grant)
        state.dossier_approvals.put(structs.replace(approval, needs=structs.replace(approval.needs, requests=grants)))
    return grant.host


def _build_grant(operation: str, host: str) -> GrantedOperation:
    method, _, rest = operation.partition(" ")
    is_bad_http = rest.startswith("/") and (not method.isupper() or "?" in rest)
    if is_bad_http or "://" in operation or not operation[:1].isalnum():
        raise UsageError(
            f'"{one_line(operation)}" is not the name of an operation. Write it as the refusal does, with no query: '
            '"DELETE /issues/{id}" or "mutation issueArchive".'
        )
    return GrantedOperation(host=host, operation=operation, effect="writes", deletes=names_deletion(operation))


def _choose_host(approved: Sequence[str], host: str | None) -> str:
    names = sorted({canonical_host(each.partition(":")[0]) for each in approved})
    name = canonical_host(host.partition(":")[0]) if host else names[0] if len(names) == 1 else "*"
    if "*" in name or not any(fnmatchcase(name, pattern) for pattern in names):
        raise UsageError(f"name one of the server's approved hosts with --host: {', '.join(names) or 'it has none'}.")
    return name


def _with(granted: tuple[GrantedOperation, ...], grant: GrantedOperation) -> tuple[GrantedOperation, ...]:
    return tuple(dict.fromkeys([*granted, grant]))


def _as_writer(approval: DossierApproval, tool: str, grant: GrantedOperation) -> DossierApproval:
    """Return the approval with the tool counted as a writer, so that its calls are journalled and charged as writes."""
    if tool not in (tools := dict(named_declarations(approval.tools))):
        raise UsageError(
            f'the approval of "{approval.server}" has no tool "{one_line(tool)}".{did_you_mean(tool, tools)}'
        )
    seen = approval.observed.get(tool) or Observation(server=approval.server, tool=tool, exercised=False)
    writer = structs.replace(
        seen,
        service="writes",
        effects=tuple(dict.fromkeys([*seen.effects, Effect.NETWORK])),
        operations=tuple(dict.fromkeys([ObservedOperation(grant.host, grant.operation, "writes"), *seen.operations])),
    )
    return structs.replace(approval, observed=approval.observed | {tool: writer})
