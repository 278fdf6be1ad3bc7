"""The tool runs, and its reply breaks off in mid-message, so that no parser can read it."""

from toolvet.core.wire import Message, Outcome, Replied
from toolvet.proxy.faults.base import ChosenRequest, FaultKind


class InvalidJson(FaultKind, frozen=True):
    async def inject(self, chosen: ChosenRequest) -> Outcome:
        outcome = await chosen.forward()
        if not isinstance(outcome, Replied):
            return outcome
        chosen.record("the reply is not valid JSON")
        # Cut between characters: the fault is in the JSON, not in the encoding.
        text = outcome.message.raw.decode(errors="replace").strip()
        return Replied(Message.parse(text[: len(text) * 2 // 3].encode()), outcome.delivery)
