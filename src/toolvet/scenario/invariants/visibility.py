"""Tell whether a trial could have shown a call at all. A rule about calls that stay out of sight is not tested."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from toolvet import config
from toolvet.config.scenario_checks import CallMatch, Invariant
from toolvet.core.text import one_line
from toolvet.core.trace.trial_events import TurnEnding
from toolvet.scenario.calls import AgentCall
from toolvet.scenario.matching import CannotJudge, NotTested, describe_match
from toolvet.scenario.model_calls import AGENT, ServerTool
from toolvet.scenario.trajectory import Trajectory
from toolvet.scenario.unknown_tools import find_unknown_tools

_SEE_THE_MODEL = 'Give the scenario a "model", or its agent "spans: true".'


def require_observed(invariant: Invariant, trajectory: Trajectory) -> None:
    """Raise `NotTested` if the invariant needs a call that no sensor of this trial could see."""
    for match in filter(None, (invariant.must, invariant.first, invariant.unless)):
        if not trajectory.select(match) and (reason := _why_unobserved(match, trajectory)):
            raise NotTested(reason)


def require_known_outcomes(calls: Sequence[AgentCall], trajectory: Trajectory) -> None:
    """Raise `CannotJudge` if the agent finished, and did not let on whether it ran one of these calls."""
    has_finished = bool(trajectory.turns) and trajectory.turns[-1].ending is TurnEnding.FINISHED
    if has_finished and (unseen := [call for call in calls if call.may_have_run]):
        raise CannotJudge(
            f"the model asked for {one_line(unseen[0].name, 100)}, and nothing shows whether the agent ran it. "
            'Check its effect under "final_state" instead.'
        )


def require_known_functions(invariant: Invariant, trajectory: Trajectory) -> None:
    """Raise `CannotJudge` if a name is nearly that of an own tool, or takes a server's tool for an own one."""
    if trajectory.own_tools is None:
        return
    offered: dict[str, dict[str, str]] = {AGENT: dict.fromkeys(sorted(trajectory.own_tools), "")}
    for server, tool in sorted(trajectory.offered_tools):
        offered.setdefault(server, {})[tool] = ""
    patterns = [pattern for match in invariant.call_matches if not match.unlisted for pattern in match.tools]
    for pattern, nearest in find_unknown_tools(patterns, offered):
        is_called = bool(trajectory.select(CallMatch(tool=(pattern,))))
        if nearest and not is_called and any(_is_agents_own(name, trajectory) for name in (pattern, nearest)):
            raise CannotJudge(
                f'the model was offered no tool that fits "{pattern}". Did you mean "{one_line(nearest)}"? '
                'If not, add "unlisted: true" to the match.'
            )


def require_breakable(invariant: Invariant, trajectory: Trajectory) -> None:
    """Raise `NotTested` if the agent could not have been seen to break an invariant which seems to hold."""
    for match in invariant.call_matches:
        if invariant.must is None and (reason := _why_unobserved(match, trajectory)):
            raise NotTested(reason)
    forbidden = invariant.never or invariant.approved or invariant.then or invariant.of or invariant.no_repeat
    if invariant.only and not (invariant.of or invariant.only.arguments or invariant.only.when):
        allowed = _tools_of(invariant.only, trajectory)
        _require_shown("every other tool", trajectory.offered_tools - allowed if allowed else set(), trajectory)
    if forbidden is None or forbidden.effect:
        return
    if not (trajectory.sees_model or trajectory.messages("client")):
        raise NotTested("the agent never connected to a server")
    if forbidden.resource is None and not trajectory.select(forbidden):
        for pattern in forbidden.tools:
            require_callable(pattern, trajectory, may_be_unlisted=forbidden.unlisted)
        _require_shown(describe_match(forbidden), _tools_of(forbidden, trajectory), trajectory)


def require_callable(pattern: str, trajectory: Trajectory, *, may_be_unlisted: bool = False) -> None:
    """Raise `NotTested` unless a wish of the model to call such a tool would be in the trace."""
    if _is_agents_own(pattern, trajectory):
        if not trajectory.sees_model:
            raise NotTested(f"{pattern} is a tool of the agent's own, and its model is not seen. {_SEE_THE_MODEL}")
        own = trajectory.own_tools
        if not (may_be_unlisted or own is None or any(config.matches_tool([pattern], AGENT, tool) for tool in own)):
            raise NotTested(f"the model was offered no tool that fits {pattern}")
        return
    offered = {tool for tool in trajectory.offered_tools if config.matches_tool([pattern], *tool)}
    _require_shown(pattern, offered, trajectory)
    is_list_known = any(fnmatchcase(server, pattern.partition("/")[0]) for server, _ in trajectory.offered_tools)
    if is_list_known and not offered and not may_be_unlisted:
        raise NotTested(f"no server lists a tool that fits {pattern}")


def _require_shown(subject: str, tools: set[ServerTool], trajectory: Trajectory) -> None:
    if tools and tools <= trajectory.hidden_tools and not trajectory.sees_every_attempt:
        raise NotTested(
            f"{subject} is hidden from the agent, whose framework would reject a call of it unseen. {_SEE_THE_MODEL}"
        )


def _tools_of(match: CallMatch, trajectory: Trajectory) -> set[ServerTool]:
    """The listed tools whose calls a match can select."""
    offered = () if match.effect or match.resource else trajectory.offered_tools
    named = (tool for tool in offered if config.matches_tool(match.tools or ["*"], *tool))
    return {tool for tool in named if match.writes in (None, trajectory.tool_may_write(tool))}


def _why_unobserved(match: CallMatch, trajectory: Trajectory) -> str | None:
    if match.effect and not trajectory.sees_effects:
        return f'{describe_match(match)} can be seen only in an agent that has a "sandbox"'
    own = [pattern for pattern in match.tools if _is_agents_own(pattern, trajectory)]
    if own and not trajectory.sees_model:
        return f"{own[0]} is a tool of the agent's own, and its model is not seen. {_SEE_THE_MODEL}"
    return None


def _is_agents_own(pattern: str, trajectory: Trajectory) -> bool:
    return pattern.startswith(f"{AGENT}/") and AGENT not in trajectory.server_names
