"""The HTTP routes on which an application opens tasks for its agent. They accept only a control token."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any, TypeVar

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from toolvet.core.trace import Masker
from toolvet.proxy.enforcement.bearer import parse_bearer_token, unauthorized
from toolvet.proxy.policy import PolicyState, build_hand_over
from toolvet.proxy.policy.state.tokens import IssuedTokens
from toolvet.proxy.serve import RequestRefused

T = TypeVar("T")
MAX_REQUEST_CHARACTERS = 1_000_000
_RequestText = Annotated[str, Meta(max_length=MAX_REQUEST_CHARACTERS)]


class _OpenTaskBody(Struct, forbid_unknown_fields=True):
    identity: Annotated[str, Meta(min_length=1, max_length=256)]
    request: _RequestText | None = None
    expires_s: Annotated[float, Meta(gt=0)] = 86_400


class _AddRequestBody(Struct, forbid_unknown_fields=True):
    request: _RequestText


class ControlRoutes:
    def __init__(self, state: PolicyState, tokens: IssuedTokens, masker: Masker) -> None:
        self._state = state
        self._tokens = tokens
        self._masker = masker

    def routes(self) -> list[web.RouteDef]:
        table = [
            ("POST", "/-/tasks", self._open, 201),
            ("GET", "/-/tasks/{id}", self._show, 200),
            ("POST", "/-/tasks/{id}/requests", self._add_request, 200),
            ("DELETE", "/-/tasks/{id}", self._close, 200),
        ]
        return [web.route(verb, path, partial(self._serve, handler, status)) for verb, path, handler, status in table]

    async def _serve(
        self, handler: Callable[[web.Request], Awaitable[Any]], status: int, request: web.Request
    ) -> web.Response:
        secret = parse_bearer_token(request.headers.get("Authorization"))
        if not ((token := self._tokens.check(secret)) and token.control):
            raise unauthorized(secret)
        body = msgspec.json.encode(await handler(request))
        return web.Response(status=status, body=body, content_type="application/json")

    async def _open(self, request: web.Request) -> dict[str, str]:
        body = await read_body(request, _OpenTaskBody)
        task = self._state.tasks.open(body.identity, body.request and self._masker.text(body.request))
        _, secret = self._tokens.issue(task.identity, task=task.id, lifetime_s=body.expires_s)
        return {"task": task.id, "token": secret}

    async def _show(self, request: web.Request) -> object:
        return build_hand_over(self._state, self._task_id(request))

    async def _add_request(self, request: web.Request) -> object:
        task_id, body = self._task_id(request), await read_body(request, _AddRequestBody)
        self._state.tasks.add_request(task_id, self._masker.text(body.request))
        return await self._show(request)

    async def _close(self, request: web.Request) -> object:
        self._state.tasks.close(self._task_id(request))
        return await self._show(request)

    def _task_id(self, request: web.Request) -> str:
        if (task := self._state.tasks.find(request.match_info["id"])) is None:
            raise RequestRefused(404, "there is no such task")
        return task.id


async def read_body(request: web.Request, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(await request.read(), type=kind)
    except (ValueError, RecursionError) as error:
        raise RequestRefused(400, f"the request body is not valid: {error}") from None
