"""Show and answer the held calls of a gateway, over its routes for approvers."""

import os
import shlex
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Struct
from yarl import URL

from toolvet.cli import run_async
from toolvet.config import Target
from toolvet.config.auth import Auth, LoginSettings
from toolvet.core.errors import UsageError
from toolvet.core.text import one_line
from toolvet.proxy.policy.connectors import TOKEN_VARIABLE
from toolvet.proxy.policy.state.approvals import ApprovalRequest
from toolvet.servers.client.login import LOGIN_TIMEOUT_S
from toolvet.servers.transport.oauth.browser_login import BrowserLogin, OpenBrowser
from toolvet.servers.transport.oauth.credentials import AuthRefusal, Credentials, FixedToken, normalize_token
from toolvet.servers.transport.oauth.discovery import canonical_resource
from toolvet.servers.transport.oauth.fetch import NoResponseError, redact_url, start_request
from toolvet.servers.transport.oauth.store import GrantFile
from toolvet.servers.transport.oauth.stored_login import StoredLogin
from toolvet.servers.urls import is_secure_url

T = TypeVar("T")

_NOT_A_GATEWAY = "it is not the answer of a toolvet gateway with a policy. Give its address without a server's path"


class _ApprovalList(Struct):
    approvals: list[ApprovalRequest]


class _Refusal(Struct):
    error: dict[str, Any]


class _GatewayResponse(NamedTuple):
    status: int
    content: bytes
    refusal: AuthRefusal


class GatewayApprovals:
    """Has the methods of `ApprovalRequests` that the commands use. The gateway takes `by` from the token."""

    def __init__(self, address: str) -> None:
        if not is_secure_url(address):
            raise UsageError("--url takes the gateway's https:// address, or an http:// address on this machine.")
        self._address = canonical_resource(address).rstrip("/")
        self._url = URL(self._address) / "-/approvals"
        self._login_file = GrantFile("approver", self._address)
        self._login_command = f"toolvet approvals login --url {shlex.quote(self._address)}"

    def log_in(self, browser: OpenBrowser, client: LoginSettings) -> None:
        """Log in at the gateway's issuer, and check that the gateway takes the user for an approver."""
        if not (refusal := run_async(self._send("GET", self._url, None, {})).refusal).resource_metadata:
            raise UsageError(
                f"{self._address} names no issuer to log in at. Give the gateway's address without a server's path. "
                f"If its policy has no `jwt`, set {TOKEN_VARIABLE} to a token from `toolvet tokens issue`."
            )
        target = Target(
            name="gateway",
            url=self._address,
            auth=Auth(login=client),
            timeout_s=LOGIN_TIMEOUT_S,
            start_timeout_s=LOGIN_TIMEOUT_S,
        )
        run_async(BrowserLogin(target, browser, file=self._login_file).handle_refusal(None, refusal))
        self._decode(run_async(self._exchange(self._stored_login(), "GET", self._url, {})), _ApprovalList)

    def log_out(self) -> bool:
        """Delete the stored login. Return False if there was none."""
        return run_async(self._login_file.delete())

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

    def _stored_login(self) -> StoredLogin:
        return StoredLogin(Target(name="gateway", url=self._address), self._login_file, self._login_command)

    def _credentials(self) -> Credentials:
        if token := os.environ.get(TOKEN_VARIABLE, "").strip():
            return FixedToken(normalize_token(token, TOKEN_VARIABLE))
        if self._login_file.read() is None:
            raise UsageError(f"run `{self._login_command}`, or set {TOKEN_VARIABLE} to your token for the gateway.")
        return self._stored_login()

    def _ask(self, method: str, url: URL, kind: type[T], **body: Any) -> T:
        return self._decode(run_async(self._exchange(self._credentials(), method, url, body)), kind)

    def _decode(self, response: _GatewayResponse, kind: type[T]) -> T:
        status = response.status
        is_down = status in (502, 503, 504)  # The gateway drains, or the server in front of it cannot reach it.
        try:
            if status == 200:
                return msgspec.json.decode(response.content, type=kind)
            reason = msgspec.json.decode(response.content, type=_Refusal).error.get("message")
        except msgspec.DecodeError:
            reason = "it is unavailable" if is_down else _NOT_A_GATEWAY
        may_log_in = status == 401 and response.refusal.resource_metadata and os.environ.get(TOKEN_VARIABLE)
        advice = f" Unset {TOKEN_VARIABLE}, and run `{self._login_command}`." if may_log_in else ""
        message = f"the gateway answered HTTP {status}: {one_line(str(reason), 500).removesuffix('.')}.{advice}"
        raise NoResponseError(message) if is_down else UsageError(message)

    async def _exchange(
        self, credentials: Credentials, method: str, url: URL, body: dict[str, Any]
    ) -> _GatewayResponse:
        """Send a request, and send it once more if its token was refused and could be renewed."""
        try:
            response = await self._send(method, url, token := await credentials.token(), body)
            if response.status == 401 and await credentials.handle_refusal(token, response.refusal):
                return await self._send(method, url, await credentials.token(), body)
            return response
        finally:
            await credentials.close()

    async def _send(self, method: str, url: URL, token: str | None, body: dict[str, Any]) -> _GatewayResponse:
        import aiohttp

        headers = {"authorization": f"Bearer {token}"} if token else {}
        try:
            async with start_request(method, url, headers, **body) as response:
                refusal = AuthRefusal.parse(response.status, response.headers.get("WWW-Authenticate", ""))
                return _GatewayResponse(response.status, await response.read(), refusal)
        except (aiohttp.ClientError, OSError) as error:
            raise NoResponseError(f"{redact_url(url)} did not answer: {one_line(str(error)) or 'timed out'}.") from None
