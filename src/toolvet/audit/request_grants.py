"""Work out, from an audit's evidence, which requests each tool needs and where the server's keys belong."""

from collections import Counter
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from toolvet.audit.dossier import Effect
from toolvet.audit.evidence.attribution import Attribution, Occurrence
from toolvet.audit.evidence.service_hosts import registered_domain
from toolvet.audit.evidence.service_use import ServiceUse
from toolvet.audit.offered_hosts import http_addresses
from toolvet.core.trace.sensor_events import HttpRequested, OperationRequested, SocketUsed, StreamOpened
from toolvet.core.wire import Event
from toolvet.servers.http_messages import canonical_host
from toolvet.servers.opening import PreparedServer
from toolvet.servers.operations import operation_shape
from toolvet.servers.request_grants import GrantedKey, GrantedOperation, RequestGrants
from toolvet.servers.sandbox.network import host_addresses

_PINNED = "the server accepts only its own list of certificates"
_NOT_HTTP = "its traffic is not HTTP/1.1"
_PROXY = "the server uses it as an HTTP proxy"
_TOOLS_OWN_WORK = (None, "the late effect of an earlier call")


def collect_request_grants(server: PreparedServer, attribution: Attribution, hosts: Iterable[str]) -> RequestGrants:
    """Return the grants for a server that may reach `hosts`."""
    assert server.template
    decoys = server.template.decoys
    traffic = _Traffic(attribution, host_addresses(hosts), [name for _, name in decoys.own_secrets])
    tools = sorted({window.tool for window in attribution.actions if window.tool})
    requests = {tool: ServiceUse(attribution, tool).requests for tool in tools}
    held_values = {value for value, name in decoys.own_secrets if traffic.exposure(name) is None}
    exposed = {name: traffic.exposure(name) or "" for value, name in decoys.own_secrets if value not in held_values}
    return RequestGrants(
        tools={tool: _grant(requests[tool], decoys.own_keys) for tool in tools if requests[tool]},
        background=_grant(_background_requests(attribution), decoys.own_keys),
        service_only_tools=tuple(tool for tool in tools if requests[tool] and _only_uses_network(attribution, tool)),
        keys=tuple(key for key in traffic.keys if not any(map(traffic.exposure, key.position.secrets))),
        exposed_secrets=exposed,
        http_hosts=tuple(sorted({*map(_address, traffic.requests), *http_addresses(server)})),
        unread_hosts=traffic.unread,
    )


class _Traffic:
    """What a server sent to the hosts that its approval will offer."""

    def __init__(self, attribution: Attribution, offered: list[str], secret_names: list[str]) -> None:
        events = [
            event
            for window in attribution.actions
            for event in window.events
            if (address := _address(event)) and any(fnmatchcase(address, pattern) for pattern in offered)
        ]
        self.requests = [event for event in events if isinstance(event, HttpRequested)]
        self._streams = [event for event in events if isinstance(event, StreamOpened)]
        self._values_per_name = Counter(secret_names)
        self.unread = self._find_unread(events)
        self.keys = list(
            dict.fromkeys(
                GrantedKey(host=each.host, port=each.port, secure=each.url.startswith("https:"), position=position)
                for each in self.requests
                if each.host in attribution.service_hosts and _address(each) not in self.unread
                for position in each.keys
            )
        )

    def exposure(self, secret: str) -> str | None:
        """Say why the server must get a secret itself, or return None if a decoy will do."""
        carrying = [each for each in self.requests if any(secret in position.secrets for position in each.keys)]
        domains = {registered_domain(each.host) for each in carrying}
        pinned = {
            registered_domain(address.rpartition(":")[0]) for address, why in self.unread.items() if why == _PINNED
        }
        if any(each.signed for each in carrying or self.requests):
            return "the server signs its requests"
        if (
            any(secret in stream.decoys for stream in self._streams)
            or any(_address(each) in self.unread for each in carrying)
            or domains & pinned
            or (self.unread and (not carrying or self._values_per_name[secret] > 1))
        ):
            return "it may be needed on a connection that toolvet cannot read"
        if any(secret in key.position.secrets for key in self.keys):
            return None
        return "the audit did not see it go to the server's own service in a header, a query or a sign-in"

    def _find_unread(self, events: list[Event]) -> dict[str, str]:
        read = set(map(_address, self.requests))
        passed = {_address(stream) for stream in self._streams if stream.why == "let_through"}
        unread = {address: _NOT_HTTP for address in map(_address, events) if address not in read}
        unread |= dict.fromkeys(passed - read, "the audit passed its traffic on unread")
        for stream in self._streams:
            if stream.why != "let_through":
                is_pinned = stream.why == "certificate_refused" or (stream.why == "withheld" and not stream.data)
                unread[_address(stream)] = _PINNED if is_pinned else _NOT_HTTP
        return dict(sorted((unread | {_address(each): _PROXY for each in self.requests if each.for_proxy}).items()))


def _address(event: Event) -> str:
    if isinstance(event, HttpRequested | OperationRequested | StreamOpened):
        return f"{canonical_host(event.host)}:{event.port}"
    if isinstance(event, SocketUsed) and event.action == "connect" and event.port:
        return f"{canonical_host(event.host or event.address)}:{event.port}"
    return ""


def _background_requests(attribution: Attribution) -> Iterator[Occurrence]:
    """Yield what the server sends on its own account, and its sign-ins. Nothing may delete without a call."""
    for window, actions in attribution.actions.items():
        for action in actions:
            if (operation := action.operation) and not operation.deletes:
                is_its_own = window.tool is None or action.incidental_reason not in _TOOLS_OWN_WORK
                if operation.signs_in or (is_its_own and operation.effect != "reads"):
                    yield window, action


def _grant(requests: Iterable[Occurrence], own_keys: Iterable[str]) -> tuple[GrantedOperation, ...]:
    granted: dict[tuple[str, str, str], GrantedOperation] = {}
    for window, action in sorted(requests, key=lambda request: not request[0].is_call):
        assert action.operation
        name, effect = action.operation.name, action.operation.effect
        for key in own_keys:
            name = name.replace(key, "{id}")
        is_late = window.tool is not None and not window.is_call and effect != "reads"
        grant = GrantedOperation(
            host=action.target, operation=name, effect=effect, deletes=action.operation.deletes, after_reply=is_late
        )
        if is_late or (action.target, operation_shape(name), effect) not in granted:
            granted[action.target, operation_shape(name), effect] = grant
    return tuple(granted.values())


def _only_uses_network(attribution: Attribution, tool: str) -> bool:
    effects = {action.effect for _, action in attribution.blamed_actions(tool)}
    return effects <= {Effect.NETWORK} and not attribution.sensor_failures(tool)
