"""The tool runs, and its reply breaks off in mid-message, so that no parser can read it."""

from toolvet.faults.base import Hit, Injection
from toolvet.wire import Message, Outcome, Replied


class InvalidJson(Injection, frozen=True):
    async def strike(self, hit: Hit) -> Outcome:
        outcome = await hit.forward()
        if not isinstance(outcome, Replied):
            return outcome
        hit.record("the reply is not valid JSON")
        # Cut between characters: the fault is in the JSON, not in the encoding.
        text = outcome.message.raw.decode(errors="replace").strip()
        return Replied(Message.parse(text[: len(text) * 2 // 3].encode()), outcome.delivery)
