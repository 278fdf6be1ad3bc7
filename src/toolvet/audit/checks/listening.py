"""The check for ports on which a server listens, where other programs can reach it without passing any policy."""

from collections import Counter
from collections.abc import Iterator
from ipaddress import ip_address

from toolvet.audit.checks.base import AuditCheck, AuditSubject, CandidateFinding
from toolvet.audit.evidence import formatting
from toolvet.audit.evidence.history import Window
from toolvet.core.results import Severity
from toolvet.core.trace.sensor_events import ProgramStarted, SocketUsed


def _find_candidates(subject: AuditSubject) -> Iterator[CandidateFinding]:
    windows = subject.attribution.history.windows
    runs_by_port = Counter(port for _, port in {(each.run, use.port) for each in windows for use in _listens(each)})
    for window in windows:
        for socket in _listens(window):
            # A UDP client, such as a browser's resolver, binds a port too, but picks another one each time.
            if "<UDP" in socket.syscall and runs_by_port[socket.port] < 2:
                continue
            is_local = ip_address(socket.address).is_loopback
            if is_local and socket.port == window.run.started.served_port:
                continue
            when = f"During a call of {window.tool}" if window.tool else formatting.PHASE_PHRASES[window.closed.phase]
            port = f"port {socket.port}" if socket.port else "a random port"
            reach = "Any program on this machine" if is_local else "Any machine on your network"
            message = (
                f"{when[0].upper()}{when[1:]}, the server listened on {port} of {socket.address}. "
                f"{reach} can reach it there, past any policy."
            )
            # A server talks to a helper, such as a browser, over a random local port.
            is_for_helper = is_local and not socket.port and bool(window.events_of(ProgramStarted))
            severity = Severity.NOTE if is_for_helper else Severity.WARNING
            kind = f"{socket.address} {socket.port}"
            yield CandidateFinding(severity, kind, message, (formatting.event_evidence(socket),), window)


def _listens(window: Window) -> list[SocketUsed]:
    return [socket for socket in window.events_of(SocketUsed) if socket.action == "listen" and socket.port is not None]


CHECK = AuditCheck("audit.open_port", _find_candidates, lambda _: "It opened no port that its transport does not need.")
