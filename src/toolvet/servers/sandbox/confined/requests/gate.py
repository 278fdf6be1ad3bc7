"""Decide each HTTP request of a confined server by its approval and by the calls that are running."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from toolvet.config.services import ServiceSettings, find_service
from toolvet.core.text import clip, one_line
from toolvet.core.trace.request_events import OperationDecided
from toolvet.core.trace.sensor_events import Operation
from toolvet.core.wire import UnapprovedRequest
from toolvet.servers.http_messages import HttpRequest, canonical_host
from toolvet.servers.operations import http_operations, is_vouched_for, with_parameters
from toolvet.servers.request_grants import RequestGrants, RequestOversight
from toolvet.servers.sandbox.confined.refusal import Refusal
from toolvet.servers.sandbox.confined.requests.calls import OpenCall, OpenCalls
from toolvet.servers.sandbox.confined.requests.recording import TrafficRecorder
from toolvet.servers.sandbox.confined.requests.rights import agrees_with_arguments, find_grant, is_oauth_token_request

_MAX_SHOWN_BODY = 20_000


@dataclass
class RequestVerdict:
    """The decision on one request."""

    request: HttpRequest
    operations: tuple[Operation, ...]
    call: OpenCall | None
    """The call to which the request is attributed."""
    changes: bool = False
    """Whether it may change the service."""
    unapproved: list[Operation] = field(default_factory=list)
    reason: str = ""
    refusal: Refusal | None = None

    @property
    def signs_in(self) -> bool:
        return all(operation.signs_in for operation in self.operations)

    def name_of(self, operation: Operation) -> str:
        return with_parameters(operation, self.call.arguments if self.call else {}).name


class RequestGate:
    """Decides and records the requests of one server."""

    def __init__(
        self, server: str, oversight: RequestOversight, services: Mapping[str, ServiceSettings], folder: Path
    ) -> None:
        self.oversight, self.services = oversight, services
        self.recorder = TrafficRecorder(services, folder, oversight.trace.masker, self._warn)
        self.calls = OpenCalls(lambda: self.grants, takes_turns=not oversight.is_dry_run)
        self.on_refusal: Callable[[Refusal], None] = lambda _: None
        self._server = server

    @property
    def grants(self) -> RequestGrants:
        return self.oversight.current_grants() or RequestGrants()

    def passes_unread(self, host: str, port: int) -> bool:
        return any(fnmatchcase(f"{canonical_host(host)}:{port}", address) for address in self.grants.unread_hosts)

    async def decide(self, request: HttpRequest) -> RequestVerdict:
        """Decide a request, asking a person if the policy says so. A refusal is recorded here."""
        verdict = self._assess(request)
        if not verdict.unapproved or self.oversight.is_dry_run:
            return verdict
        call = verdict.call
        if call and not call.answered.done() and (ask := call.context.ask_about_request):
            reason = await ask(_describe_for_person(verdict, call))
            if reason is None:
                verdict.unapproved, verdict.reason = [], ""
                return verdict
            verdict.reason = reason
        return self._refuse(verdict)

    def confirm(self, verdict: RequestVerdict) -> RequestVerdict:
        """Record that a request is about to leave. It is refused after all if its call has ended in the meantime."""
        running = self.calls.running()
        if verdict.changes and verdict.call and verdict.call not in running:
            verdict = self._assess(verdict.request)
            if verdict.unapproved and not self.oversight.is_dry_run:
                return self._refuse(verdict)
        for call in running if verdict.changes else ():
            call.sent_change = True
        self._record(verdict, "sent")
        return verdict

    def record_unreachable(self, verdict: RequestVerdict, reason: str) -> None:
        verdict.reason = reason
        self._record(verdict, "unreachable")
        address = f"{canonical_host(verdict.request.host)}:{verdict.request.port}"
        verdict.refusal = Refusal("unreachable", address, detail=f"{reason}.")
        self.on_refusal(verdict.refusal)

    def _warn(self, problem: str) -> None:
        self.oversight.warn("not_recorded", f'server "{self._server}": {problem}')

    def _assess(self, request: HttpRequest) -> RequestVerdict:
        operations, running = http_operations(request), self.calls.running()
        verdict = RequestVerdict(request, operations, _likeliest_call(running, operations[0]))
        if (grants := self.oversight.current_grants()) is None:
            verdict.unapproved, verdict.reason = list(operations), "the approval of its server was revoked"
            return verdict
        for operation in operations:
            if not self._is_read(request, operation):
                self._look_up(verdict, operation, running, grants)
        if verdict.unapproved:
            verdict.reason = _explain(verdict.call)
        return verdict

    def _is_read(self, request: HttpRequest, operation: Operation) -> bool:
        if operation.signs_in:  # An audit cannot wait for a token to expire, so it never sees a renewal.
            return is_oauth_token_request(operation)
        if operation.effect != "undecided":
            return operation.effect == "reads"
        return is_vouched_for(operation, find_service(self.services, request.host, request.port).reads)

    def _look_up(
        self, verdict: RequestVerdict, operation: Operation, running: list[OpenCall], grants: RequestGrants
    ) -> None:
        host = canonical_host(verdict.request.host)
        for call in running:
            grant = find_grant(call.granted, host, operation, call.arguments)
            is_alone = not (call.had_company or call.answered.done())
            if grant and (is_alone or agrees_with_arguments(grant, operation, call.arguments)):
                verdict.call, verdict.changes = call, verdict.changes or grant.effect != "reads"
                return
        if find_grant(grants.background, host, operation, {}) is None:
            verdict.unapproved.append(operation)
        verdict.changes = verdict.changes or operation in verdict.unapproved or not operation.signs_in

    def _refuse(self, verdict: RequestVerdict) -> RequestVerdict:
        host, call = canonical_host(verdict.request.host), verdict.call
        names = list(dict.fromkeys(map(verdict.name_of, verdict.unapproved)))
        detail = f"{verdict.reason[0].upper()}{verdict.reason[1:]}. That request was not sent."
        if self.oversight.current_grants() and not (call and (call.context.reads_only or call.tool is None)):
            command = self.oversight.allow_command(host, names[0], call.tool if call else None)
            detail += f" To approve it, the user can run: {command}"
        sent = ", ".join(dict.fromkeys(each.name for each in verdict.unapproved))
        verdict.refusal = Refusal("operation", f"{sent} at {host}", detail=one_line(detail, 1500))
        self._record(verdict, "refused")
        self.on_refusal(verdict.refusal)
        return verdict

    def _record(self, verdict: RequestVerdict, outcome: Literal["sent", "refused", "unreachable"]) -> None:
        call = verdict.call
        if call and verdict.changes and outcome != "sent":
            call.lost_change = True
        for operation in verdict.operations:
            event = OperationDecided(
                server=self._server,
                host=canonical_host(verdict.request.host),
                port=verdict.request.port,
                operation=operation.name,
                effect=operation.effect,
                outcome=outcome,
                reason=verdict.reason,
                tool=call.tool if call else None,
                dry_run=outcome == "sent" and operation in verdict.unapproved,
            )
            (call.context.record if call else self.oversight.trace.emit)(event)


def _describe_for_person(verdict: RequestVerdict, call: OpenCall) -> UnapprovedRequest:
    request = verdict.request
    body = clip(request.body.decode(errors="replace"), _MAX_SHOWN_BODY)
    if not request.complete or len(request.body) > _MAX_SHOWN_BODY:
        body += "\n(The body is longer than what is shown.)"
    operations = tuple(each.name for each in verdict.operations)
    digest = hashlib.sha256(f"{operations} {request.url}\n".encode(errors="replace") + request.body)
    text = f"{request.method} {request.url}\n\n{body}".rstrip()
    return UnapprovedRequest(operations, text, digest.hexdigest(), lambda: not call.answered.done())


def _likeliest_call(running: list[OpenCall], operation: Operation) -> OpenCall | None:
    """Return the unanswered call whose arguments best explain an operation's path."""
    unanswered = [call for call in running if not call.answered.done() or call.mcp_task is not None]
    if len(unanswered) < 2:
        return next(iter(unanswered), None)
    plain = with_parameters(operation, {}).name
    return max(unanswered, key=lambda call: with_parameters(operation, call.arguments).name != plain)


def _explain(call: OpenCall | None) -> str:
    if call is None:
        return "no call was running, and it is not an approved background operation"
    if call.context.reads_only or call.tool is None:
        return "this call may only read"
    return f'the approval does not show it for the tool "{one_line(call.tool)}"'
