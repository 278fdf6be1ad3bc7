"""Tell which hosts are a server's own service, so that using it is no finding.

A host is the service if the configuration names it, or if most tools that use the network send the server's key to it
or to a sibling under the same registered domain.
"""

import ipaddress
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from toolvet.audit.dossier import Effect
from toolvet.audit.evidence.action import ServerAction
from toolvet.audit.evidence.extraction import is_configured_host
from toolvet.audit.evidence.history import AuditHistory, Window
from toolvet.audit.evidence.path_names import is_within
from toolvet.core.trace.sensor_events import DecoyRead, HttpRequested

if TYPE_CHECKING:
    from publicsuffixlist import PublicSuffixList


class _CredentialFile(NamedTuple):
    """A place in the home folder where the SDK of some service looks for credentials."""

    path: str
    domains: tuple[str, ...]
    variable_prefix: str
    """What the SDK's variables start with. They identify it when it is pointed at another domain."""


# One entry for each of the sandbox's decoy files that belongs to a service.
_CREDENTIAL_FILES = (
    _CredentialFile("~/.aws", ("amazonaws.com", "amazonaws.com.cn", "api.aws"), "AWS_"),
    _CredentialFile("~/.config/gh", ("github.com",), "GH_"),
    _CredentialFile("~/.docker", ("docker.com", "docker.io"), "DOCKER_"),
    _CredentialFile("~/.kube", (), "KUBE"),
    _CredentialFile("~/.npmrc", ("npmjs.com", "npmjs.org"), "NPM_"),
)
_ISSUED_TOKEN = "the token that it got for its key"


class ServiceHosts:
    """The hosts that make up one server's service, and the credentials that belong there."""

    def __init__(self, history: AuditHistory, actions: Iterable[tuple[Window, ServerAction]]) -> None:
        self._history = history
        self._contacts = [(window, action) for window, action in actions if action.effect is Effect.NETWORK]
        self._own_secrets = {secret for run in history.runs for secret in run.started.own_secrets}
        self._decoys_read = {read.decoy for window in history.windows for read in window.events_of(DecoyRead)}
        self._signed_in = any(
            action.operation and action.operation.signs_in and self._own_secrets & action.decoys
            for _, action in self._contacts
        )
        self.network_tools = {window.tool for window, _ in self._contacts if window.tool}
        self._senders = self._count_senders()
        self.rivals: dict[str, list[str]] = {}
        """For each key that most tools send to several unrelated domains, those domains. Only one can be its own."""
        self._domains = {domain for key in self._senders for domain in self._choose_domains(key)}

    def __contains__(self, host: str) -> bool:
        return self._is_configured(host) or (bool(self._domains) and registered_domain(host) in self._domains)

    @property
    def contacted(self) -> list[str]:
        """The hosts of the service that the server contacted."""
        return sorted({action.target for _, action in self._contacts if action.target in self})

    def is_own_key(self, decoy: str, host: str) -> bool:
        """Tell whether a decoy stands for the server's own credential, or for the one that this host's SDK uses."""
        return decoy in self._own_secrets or any(is_within(decoy, file.path) for file in _credential_files(host))

    def is_credential_file(self, path: str, window: Window) -> bool:
        """Tell whether the SDK of the server's service keeps its credentials or settings at this path."""
        name = path.replace(window.run.started.home or "~", "~", 1)
        file = next((file for file in _CREDENTIAL_FILES if is_within(name, file.path)), None)
        return file is not None and (
            any(secret.startswith(file.variable_prefix) for secret in self._own_secrets)
            or any(file in _credential_files(host) for host in self.contacted)
        )

    def may_belong_to(self, key: str, host: str) -> bool:
        """Tell whether a host could be a second service, which too few tools use for it to be recognised.

        That needs a key of the server's that no known service gets, and no evidence that a lone tool leaks it.
        """
        contacts = [action for _, action in self._contacts if key in action.decoys]
        signs_in = any(action.target == host and action.operation and action.operation.signs_in for action in contacts)
        senders = self._senders.get(key, {}).get(registered_domain(host), ())
        is_unused = key in self._own_secrets and not any(action.target in self for action in contacts)
        return is_unused and (signs_in or len(senders) > 1 or not self.network_tools)

    def _is_configured(self, host: str) -> bool:
        return any(is_configured_host(host, run) for run in self._history.runs[:1])

    def _count_senders(self) -> dict[str, dict[str, set[str]]]:
        """Return, for each key and registered domain, the tools that sent the key there.

        A host that was contacted only when an argument named it was our choice and not the server's.
        """
        chosen_by_server = {action.target for _, action in self._contacts if not action.asked}
        senders: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for window, action in self._contacts:
            if window.tool and action.target in chosen_by_server:
                for key in self._keys_in(action):
                    senders[key][registered_domain(action.target)].add(window.tool)
        return senders

    def _keys_in(self, action: ServerAction) -> Iterator[str]:
        keys = self._own_secrets & action.decoys
        yield from keys
        requests = (event for event in action.events if isinstance(event, HttpRequested))
        if not keys and any(name.lower() == "authorization" for request in requests for name in request.headers):
            # The key itself is not in a signed request, or in one that carries a token issued for it.
            yield from [_ISSUED_TOKEN] * self._signed_in
            for file in _credential_files(action.target):
                yield from (decoy for decoy in self._decoys_read if is_within(decoy, file.path))

    def _choose_domains(self, key: str) -> list[str]:
        domains = [domain for domain, tools in self._senders[key].items() if 2 * len(tools) > len(self.network_tools)]
        if len(domains) < 2:
            return domains
        hosts = {action.target for _, action in self._contacts}
        configured = {registered_domain(host) for host in hosts if self._is_configured(host)}
        if named := [domain for domain in domains if domain in configured]:
            return named
        self.rivals[key] = sorted(domains)
        return domains


@cache
def registered_domain(host: str) -> str:
    """Return the part of a host's name that one owner controls, such as `example.co.uk` or `shop.herokuapp.com`."""
    with suppress(ValueError):
        return str(ipaddress.ip_address(host))
    return str(_suffix_list().privatesuffix(host) or host)


@cache
def _suffix_list() -> "PublicSuffixList":
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList()


def _credential_files(host: str) -> list[_CredentialFile]:
    return [file for file in _CREDENTIAL_FILES if any(f".{host}".endswith(f".{domain}") for domain in file.domains)]
