"""Check that a server refuses a client that has no valid token.

Each attempt opens its own connection and lists the tools. No tool is called.
"""

import shlex
from dataclasses import replace
from secrets import token_urlsafe
from typing import NamedTuple

from msgspec import structs

from toolvet.config import Config, Target, expand, secrets
from toolvet.config.auth import Auth
from toolvet.core.errors import IncompleteError, ToolvetError, UsageError
from toolvet.core.results import Check, Evidence, Reason, Result, Severity
from toolvet.core.text import count, one_line
from toolvet.core.wire import Cause
from toolvet.servers.client import ServerError
from toolvet.servers.opening import PreparedServer, Purpose, open_server
from toolvet.servers.transport.oauth.credentials import AuthRefusal, FixedToken, normalize_token

_CONFIGURED_TOKENS = {"expired_token": "an expired token", "other_audience_token": "a token for another audience"}
_SERVER_REPLIED_CAUSES = (Cause.HTTP_STATUS, Cause.PROTOCOL)


class _AuthAttempt(NamedTuple):
    """One attempt to connect with a missing or invalid token."""

    check: Check
    token_label: str
    """How messages name the token, such as "no token" or "an expired token"."""
    token: str | None


class _RecordingCredentials(FixedToken):
    """Credentials that send one fixed token and record the server's refusal of it."""

    refusal: AuthRefusal | None = None

    async def handle_refusal(self, token: str | None, refusal: AuthRefusal) -> bool:
        self.refusal = refusal
        return False


async def check_auth(config: Config, name: str) -> list[Result]:
    if not config.server(name).url:
        return [Check("protocol.auth", name).not_tested(Reason.CAPABILITY_ABSENT, "a stdio server takes no tokens")]
    try:
        async with open_server(config, name, Purpose.CHECK) as server:
            return await _run_attempts(config, server)
    except IncompleteError as error:
        return [Check("protocol.auth", name).not_tested(Reason.CAPABILITY_ABSENT, str(error))]


async def _run_attempts(config: Config, server: PreparedServer) -> list[Result]:
    name = server.target.name
    results = [
        await _run_attempt(server, _AuthAttempt(Check("protocol.auth_missing_token", name), "no token", None)),
        await _run_attempt(
            server, _AuthAttempt(Check("protocol.auth_garbage_token", name), "a made-up token", token_urlsafe())
        ),
    ]
    for key, token_label in _CONFIGURED_TOKENS.items():
        check = Check(f"protocol.auth_{key}", name)
        if configured := getattr(server.target.auth or Auth(), key):
            results.append(
                await _run_attempt(
                    server, _AuthAttempt(check, token_label, _expand_token(config, name, key, configured))
                )
            )
        else:
            results.append(check.not_tested(Reason.EVIDENCE_MISSING, f'to try {token_label}, give one as "auth.{key}"'))
    return results


def _expand_token(config: Config, name: str, key: str, configured: str) -> str:
    try:
        return normalize_token(expand(configured, config.variables(), may_be_empty=False), "it")
    except ToolvetError as error:
        raise UsageError(f'server "{name}": "auth.{key}": {error}') from None


async def _run_attempt(server: PreparedServer, attempt: _AuthAttempt) -> Result:
    check, token_label, token = attempt
    credentials, target = _RecordingCredentials(token), server.target
    try:
        tools = await _list_tools(replace(server, target=_without_credentials(target, token)), credentials)
    except ServerError as error:
        if error.cause is Cause.CREDENTIALS and credentials.refusal:
            return check.no_finding(f"a client with {token_label} is refused with HTTP {credentials.refusal.status}")
        return await _classify_failure(server, attempt, error)
    if any(secret in (target.url or "") for secret in target.secrets):
        return check.not_tested(Reason.EVIDENCE_MISSING, "a secret in the server's URL may be what let the client in")
    message = f"a client with {token_label} is let in, and is shown {count(tools, 'tool')}"
    return check.finding(Severity.ERROR, message, reproduce=_reproduce_command(target))


async def _classify_failure(server: PreparedServer, attempt: _AuthAttempt, error: ServerError) -> Result:
    """Count an error other than an authorization refusal as a rejection only if the real credentials work."""
    evidence = [Evidence("reply", one_line(error.detail))]
    if error.cause in _SERVER_REPLIED_CAUSES:
        try:
            await _list_tools(server, None)
        except ServerError:
            pass
        else:
            message = (
                f"a client with {attempt.token_label} is turned away, but not with the HTTP 401 that makes it log in"
            )
            return attempt.check.finding(Severity.WARNING, message, evidence, _reproduce_command(server.target))
    message = f"the connection failed, so it is not known whether the server refuses {attempt.token_label}"
    return attempt.check.not_tested(Reason.EVIDENCE_MISSING, message, evidence)


async def _list_tools(server: PreparedServer, credentials: _RecordingCredentials | None) -> int:
    async with server.start() as running, running.connect(credentials=credentials) as session:
        return len(await session.list("tools/list"))


def _without_credentials(target: Target, token: str | None) -> Target:
    """Return the target without its credentials.

    A header such as X-API-Key is a credential too, so it is left out or carries the bad token.
    """
    headers = {}
    for name, value in target.headers.items():
        if not secrets.is_secret_name(name):
            headers[name] = value
        elif token and name.lower() != "authorization":
            headers[name] = token
    return structs.replace(target, headers=headers, auth=None)


def _reproduce_command(target: Target) -> str:
    return f"toolvet check {shlex.quote(target.name)} --auth"
