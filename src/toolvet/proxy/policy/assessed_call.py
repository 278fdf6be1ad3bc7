"""What the policy knows about one call while it is enforced, and about the tool that it calls."""

from collections.abc import Collection, Sequence
from decimal import Decimal
from functools import cached_property

from msgspec import Struct

from toolvet.audit.dossier import Observation
from toolvet.config.policy import ToolSettings
from toolvet.core.schema import Validator
from toolvet.core.wire import Json
from toolvet.proxy.policy.arguments import ArgumentValidator
from toolvet.proxy.policy.call import PolicyCall, PolicyDecision
from toolvet.proxy.policy.state.tasks import Task
from toolvet.proxy.policy.writes import appears_read_only
from toolvet.servers.inventory import fingerprint
from toolvet.servers.replies import LockedReply


class PinnedTool:
    """A tool whose declaration agrees with its pins, with what the audit and the lock recorded about it."""

    def __init__(
        self,
        declaration: Json,
        observation: Observation | None = None,
        locked_effects: Collection[str] = (),
        locked_replies: Sequence[LockedReply] = (),
    ) -> None:
        self.declaration = declaration
        self.fingerprint = fingerprint(declaration)
        self.observation = observation
        self.locked_replies = locked_replies
        self.appears_read_only = appears_read_only(declaration, observation, locked_effects)

    @cached_property
    def argument_validator(self) -> ArgumentValidator:
        return ArgumentValidator(self.declaration.get("inputSchema"))

    @cached_property
    def output_validator(self) -> Validator | None:
        schema = self.declaration.get("outputSchema")
        return None if schema is None else Validator(schema)


class AssessedCall(Struct):
    """A call with its task, its tool and the current decision about it."""

    call: PolicyCall
    task: Task
    tool: PinnedTool | None
    facts: ToolSettings
    is_write: bool
    decision: PolicyDecision
    amounts: dict[str, Decimal] | None = None
    """What the call adds to the task's budget totals."""
    write_id: int | None = None
    """The call's entry in the journal of writes, from its admission until its outcome is recorded."""
    outlived_its_proxy: bool = False
    """Whether this is a write that ran on as an MCP task after its proxy had ended, and so may count as unknown."""
    reads_only: bool = False
    """Whether its rule lets the server send only reads during it."""
