"""Turn the outcome of a request into the reply that the client receives.

A call that got no reply is answered with an error that says whether it may have run. The error codes lie outside the
reserved range, so that no SDK mistakes them for a timeout and repeats the call.
"""

import asyncio
from collections.abc import AsyncIterator

from toolvet.core.wire import Cause, Delivered, Delivery, Message, MessageKind, NotSent, Outcome, Replied, Unknown

NOT_SENT = -31001
OUTCOME_UNKNOWN = -31002
DEFAULT_DELIVERY = Delivery()
_DRIP_PIECES = 20


def reply_for(request: Message, outcome: Outcome) -> Message | None:
    """Return the message to send to the client for this outcome, or None if nothing is to be sent."""
    if isinstance(outcome, Replied):
        return outcome.message
    if (
        isinstance(outcome, Delivered)
        or outcome.cause is Cause.CANCELLED
        or (outcome.delivery or DEFAULT_DELIVERY).silent
    ):
        return None
    if request.kind is MessageKind.BATCH:
        errors = [failure_reply(each, outcome).body for each in request.elements() if each.kind is MessageKind.REQUEST]
        return Message.of(errors) if errors else None
    return failure_reply(request, outcome) if request.kind is MessageKind.REQUEST else None


def failure_reply(request: Message, outcome: NotSent | Unknown) -> Message:
    if isinstance(outcome, NotSent):
        code, state, text = NOT_SENT, "not_sent", "The request was not carried out"
    else:
        code, state, text = OUTCOME_UNKNOWN, "unknown", "The outcome is unknown, and the request may have taken effect"
    return request.error_reply(code, f"{text}: {outcome.detail}", {"outcome": state, "cause": outcome.cause.value})


async def drip(data: bytes, seconds: float) -> AsyncIterator[bytes]:
    """Yield `data` in pieces, spread evenly over `seconds`."""
    starts = range(0, len(data), len(data) // _DRIP_PIECES + 1)
    for start in starts:
        await asyncio.sleep(seconds / len(starts))
        yield data[start : start + starts.step]
