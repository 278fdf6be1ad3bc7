"""Follow one request to its final reply, through `input_required` rounds and the polling of a task."""

import asyncio

from toolvet.core.text import one_line
from toolvet.core.wire import Cause, Json, Message, NotSent, Outcome, Replied, Unknown, as_object
from toolvet.core.wire import revisions as spec
from toolvet.servers.client.channel import Channel

MAX_ROUNDS = 32
MAX_TIMEOUTS = 20
_POLL_RANGE_S = (0.02, 5.0)
_CANCEL_TIMEOUT_S = 2.0


class _UnsupportedInputError(Exception):
    """The server asked for input of a kind that the client has no answer for."""


class LogicalCall:
    """One logical call, which may take several JSON-RPC requests."""

    def __init__(self, channel: Channel, revision: str, meta: Json) -> None:
        """`meta` is added to the `_meta` of each round. A progress token in it does not extend the timeout."""
        self.context = channel.new_context()
        self._channel = channel
        self._revision = revision
        self._meta = meta
        self._task: Json | None = None

    async def run(self, method: str, params: Json, timeout_s: float) -> Outcome:
        """Run the call. Progress that it asked for restarts the timeout, up to `MAX_TIMEOUTS` of them in all."""
        now = asyncio.get_running_loop().time
        started, timeout = now(), asyncio.timeout(timeout_s)
        token, limit_s = as_object(params.get("_meta")).get("progressToken"), timeout_s * MAX_TIMEOUTS

        def restart_timeout(message: Message) -> None:
            is_progress = token is not None and message.method == "notifications/progress"
            if (
                is_progress
                and message.params.get("progressToken") == token
                and timeout.when()
                and not timeout.expired()
            ):
                timeout.reschedule(min(now() + timeout_s, started + limit_s))

        try:
            async with timeout:
                self._channel.call_timeouts.add(timeout)
                with self._channel.listening(restart_timeout):
                    outcome = await self._run_rounds(method, params)
        except TimeoutError:
            return self._channel.timeout_outcome(limit_s if now() - started >= limit_s else timeout_s)
        except _UnsupportedInputError as error:
            return Unknown(
                Cause.PROTOCOL, f"the server asks for {one_line(str(error))}, which this client does not offer"
            )
        finally:
            self._channel.call_timeouts.discard(timeout)
            if self._task is not None:
                await self._send("tasks/cancel", self._task, _CANCEL_TIMEOUT_S)
        return outcome

    async def _send(self, method: str, params: Json, timeout_s: float | None = None) -> Outcome:
        return await self._channel.send(
            self._channel.build_request(method, params, self._revision), timeout_s, self.context
        )

    async def _run_rounds(self, method: str, params: Json) -> Outcome:
        follow_up: Json = {}
        if self._meta:
            params = params | {"_meta": self._meta | as_object(params.get("_meta"))}
        for _ in range(MAX_ROUNDS):
            outcome = await self._send(method, params | follow_up)
            if not isinstance(outcome, Replied):
                return _not_sent_to_unknown(outcome) if follow_up else outcome
            result = outcome.message.result
            if result.get("resultType") == "task" or ("task" in params and "taskId" in as_object(result.get("task"))):
                return _not_sent_to_unknown(await self._follow_task(outcome.message))
            if result.get("resultType") != "input_required":
                return outcome
            follow_up = await self._answer_input_requests(result) if result.get("inputRequests") else {}
            if "requestState" in result:
                follow_up["requestState"] = result["requestState"]
        return Unknown(Cause.LIMIT, f"the server still asks for input after the limit of {MAX_ROUNDS} rounds")

    async def _answer_input_requests(self, result: Json) -> Json:
        responses = {}
        for key, request in as_object(result.get("inputRequests")).items():
            method = str(as_object(request).get("method"))
            responses[key] = await self._channel.answer(method, as_object(as_object(request).get("params")))
            if responses[key] is None:
                raise _UnsupportedInputError(method)
        return {"inputResponses": responses}

    async def _follow_task(self, created: Message) -> Outcome:
        self._task = task = {"taskId": as_object(created.result.get("task", created.result)).get("taskId")}
        # In legacy revisions one request waits for the result, and the server's own requests arrive meanwhile.
        outcome = await (
            self._poll(task, created) if self._revision in spec.MODERN else self._send("tasks/result", task)
        )
        self._task = None
        return outcome

    async def _poll(self, task: Json, created: Message) -> Outcome:
        while True:
            outcome = await self._send("tasks/get", task)
            if not isinstance(outcome, Replied) or outcome.message.error is not None:
                return outcome
            state = outcome.message.result
            match state.get("status"):
                case "completed":
                    return Replied(created.reply(as_object(state.get("result"))))
                case "failed":
                    error = as_object(state.get("error"))
                    return Replied(
                        created.error_reply(error.get("code", spec.INTERNAL_ERROR), error.get("message", ""))
                    )
                case "cancelled":
                    return Unknown(Cause.CANCELLED, "the server cancelled the task")
                case "input_required":
                    await self._send("tasks/update", task | await self._answer_input_requests(state))
            await asyncio.sleep(_poll_interval_s(state))


def _poll_interval_s(state: Json) -> float:
    shortest, longest = _POLL_RANGE_S
    interval_ms = state.get("pollIntervalMs")
    return min(max(interval_ms / 1000, shortest), longest) if isinstance(interval_ms, int | float) else 0.5


def _not_sent_to_unknown(outcome: Outcome) -> Outcome:
    """Turn "not sent" into "unknown" for a later step of a call, because the server has already begun the call."""
    return Unknown(outcome.cause, outcome.detail) if isinstance(outcome, NotSent) else outcome
