"""Sum up what one tool asked of services: its operations, and whether it writes, only reads, or cannot be judged."""

import re
from functools import cached_property

from toolvet.audit.dossier import Effect, ObservedOperation, ServiceEffect
from toolvet.audit.evidence.action import ServerAction
from toolvet.audit.evidence.attribution import Attribution, Occurrence
from toolvet.audit.evidence.history import Window
from toolvet.core.text import one_line
from toolvet.core.trace.sensor_events import SocketUsed, StreamOpened
from toolvet.servers.operations import names_a_change
from toolvet.servers.sandbox.network import WEB_PORTS

_EFFECT_ORDER = ("writes", "undecided", "reads")


class ServiceUse:
    """One tool's use of APIs and databases, over all of its calls."""

    def __init__(self, attribution: Attribution, tool: str) -> None:
        self._attribution, self._tool = attribution, tool
        self._contacts = [each for each in attribution.blamed_actions(tool) if each[1].effect is Effect.NETWORK]
        self._finished = [window for window in attribution.calls(tool) if window.worked]

    @cached_property
    def requests(self) -> list[Occurrence]:
        """Each time that the tool asked for an operation."""
        return [(window, action) for window, action in self._contacts if action.operation and self._is_its_own(action)]

    @property
    def writes(self) -> list[Occurrence]:
        """The requests for a change. Steered ones count here, but are not among the operations that are approved."""
        requests = self.requests + self._attribution.steered_writes(self._tool)
        return [(window, action) for window, action in requests if action.changes_service]

    @property
    def operations(self) -> tuple[ObservedOperation, ...]:
        """The tool's distinct operations. Those that write come first."""
        distinct: dict[object, ObservedOperation] = {}
        for window, action in sorted(self.requests, key=lambda request: _has_dot_segment(request[0])):
            assert action.operation
            observed = ObservedOperation(action.target, action.operation.name, action.operation.effect)
            if not _has_dot_segment(window) or not any(_is_alike(observed, known) for known in distinct.values()):
                distinct.setdefault((action.key, observed.effect), observed)
        return tuple(sorted(distinct.values(), key=lambda operation: _EFFECT_ORDER.index(operation.effect)))

    @property
    def other_hosts(self) -> tuple[str, ...]:
        """The hosts that the tool contacted and that are not the server's own service."""
        hosts = {action.target for _, action in self._contacts}
        return tuple(sorted(host for host in hosts if host not in self._attribution.service_hosts))

    @property
    def effect(self) -> ServiceEffect | None:
        if not self._contacts:
            return "unknown" if self.doubt else None
        return "writes" if self.writes else "unknown" if self.doubt else "reads"

    @cached_property
    def doubt(self) -> str | None:
        """Why a tool that contacted a service, and asked for no change, is not known to only read."""
        if self.writes:
            return None
        if not self._contacts:
            host = self._find_open_connection()
            return host and f"It may have used the server's connection to {one_line(host)}, which could not be read."
        if undecided := [each for each in self.operations if each.effect == "undecided"]:
            return (
                f"It sent an operation that may read or write: {one_line(undecided[0].operation)}. "
                f'If it only reads, list it under `services: {{"{one_line(undecided[0].host)}": {{reads: [...]}}}}`.'
            )
        for _, action in self._contacts:
            if action.operation and action.operation.effect != "reads":
                return f"During some of its calls, and perhaps for another reason, the server {action}."
        if host := self._find_unread_host():
            return f"Its traffic could not be read, so what it asks is unknown: it connected to {one_line(host)}."
        if self._attribution.sensor_failures(self._tool):
            return "A sensor failed, so some of its requests may have been missed."
        if not any(self._has_read(window) for window in self._finished):
            return "No call that read from a service ran to its end, so it may write at a later step."
        if names_a_change(self._tool):
            # A tool that finds nothing to change ends without an error, so its name must not contradict the evidence.
            return "It only looked something up, but its name says that it makes changes. It may have stopped early."
        return None

    def _is_its_own(self, action: ServerAction) -> bool:
        """Tell a tool's request from traffic that happened to fall into its call, such as a browser's update check."""
        if action.asked or action.uses_arguments or action.target in self._attribution.service_hosts:
            return True
        calls = self._attribution.calls(self._tool)
        shown_by = {window for window, other in self._contacts if other.target == action.target}
        return bool(action.operation and action.operation.deletes) or shown_by.issuperset(self._finished or calls)

    def _has_read(self, call: Window) -> bool:
        return any(
            window is call and action.operation and not action.operation.signs_in for window, action in self.requests
        )

    def _find_open_connection(self) -> str | None:
        """Return a host to which an unread connection was open during each call of the tool that worked."""
        hosts = [
            [
                stream.host
                for earlier in call.run.windows[: call.index]
                for stream in earlier.events_of(StreamOpened)
                if stream.why == "let_through"
            ]
            for call in self._finished
        ]
        return hosts[0][0] if hosts and all(hosts) else None

    def _find_unread_host(self) -> str | None:
        """Return a host whose traffic was not read. A user's probe passes unread, but is also made where it is read."""
        read = [(window.closed.arguments, action.target) for window, action in self.requests]
        read_ports = {getattr(event, "port", None) for _, action in self.requests for event in action.events}
        for window, action in self._contacts:
            # TLS can hide another protocol than HTTP, which then shows only as a connection with no request.
            ports = {event.port for event in action.events if isinstance(event, SocketUsed)}
            if ports - read_ports - set(WEB_PORTS):
                return action.target
            for stream in (event for event in action.events if isinstance(event, StreamOpened)):
                if stream.why != "let_through" or (window.closed.arguments, action.target) not in read:
                    return action.target
        return None if self.requests else self._contacts[0][1].target


def _has_dot_segment(call: Window) -> bool:
    """Tell whether an argument is one that vanishes from a URL's path, which gives an operation a distorted name."""
    return not {"", ".", ".."}.isdisjoint(call.argument_strings)


def _is_alike(distorted: ObservedOperation, known: ObservedOperation) -> bool:
    """Tell whether an operation is a known one from whose path some parameters have vanished."""
    words = [re.sub(r"\{[^}]*\}|/", "", each.operation) for each in (distorted, known)]
    return (distorted.host, distorted.effect) == (known.host, known.effect) and words[0] == words[1]
