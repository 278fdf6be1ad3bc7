"""The stage that writes an exchange into the trace."""

from asyncio import CancelledError

from toolvet.core.trace.events import MessageSent, Party, Unanswered
from toolvet.core.trace.trace import Trace
from toolvet.core.wire import Cause, Context, Delivered, Forward, Message, NotSent, Outcome, Replied, Unknown


class RecordStage:
    """Records each message and its outcome, as seen at the client or at the server."""

    def __init__(self, trace: Trace, *, at: Party, sender: Party = "client") -> None:
        self._trace = trace
        self._at = at
        self._sender = sender
        self._replier: Party = "server" if sender == "client" else "client"
        # The last stage before a server writes to the file first, so that a call that cannot be recorded is not sent.
        self._flush_before_send = at == "server" and sender == "client"

    async def __call__(self, message: Message, context: Context, forward: Forward) -> Outcome:
        self._record_message(message, self._sender, context)
        if self._flush_before_send:
            self._trace.flush()
            context.was_sent = True
        try:
            outcome = await forward(message, context)
        except CancelledError:
            self._record_unanswered(message, Unknown(Cause.CANCELLED, "the caller stopped waiting"), context)
            raise
        if isinstance(outcome, Replied):
            self._record_message(outcome.message, self._replier, context)
        elif not isinstance(outcome, Delivered):
            self._record_unanswered(message, outcome, context)
        return outcome

    def _record_message(self, message: Message, sender: Party, context: Context) -> None:
        self._trace.emit(
            MessageSent(
                at=self._at,
                sender=sender,
                message=message,
                server=context.server,
                session=context.session,
                call=context.call,
                identity=context.identity,
                task=context.task,
            )
        )

    def _record_unanswered(self, message: Message, outcome: NotSent | Unknown, context: Context) -> None:
        self._trace.emit(
            Unanswered(
                at=self._at,
                sender=self._sender,
                id=message.id,
                outcome="not_sent" if isinstance(outcome, NotSent) else "unknown",
                cause=outcome.cause,
                detail=outcome.detail,
                server=context.server,
                session=context.session,
                call=context.call,
            )
        )
