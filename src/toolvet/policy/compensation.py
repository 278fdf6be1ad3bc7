"""Undo a write by sending the compensation that the user declared for it.

A person asks for it, so the rules do not apply. A compensation is sent at most once, only to a tool that agrees with
its pins, and only with arguments that fit the tool's schema.
"""

from collections.abc import Callable

from toolvet.client import connect
from toolvet.config import Config
from toolvet.errors import ToolvetError, UsageError
from toolvet.policy import confinement
from toolvet.policy.case import Tool
from toolvet.policy.judge import Judge
from toolvet.policy.pins import Pins, locked_servers
from toolvet.policy.rulebook import Rulebook
from toolvet.policy.state import State
from toolvet.policy.state.journal import Compensation, Write
from toolvet.schema import UnusableSchema
from toolvet.trace import Trace
from toolvet.trace.policy_events import Decided, Ground
from toolvet.wire import Json, NotSent, Outcome


def pending_compensation(write: Write) -> Compensation:
    """Return the call that undoes a write. Raises `UsageError` if there is none, or if it was already sent."""
    if write.compensation is None:
        raise UsageError(
            f"write {write.id} has no compensation: it was never sent, `policy.tools` declared none for it, "
            "or the declared one needs the write's result, which never came."
        )
    if write.compensated:
        raise UsageError(f"the compensation of write {write.id} was sent already.")
    return write.compensation


async def compensate(
    config: Config, state: State, write_id: int, trace: Trace, *, by: str, tell: Callable[[str], None]
) -> Outcome:
    write = state.journal.get(write_id)
    undo, identity = pending_compensation(write), state.tasks.get(write.task).identity
    judge = Judge(Rulebook(config), state, trace.masker)
    target, launcher = confinement.reach(judge, write.server, identity, None, tell)
    async with connect(target, trace=trace, launcher=launcher) as session:
        _require_fit(judge, write.server, undo, await session.list("tools/list"), session.server_info)
        if not state.journal.mark_compensated(write_id):
            raise UsageError(f"the compensation of write {write_id} was sent already.")
        trace.emit(
            Decided(
                server=write.server,
                effect="allow",
                ground=Ground.PERSON,
                reason=f"{by} compensates write {write_id}",
                policy=judge.rulebook.version,
                method="tools/call",
                name=undo.tool,
                identity=identity,
                task=write.task,
                writes=True,
            )
        )
        outcome = await session.call_tool(undo.tool, undo.arguments)
    if isinstance(outcome, NotSent):
        state.journal.mark_compensated(write_id, False)
    return outcome


def _require_fit(judge: Judge, server: str, undo: Compensation, declarations: list[Json], server_info: Json) -> None:
    config = judge.rulebook.config
    pins = Pins(config, server, judge.masker, locked_servers(config).get(server), judge.state.endorsements.get(server))
    tool = pins.objection_to_version(server_info) or pins.check(declarations).get(undo.tool, "there is no such tool")
    try:
        problem = tool.arguments.problem(undo.arguments) if isinstance(tool, Tool) else tool
    except UnusableSchema as error:
        problem = str(error)
    if problem:
        raise ToolvetError(f"{server}/{undo.tool} was not called: {problem}.")
