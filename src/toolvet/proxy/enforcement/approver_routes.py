"""The HTTP routes on which named approvers see, grant and refuse held calls."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Literal

import msgspec
from aiohttp import web
from msgspec import Struct

from toolvet.core.errors import UsageError
from toolvet.core.trace.policy_events import ApprovalChanged
from toolvet.proxy.enforcement.control import read_body
from toolvet.proxy.enforcement.shared_enforcement import SharedEnforcement
from toolvet.proxy.policy.approvers import Answerer, why_cannot_grant, why_no_approver
from toolvet.proxy.policy.state.approvals import ApprovalRequest
from toolvet.proxy.serve import Caller, RequestRefused


class _GrantBody(Struct, forbid_unknown_fields=True):
    scope: Literal["once", "task"] = "once"


class ApproverRoutes:
    def __init__(self, shared: SharedEnforcement, authenticate: Callable[[web.Request], Awaitable[Caller]]) -> None:
        self._shared = shared
        self._approvals = shared.state.approvals
        self._authenticate = authenticate

    def routes(self) -> list[web.RouteDef]:
        table = [
            ("GET", "/-/approvals", self._list),
            ("GET", "/-/approvals/{id}", self._show),
            ("POST", "/-/approvals/{id}/grant", self._grant),
            ("POST", "/-/approvals/{id}/refuse", self._refuse),
        ]
        return [web.route(verb, path, partial(self._serve, handler)) for verb, path, handler in table]

    async def _serve(
        self, handler: Callable[[web.Request, Answerer], Awaitable[object]], request: web.Request
    ) -> web.Response:
        caller = await self._authenticate(request)
        answerer = Answerer(caller.identity or "", caller.claims)
        if caller.task:
            raise RequestRefused(403, "a task's token belongs to its agent, and cannot answer requests")
        if reason := why_no_approver(self._shared.engine.policy, answerer):
            raise RequestRefused(403, reason)
        try:
            body = msgspec.json.encode(await handler(request, answerer))
        except UsageError as error:
            raise RequestRefused(409, str(error)) from None
        return web.Response(body=body, content_type="application/json", headers={"Cache-Control": "no-store"})

    async def _list(self, request: web.Request, answerer: Answerer) -> object:
        approvals = self._approvals.all() if "all" in request.query else self._approvals.open()
        entitled = {terms: terms.names_as_approver(answerer) for terms in {each.approvers for each in approvals}}
        return {"approvals": [each for each in approvals if entitled[each.approvers]]}

    async def _show(self, request: web.Request, answerer: Answerer) -> ApprovalRequest:
        approval = self._approvals.find(request.match_info["id"])
        if approval is None or not approval.approvers.names_as_approver(answerer):
            raise RequestRefused(404, "there is no such request for you to answer")
        return approval

    async def _grant(self, request: web.Request, answerer: Answerer) -> ApprovalRequest:
        body = await read_body(request, _GrantBody) if request.can_read_body else _GrantBody()
        approval = await self._show(request, answerer)
        if reason := why_cannot_grant(approval, answerer):
            raise RequestRefused(403, f"request {approval.id} was not granted, because {reason}")
        granted = self._approvals.grant(
            approval.id, answerer.identity, for_task=body.scope == "task", answerer=answerer
        )
        return self._record(approval, granted)

    async def _refuse(self, request: web.Request, answerer: Answerer) -> ApprovalRequest:
        approval = await self._show(request, answerer)
        return self._record(approval, self._approvals.refuse(approval.id, answerer.identity))

    def _record(self, before: ApprovalRequest, after: ApprovalRequest) -> ApprovalRequest:
        """Put an answer into the trace, unless a call waits for it and so records it itself."""
        if before != after and not self._shared.state.waiting.is_awaited(after.id):
            self._shared.trace.emit(
                ApprovalChanged(
                    server=after.server,
                    approval=after.id,
                    state=after.state,
                    tool=after.tool,
                    by=after.by,
                    for_task=after.for_task,
                )
            )
        return after
