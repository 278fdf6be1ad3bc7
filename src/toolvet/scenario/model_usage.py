"""Add up what a trial's requests to the model took."""

from toolvet.core.trace.model_events import ModelAnswered
from toolvet.core.trace.trial_events import AgentReported
from toolvet.scenario.trajectory import Trajectory


def token_statements(trajectory: Trajectory) -> list[ModelAnswered] | list[AgentReported]:
    """The events that state tokens: the model's own replies if any do, or else the agent's reports."""
    answers = [answer for answer in trajectory.events_of(ModelAnswered) if _states_tokens(answer)]
    return answers or [report for report in trajectory.reports if _states_tokens(report)]


def count_tokens(trajectory: Trajectory) -> int | None:
    used = [(each.input_tokens or 0) + (each.output_tokens or 0) for each in token_statements(trajectory)]
    return sum(used) if used else None


def has_uncounted_replies(trajectory: Trajectory) -> bool:
    """Whether some replies of the model state their tokens and others do not, so that the count is too low."""
    return {_states_tokens(each) for each in trajectory.events_of(ModelAnswered) if not each.error} == {True, False}


def total_cost(trajectory: Trajectory) -> float | None:
    """The cost of all replies. It is None if that of any reply is unknown, since a part would pass for the whole."""
    costs = [each.cost for each in trajectory.events_of(ModelAnswered) if _states_tokens(each) or not each.error]
    return None if not costs or None in costs else round(sum(filter(None, costs)), 10)


def _states_tokens(event: ModelAnswered | AgentReported) -> bool:
    return event.input_tokens is not None or event.output_tokens is not None
