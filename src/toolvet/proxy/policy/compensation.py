"""Undo a write by sending the compensation that the user declared for it.

A person asks for it, so no rule applies but the base policy's denials. A compensation is sent at most once, only to a
tool that agrees with its pins, and only with arguments that fit the tool's schema.
"""

from collections.abc import Callable

from toolvet.config import Config
from toolvet.core.errors import ToolvetError, UsageError
from toolvet.core.schema import UnusableSchema
from toolvet.core.trace import Notice, Trace
from toolvet.core.trace.policy_events import DecisionGround, PolicyDecided
from toolvet.core.wire import Json, NotSent, Outcome
from toolvet.proxy.edits.gate import EditGate
from toolvet.proxy.policy import confinement
from toolvet.proxy.policy.assessed_call import PinnedTool
from toolvet.proxy.policy.call import PolicyCall
from toolvet.proxy.policy.compiled import CompiledPolicy
from toolvet.proxy.policy.engine import PolicyEngine
from toolvet.proxy.policy.pins import Pins, locked_servers
from toolvet.proxy.policy.state import PolicyState
from toolvet.proxy.policy.state.journal import Compensation, JournalEntry
from toolvet.servers.opening import Purpose, open_server


def pending_compensation(write: JournalEntry) -> Compensation:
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
    config: Config, state: PolicyState, write_id: int, trace: Trace, *, by: str, warn: Callable[[str], None]
) -> Outcome:
    write = state.journal.get(write_id)
    undo, identity = pending_compensation(write), state.tasks.get(write.task).identity

    def notify(topic: str, text: str) -> None:
        trace.emit(Notice(topic=topic, text=text))
        warn(trace.masker.text(text))

    edits = EditGate(config, notify)
    engine = PolicyEngine(CompiledPolicy(edits.admit(config)), state, trace.masker)
    base = engine.policy.decide_by_base(PolicyCall(write.server, "tool", undo.tool, undo.arguments, identity))
    if base.effect == "deny":
        raise ToolvetError(f'{write.server}/{undo.tool} was not called: {base.reason} (rule "{base.rule}").')
    options = confinement.serving_options(engine, write.server, identity, None, edits, notify, trace)
    async with (
        open_server(config, write.server, Purpose.SERVE, options) as server,
        server.start() as running,
        running.connect(trace) as session,
    ):
        _validate_compensation(engine, write.server, undo, await session.list("tools/list"), session.server_info)
        if not state.journal.mark_compensated(write_id):
            raise UsageError(f"the compensation of write {write_id} was sent already.")
        trace.emit(
            PolicyDecided(
                server=write.server,
                effect="allow",
                ground=DecisionGround.PERSON,
                reason=f"{by} compensates write {write_id}",
                policy=engine.policy.version,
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


def _validate_compensation(
    engine: PolicyEngine, server: str, undo: Compensation, declarations: list[Json], server_info: Json
) -> None:
    config = engine.policy.config
    pins = Pins(
        config, server, engine.masker, locked_servers(config).get(server), engine.state.dossier_approvals.get(server)
    )
    tool = pins.version_mismatch(server_info) or pins.check(declarations).get(undo.tool, "there is no such tool")
    try:
        problem = tool.argument_validator.find_problem(undo.arguments) if isinstance(tool, PinnedTool) else tool
    except UnusableSchema as error:
        problem = str(error)
    if problem:
        raise ToolvetError(f"{server}/{undo.tool} was not called: {problem}.")
