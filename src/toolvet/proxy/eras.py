"""Explain the error when client and server use different protocol eras. The proxy does not translate between them.

The error keeps the server's code and data, so a client that knows both eras still falls back by itself.
"""

from collections.abc import Awaitable

from msgspec import structs

from toolvet.core.timeouts import wait_for
from toolvet.core.wire import Cause, Context, Forward, Message, MessageKind, NotSent, Outcome, Replied
from toolvet.core.wire import revisions as spec
from toolvet.servers.client.failure import explain_failure

_PROBE_TIMEOUT_S = 3.0
# What legacy servers answer to a request that came with no handshake.
_NOT_INITIALIZED = (spec.INVALID_REQUEST, spec.METHOD_NOT_FOUND, spec.INVALID_PARAMS, -32000, -32002)
_NEEDS_HANDSHAKE = f"speaks only the revisions that open with `initialize` (up to {spec.LEGACY[-1]})"
_HAS_NO_HANDSHAKE = f"speaks only the revisions that have no `initialize` (from {spec.MODERN[0]})"


class ExplainEraMismatch:
    """A stage that explains errors caused by an era mismatch, until the eras are known to agree."""

    def __init__(self) -> None:
        self._eras_agree = False

    def __call__(self, message: Message, context: Context, forward: Forward) -> Awaitable[Outcome]:
        if self._eras_agree or message.kind is not MessageKind.REQUEST:
            return forward(message, context)
        return self._forward_and_explain(message, context, forward)

    async def _forward_and_explain(self, request: Message, context: Context, forward: Forward) -> Outcome:
        outcome = await forward(request, context)
        if isinstance(outcome, Replied) and outcome.message.error is None:
            self._eras_agree = True
        elif request.method == "initialize" and _rejects_handshake(outcome):
            return _mismatch_reply(request, outcome, f'server "{context.server}" {_HAS_NO_HANDSHAKE}')
        elif await self._lacks_modern_era(request, outcome, context, forward):
            return _mismatch_reply(request, outcome, f'server "{context.server}" {_NEEDS_HANDSHAKE}')
        return outcome

    async def _lacks_modern_era(self, request: Message, outcome: Outcome, context: Context, forward: Forward) -> bool:
        """Whether a modern request failed because the server speaks only legacy revisions.

        A modern server can give the same errors, so this probes it with `server/discover`. If the client sent that
        request itself, its reply is left unchanged.
        """
        if not (spec.is_modern(request) and request.method != "server/discover" and _requires_handshake(outcome)):
            return False
        meta = {spec.META_VERSION: spec.MODERN[-1], spec.META_CAPABILITIES: {}}
        probe = Message.request(f"toolvet-{context.call}-era", "server/discover", {"_meta": meta})
        probe_context = structs.replace(context, call=f"{context.call}-era", headers=None, related=None)
        try:
            legacy_only = _requires_handshake(await wait_for(forward(probe, probe_context), _PROBE_TIMEOUT_S))
        except TimeoutError:
            legacy_only = False
        self._eras_agree = not legacy_only
        return legacy_only


def _requires_handshake(outcome: Outcome) -> bool:
    if isinstance(outcome, Replied):
        return (outcome.message.error or {}).get("code") in _NOT_INITIALIZED
    return isinstance(outcome, NotSent) and outcome.cause is Cause.HTTP_STATUS and _status(outcome) == 400


def _rejects_handshake(outcome: Outcome) -> bool:
    if not isinstance(outcome, Replied):
        return False
    code = (outcome.message.error or {}).get("code")
    reply_text = outcome.message.raw.decode(errors="replace")
    return code in (spec.METHOD_NOT_FOUND, spec.HEADER_MISMATCH) or any(
        marker in reply_text
        for marker in (*spec.MODERN, spec.META_VERSION)
        if code == spec.UNSUPPORTED_VERSION or "/" in marker
    )


def _status(outcome: Outcome) -> int | None:
    return outcome.delivery.status if outcome.delivery else None


def _mismatch_reply(request: Message, outcome: Outcome, explanation: str) -> Replied:
    error = (outcome.message.error if isinstance(outcome, Replied) else None) or {}
    text = (
        f"{explanation}, and this client speaks the other protocol era. toolvet does not translate between eras: "
        f"use a client and a server that share a revision. The server said: {explain_failure(outcome)[1]}"
    )
    delivery = outcome.delivery and structs.replace(outcome.delivery, body=None, headers=())
    return Replied(request.error_reply(error.get("code", spec.INVALID_REQUEST), text, error.get("data")), delivery)
