"""Check that a server refuses a client that has no valid token.

Each attempt opens its own connection and lists the tools. No tool is called.
"""

import shlex
from secrets import token_urlsafe
from typing import NamedTuple

from msgspec import structs

from toolvet.client import ServerError, connect
from toolvet.config import Config, Target, expand, resolve, secrets
from toolvet.config.auth import Auth
from toolvet.errors import ToolvetError, UsageError
from toolvet.results import Check, Evidence, Reason, Result, Severity
from toolvet.text import count, one_line
from toolvet.transport.oauth.credentials import FixedToken, Refusal, usable
from toolvet.wire import Cause

_SUPPLIED = {"expired_token": "an expired token", "other_audience_token": "a token for another audience"}
_ANSWERED = (Cause.HTTP_STATUS, Cause.PROTOCOL)


class _Attempt(NamedTuple):
    """One attempt to connect with a missing or invalid token."""

    check: Check
    offered: str
    """How messages name the token, such as "no token" or "an expired token"."""
    token: str | None


class _Presented(FixedToken):
    """Credentials that send one fixed token and record the server's refusal of it."""

    refusal: Refusal | None = None

    async def refused(self, token: str | None, refusal: Refusal) -> bool:
        self.refusal = refusal
        return False


async def check_auth(config: Config, name: str) -> list[Result]:
    target = resolve(config, name)
    if not target.url:
        return [Check("protocol.auth", name).not_tested(Reason.CAPABILITY_ABSENT, "a stdio server takes no tokens")]
    results = [
        await _judge(target, _Attempt(Check("protocol.auth_missing_token", name), "no token", None)),
        await _judge(target, _Attempt(Check("protocol.auth_garbage_token", name), "a made-up token", token_urlsafe())),
    ]
    for key, offered in _SUPPLIED.items():
        check = Check(f"protocol.auth_{key}", name)
        if written := getattr(target.auth or Auth(), key):
            results.append(await _judge(target, _Attempt(check, offered, _supplied(config, name, key, written))))
        else:
            results.append(check.not_tested(Reason.EVIDENCE_MISSING, f'to try {offered}, give one as "auth.{key}"'))
    return results


def _supplied(config: Config, name: str, key: str, written: str) -> str:
    try:
        return usable(expand(written, config.variables(), may_be_empty=False), "it")
    except ToolvetError as error:
        raise UsageError(f'server "{name}": "auth.{key}": {error}') from None


async def _judge(target: Target, attempt: _Attempt) -> Result:
    check, offered, token = attempt
    presented = _Presented(token)
    try:
        tools = await _list_tools(_without_credentials(target, token), presented)
    except ServerError as error:
        if error.cause is Cause.CREDENTIALS and presented.refusal:
            return check.no_finding(f"a client with {offered} is refused with HTTP {presented.refusal.status}")
        return await _judge_failure(target, attempt, error)
    if any(secret in (target.url or "") for secret in target.secrets):
        return check.not_tested(Reason.EVIDENCE_MISSING, "a secret in the server's URL may be what let the client in")
    message = f"a client with {offered} is let in, and is shown {count(tools, 'tool')}"
    return check.finding(Severity.ERROR, message, reproduce=_reproduce(target))


async def _judge_failure(target: Target, attempt: _Attempt, error: ServerError) -> Result:
    """Count an error other than an authorization refusal as a rejection only if the real credentials work."""
    evidence = [Evidence("reply", one_line(error.detail))]
    if error.cause in _ANSWERED:
        try:
            await _list_tools(target, None)
        except ServerError:
            pass
        else:
            message = f"a client with {attempt.offered} is turned away, but not with the HTTP 401 that makes it log in"
            return attempt.check.finding(Severity.WARNING, message, evidence, _reproduce(target))
    message = f"the connection failed, so it is not known whether the server refuses {attempt.offered}"
    return attempt.check.not_tested(Reason.EVIDENCE_MISSING, message, evidence)


async def _list_tools(target: Target, credentials: _Presented | None) -> int:
    async with connect(target, credentials=credentials) as session:
        return len(await session.list("tools/list"))


def _without_credentials(target: Target, token: str | None) -> Target:
    """Return the target without its credentials.

    A header such as X-API-Key is a credential too, so it is left out or carries the bad token.
    """
    headers = {}
    for name, value in target.headers.items():
        if not secrets.names_a_secret(name):
            headers[name] = value
        elif token and name.lower() != "authorization":
            headers[name] = token
    return structs.replace(target, headers=headers, auth=None)


def _reproduce(target: Target) -> str:
    return f"toolvet check {shlex.quote(target.name)} --auth"
