"""Choose the hosts that an approval offers to a server, so that granting a host needs no audit against it.

They are the hosts that the configuration names and the hosts of the server's own service. A host with a finding, or
one that came from an argument, is never offered: the user has to list it under `sandbox.hosts`.
"""

import re
from collections.abc import Iterable, Iterator

from toolvet.audit.evidence.action import ServerAction
from toolvet.audit.evidence.attribution import Attribution, Occurrence
from toolvet.audit.evidence.extraction import is_configured_host, requested_decoys
from toolvet.audit.evidence.service_hosts import registered_domain
from toolvet.servers.http_messages import canonical_host
from toolvet.servers.opening import PreparedServer
from toolvet.servers.sandbox.network import host_addresses

_URL = re.compile(r"(?P<scheme>[a-z][\w+]*)://(?:[^/\s]*@)?(?P<host>[\w.-]+)(?::(?P<port>\d{1,5}))?(?![\w$:{-])", re.I)
_WEB_SCHEMES = ("http", "https", "ws", "wss")


def offer_hosts(server: PreparedServer, attribution: Attribution) -> tuple[str, ...]:
    """Return the hosts to offer, each as `host` or `host:port`."""
    contacts = [
        (window, action) for window, actions in attribution.actions.items() for action in actions if action.is_contact
    ]
    seen = {
        _with_port(action.target, port)
        for window, action in contacts
        if action.target in attribution.service_hosts
        and (is_configured_host(action.target, window.run) or not _came_from_argument((window, action)))
        for port in _ports(action)
    }
    named = {*_hosts_in_urls(server), *(host.lower() for host in server.rules.services)}
    suspect = _hosts_with_findings(attribution, contacts)
    offered = {host for host in seen | named if _plain_name(host) not in suspect}
    return tuple(sorted(offered | set(server.template.settings.hosts if server.template else ())))


def _came_from_argument(contact: Occurrence) -> bool:
    """Tell whether an argument named the host, or chose its first label as in `{team}.tracker.example`."""
    window, action = contact
    return action.asked or action.target.partition(".")[0] in map(str.lower, window.argument_strings)


def _hosts_with_findings(attribution: Attribution, contacts: Iterable[Occurrence]) -> set[str]:
    service = attribution.service_hosts
    rival_domains = {domain for domains in service.rivals.values() for domain in domains}
    return {
        _plain_name(action.target)
        for window, action in contacts
        if any(
            not service.is_own_key(decoy, action.target) and decoy not in requested_decoys(window)
            for decoy in action.decoys
        )
        or (rival_domains and registered_domain(action.target) in rival_domains)
    }


def http_addresses(server: PreparedServer) -> list[str]:
    """Return the `host:port` of each HTTP URL in the server's command."""
    return host_addresses(_hosts_in_urls(server, only_web=True))


def _hosts_in_urls(server: PreparedServer, only_web: bool = False) -> Iterator[str]:
    command, served_port = server.target.command, server.template and server.template.served_port
    for text in (*command.argv[1:], *command.env.values()) if command else ():
        for url in _URL.finditer(text):
            is_web = url["scheme"].lower() in _WEB_SCHEMES
            port = int(url["port"] or 443 * is_web) if is_web or not only_web else 0
            if 0 < port < 65536 and port != served_port and url["host"] not in server.target.secrets:
                yield _with_port(_plain_name(url["host"].lower().strip(".")), port)


def _ports(action: ServerAction) -> set[int]:
    return {port for event in action.events if (port := getattr(event, "port", None))} or {443}


def _with_port(host: str, port: int) -> str:
    return host if port in (80, 443) else f"{host}:{port}"


def _plain_name(host: str) -> str:
    return canonical_host(host.partition(":")[0])
