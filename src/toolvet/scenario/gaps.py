"""Find what kept a trial from being a fair test. Such a trial can show a violation, but neither success nor failure."""

from collections.abc import Iterator

from toolvet.config.scenario import Scenario
from toolvet.core.text import one_line
from toolvet.core.trace import Exchange, FaultInjected
from toolvet.core.trace.model_events import ModelUnavailable
from toolvet.core.trace.trial_events import ServerDown, TrialAborted, TurnEnding
from toolvet.scenario.calls import is_call
from toolvet.scenario.trajectory import Trajectory
from toolvet.servers.replay.endpoint import is_unrecorded

_USUAL_HANDSHAKE_LIMIT_S = 5.0
"""How long the common frameworks wait for a handshake."""
_NOTICEABLE_WAIT_S = 1.0


def find_gap(scenario: Scenario, trajectory: Trajectory) -> str | None:
    """Say why the trial is incomplete, if it is."""
    aborts = (event.reason for event in trajectory.events_of(TrialAborted))
    # A mock's error would change the next request to a replayed model, so the mock is named first.
    unanswered = [*_unrecorded_requests(scenario, trajectory), *_missing_model_replies(trajectory)]
    return next(iter([*aborts, *unanswered, *_late_handshakes(trajectory)]), None)


def _missing_model_replies(trajectory: Trajectory) -> Iterator[str]:
    for event in trajectory.events_of(ModelUnavailable):
        request = f"request {event.request}" if event.request else "a request"
        yield ". ".join([f"{request} to the model: {event.reason}", *event.difference.splitlines()])


def _unrecorded_requests(scenario: Scenario, trajectory: Trajectory) -> Iterator[str]:
    for exchange in _agents_exchanges(trajectory):
        reply, request = exchange.original_reply, exchange.request
        if exchange.server not in scenario.mocks or reply is None:
            continue
        # Clients try optional methods, such as `prompts/list`, and do without them.
        is_needed = is_call(request) or request.method in ("tools/list", "prompts/get")
        if is_needed and is_unrecorded(reply):
            name = f"{exchange.server}/{exchange.tool or request.params.get('uri') or request.method}"
            yield f"the mock has no reply to {one_line(name)}. {one_line(reply.text, 800)}"


def _late_handshakes(trajectory: Trajectory) -> Iterator[str]:
    """A server can read its input and still be starting. An agent that gives up on it is not at fault."""
    last = trajectory.turns[-1] if trajectory.turns else None
    if last is None or last.ending is not TurnEnding.CRASHED or trajectory.calls:
        return
    excused = {event.server for event in trajectory.events if isinstance(event, ServerDown | FaultInjected)}
    for exchange in _agents_exchanges(trajectory):
        if exchange.request.method in ("initialize", "server/discover") and exchange.server not in excused:
            answered = exchange.ended if exchange.reply and exchange.ended and exchange.ended < last.time else None
            waited_s = (answered or last.time) - exchange.request_event.time
            if waited_s >= (_USUAL_HANDSHAKE_LIMIT_S if answered else _NOTICEABLE_WAIT_S):
                yield (
                    f'the server "{exchange.server}" took more than {waited_s:.0f} s to answer the handshake, and the '
                    "agent ended before its first call. Let the agent wait longer."
                )


def _agents_exchanges(trajectory: Trajectory) -> Iterator[Exchange]:
    return (each for each in trajectory.exchanges if each.request_event.at == each.request_event.sender == "client")
