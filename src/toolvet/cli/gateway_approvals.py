"""Show and answer the held calls of a gateway, over its routes for approvers."""

import os
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Struct
from yarl import URL

from toolvet.cli import run_async
from toolvet.core.errors import UsageError
from toolvet.core.text import one_line
from toolvet.proxy.policy.connectors import TOKEN_VARIABLE
from toolvet.proxy.policy.state.approvals import ApprovalRequest
from toolvet.servers.transport.oauth.fetch import NoResponseError, redact_url, start_request
from toolvet.servers.urls import is_secure_url

T = TypeVar("T")


class _ApprovalList(Struct):
    approvals: list[ApprovalRequest]


class _Refusal(Struct):
    error: dict[str, Any]


class GatewayApprovals:
    """Has the methods of `ApprovalRequests` that the commands use. The gateway takes `by` from the token."""

    def __init__(self, address: str) -> None:
        if not is_secure_url(address):
            raise UsageError("--url takes the gateway's https:// address, or an http:// address on this machine.")
        self._url = URL(address).with_query(None) / "-/approvals"
        self._token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not (self._token and self._token.isascii() and self._token.isprintable()):
            raise UsageError(f"set {TOKEN_VARIABLE} to your token for the gateway.")

    def all(self) -> list[ApprovalRequest]:
        return self._ask("GET", self._url.with_query("all"), _ApprovalList).approvals

    def open(self) -> list[ApprovalRequest]:
        return self._ask("GET", self._url, _ApprovalList).approvals

    def get(self, approval_id: str) -> ApprovalRequest:
        return self._ask("GET", self._url_of(approval_id), ApprovalRequest)

    def grant(self, approval_id: str, by: str | None = None, *, for_task: bool = False) -> ApprovalRequest:
        body = {"scope": "task" if for_task else "once"}
        return self._ask("POST", self._url_of(approval_id) / "grant", ApprovalRequest, json=body)

    def refuse(self, approval_id: str, by: str | None = None) -> ApprovalRequest:
        return self._ask("POST", self._url_of(approval_id) / "refuse", ApprovalRequest)

    def _url_of(self, approval_id: str) -> URL:
        return self._url.joinpath(quote(approval_id, safe=""), encoded=True)

    def _ask(self, method: str, url: URL, kind: type[T], **body: Any) -> T:
        status, content = run_async(self._send(method, url, body))
        try:
            if status == 200:
                return msgspec.json.decode(content, type=kind)
            reason = msgspec.json.decode(content, type=_Refusal).error.get("message")
        except msgspec.DecodeError:
            reason = "it is not the answer of a toolvet gateway with a policy. Give its address without a server's path"
        raise UsageError(f"the gateway answered HTTP {status}: {one_line(str(reason), 500).removesuffix('.')}.")

    async def _send(self, method: str, url: URL, body: dict[str, Any]) -> tuple[int, bytes]:
        import aiohttp

        try:
            async with start_request(method, url, {"authorization": f"Bearer {self._token}"}, **body) as response:
                return response.status, await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise NoResponseError(f"{redact_url(url)} did not answer: {one_line(str(error)) or 'timed out'}.") from None
