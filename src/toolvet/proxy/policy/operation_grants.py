"""Say what an approval lets a server send to its services."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from msgspec import structs

from toolvet.audit.dossier import Dossier
from toolvet.config.sandbox import SandboxSettings
from toolvet.core.text import one_line
from toolvet.servers.http_messages import canonical_host
from toolvet.servers.needs import ResourceNeeds
from toolvet.servers.request_grants import RequestGrants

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
