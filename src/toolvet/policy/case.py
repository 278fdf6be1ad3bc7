"""What the policy knows about one call while it is enforced, and about the tool that it calls."""

from collections.abc import Collection, Sequence
from decimal import Decimal
from functools import cached_property

from msgspec import Struct

from toolvet.config.policy import ToolFacts
from toolvet.contract import fingerprint
from toolvet.contract.replies import Reply
from toolvet.dossier import Effect, Observation
from toolvet.policy.arguments import ArgumentCheck
from toolvet.policy.call import Call, Verdict
from toolvet.policy.state.tasks import Task
from toolvet.schema import Validator
from toolvet.wire import Json
from toolvet.wire.hints import Hints

CHANGES = frozenset({Effect.WRITE, Effect.DELETE})


class Tool:
    """A tool whose declaration agrees with its pins, with what the audit and the lock recorded about it."""

    def __init__(
        self,
        declaration: Json,
        audited: Observation | None = None,
        locked_effects: Collection[str] = (),
        locked_replies: Sequence[Reply] = (),
    ) -> None:
        self.declaration = declaration
        self.fingerprint = fingerprint(declaration)
        self.audited = audited
        self.locked_replies = locked_replies
        seen = {*locked_effects, *(audited.effects if audited else ())}
        self.only_reads = Hints.of(declaration).read_only and CHANGES.isdisjoint(seen)
        """The tool is declared read-only and was never seen to write. Its calls still need an allowing rule."""

    @cached_property
    def arguments(self) -> ArgumentCheck:
        return ArgumentCheck(self.declaration.get("inputSchema"))

    @cached_property
    def output(self) -> Validator | None:
        schema = self.declaration.get("outputSchema")
        return None if schema is None else Validator(schema)


class Case(Struct):
    """A call with its task, its tool and the current decision about it."""

    call: Call
    task: Task
    tool: Tool | None
    facts: ToolFacts
    writes: bool
    verdict: Verdict
    amounts: dict[str, Decimal] | None = None
    """What the call adds to the task's budget totals."""
    write_id: int | None = None
    """The call's entry in the journal of writes, from its admission until its outcome is recorded."""
