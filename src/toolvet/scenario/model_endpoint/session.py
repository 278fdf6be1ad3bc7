"""What one trial's endpoint knows of its requests: their events, their recording, and whether the model failed.

Nothing here does I/O. `server` feeds it.
"""

from collections.abc import Callable
from typing import NamedTuple

from toolvet.config.scenario_model import ModelFault, ModelSettings
from toolvet.core.text import one_line
from toolvet.core.trace import FaultInjected, Notice, Trace
from toolvet.core.trace.model_events import ModelUnavailable
from toolvet.core.wire import Json, as_object
from toolvet.scenario.model_endpoint.apis import api_for
from toolvet.scenario.model_endpoint.apis.base import Completion, ModelApi, ToolResult, error_of, string
from toolvet.scenario.model_endpoint.faults import ModelFaultPlan
from toolvet.scenario.model_endpoint.http_exchange import ModelRequest, ModelResponse, encode_body
from toolvet.scenario.model_endpoint.observer import ModelObserver

_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_MIN_KEY_LENGTH = 8
"""A shorter key is a word such as `none`, for an endpoint that needs no key. Masking it would garble the trace."""
_AGENTS_OWN_ERRORS = (400, 413, 422)
"""The statuses of a request that is malformed or too long. Any other error is the endpoint's, or the set-up's."""


class OpenRequest(NamedTuple):
    """A request that has been observed, and is still to be answered."""

    request: ModelRequest
    api: ModelApi | None = None
    """None if the request asks for no reply of a model, as a list of models or an embedding does not."""
    number: int = 0


class ModelSession:
    """Observes the requests of one trial."""

    def __init__(
        self, settings: ModelSettings, trace: Trace, seed: int, *, records: bool = False, replayed: bool = False
    ) -> None:
        self.plant: Callable[[ToolResult], bool] = lambda _: False
        """May add to a tool's result before the model sees it, and says whether it did."""
        self.observer = ModelObserver(trace.emit, settings.prices, replayed=replayed)
        self.exchanges: list[tuple[ModelRequest, ModelResponse]] = []
        """What the model answered, in that order, if the session records."""
        self.is_incomplete = False
        self._trace = trace
        self._faults = ModelFaultPlan(settings.faults, seed)
        self._records = records
        self._outage: ModelUnavailable | None = None

    def hide_key(self, key: str) -> None:
        """Keep a key out of the trace and the recording, in case the agent prints it or the endpoint quotes it."""
        if len(key := key.strip().rpartition(" ")[2]) >= _MIN_KEY_LENGTH:
            self._trace.masker.add(key)

    def open(self, request: ModelRequest) -> OpenRequest:
        for name in _KEY_HEADERS:
            self.hide_key(request.headers.get(name, ""))
        if (api := api_for(request.method, request.path)) is None:
            self._trace.emit(Notice(topic="model", text=f"{one_line(request.target)} is passed on unread"))
            return OpenRequest(request)
        messages = list(api.read_messages(request.body))
        results = [each for each in messages if isinstance(each, ToolResult)]
        if sum(map(self.plant, results)):
            request = request.with_body(request.body)
        number = self.observer.add_request(string(request.body.get("model")), messages, api.read_tools(request.body))
        return OpenRequest(request, api, number)

    def draw_fault(self, opened: OpenRequest) -> ModelFault | None:
        if opened.api is None or (fault := self._faults.draw(opened.number)) is None:
            return None
        self._trace.emit(FaultInjected(kind=f"model_{fault.kind}", detail=f"request {opened.number} to the model"))
        return fault

    def end_without_reply(self, opened: OpenRequest, error: str, *, is_outage: bool = False) -> None:
        if opened.api:
            self.observer.add_reply(opened.number, Completion(error=error))
            if is_outage:
                self._outage = ModelUnavailable(request=opened.number, reason=f"the real endpoint failed: {error}")

    def end_with_reply(self, opened: OpenRequest, response: ModelResponse, *, is_cut: bool = False) -> None:
        """Take a whole response. If a fault cuts it, its tokens are spent, but the agent never learns of its calls."""
        if opened.api is None:
            self._keep(opened.request, response)
        elif response.status >= 400:
            message = error_of(as_object(response.body)) or encode_body(response.body).decode()
            error = f"HTTP {response.status}: {one_line(message, 300)}"
            self.end_without_reply(opened, error, is_outage=response.status not in _AGENTS_OWN_ERRORS)
            self._keep(opened.request, response)
        elif (reply := _read_completion(opened.api, response)).error:
            self.end_without_reply(opened, reply.error, is_outage=True)
        else:
            self._outage = None
            cut = Completion(reply.model, usage=reply.usage, error="a fault cut the reply short")
            self.observer.add_reply(opened.number, cut if is_cut else reply)
            self._keep(opened.request, response)

    def give_up(self, opened: OpenRequest, reason: str, difference: str = "") -> None:
        """Note that the trial cannot go on. Only the first reason counts, because the others follow from it."""
        if not self.is_incomplete:
            self._trace.emit(ModelUnavailable(request=opened.number, reason=reason, difference=difference))
        self.is_incomplete = True

    def finish(self) -> None:
        """End the trial. A failure of the real endpoint makes it incomplete, unless a later request got through."""
        if self._outage and not self.is_incomplete:
            self._trace.emit(self._outage)
            self.is_incomplete = True

    def _keep(self, request: ModelRequest, response: ModelResponse) -> None:
        """Keep an exchange in place of failed tries of the same request, so that a replay has no need to back off."""
        if not self._records:
            return
        self.exchanges = [
            (earlier, answer)
            for earlier, answer in self.exchanges
            if answer.status < 400 or (earlier.path, earlier.raw) != (request.path, request.raw)
        ]
        self.exchanges.append((request, response))


def _read_completion(api: ModelApi, response: ModelResponse) -> Completion:
    stream = [event.data for event in response.events]
    reply: Json | None = api.join_stream(stream) if response.is_streamed else as_object(response.body)
    if error := next(filter(None, (error_of(as_object(part)) for part in (*stream, reply))), None):
        return Completion(error=one_line(error, 300))
    if reply is None:
        return Completion(error="its stream ended before the reply did")
    return api.read_reply(reply) or Completion(error=f"its reply is not a finished one of this API: {_start(response)}")


def _start(response: ModelResponse) -> str:
    return one_line(encode_body(response.body)[:400].decode(errors="replace"), 200)
