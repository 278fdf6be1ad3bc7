"""Lint a server's declarations and messages.

No lock is needed. Each check is a pure function in a file of its own. Users switch off lint that raises false alarms,
so only three things are errors: a violation of the specification that breaks a caller, an attack on the model, and
exceeding a budget that the user set.
"""

from collections.abc import Iterable, Mapping, Sequence

from toolvet.contract.inventory import Inventory
from toolvet.contract.lint import (
    capabilities,
    declarations,
    framing,
    hidden_instructions,
    hidden_text,
    host_compatibility,
    jsonrpc,
    output_schema,
    progress,
    replies,
    schemas,
    shadowing,
    token_cost,
    unpinned_launcher,
)
from toolvet.contract.lint.subject import Subject
from toolvet.results import Check, Reason, Result
from toolvet.wire import Event

_OF_MESSAGES = (framing, jsonrpc, replies, capabilities, progress)
_OF_DECLARATIONS = (declarations, schemas, output_schema, host_compatibility, hidden_text, hidden_instructions)


def lint(
    server: str,
    inventory: Inventory | None,
    events: Iterable[Event],
    *,
    argv: Sequence[str] = (),
    token_budget: int | None = None,
) -> list[Result]:
    """Run every check that applies to a single server.

    `inventory` is None if the server could not be listed. `argv` is its command as the user wrote it.
    """
    subject = Subject(server, inventory or Inventory(), events)
    results: list[Result] = []
    for checks, possible, lack in (
        (_OF_MESSAGES, bool(subject.received), "The server sent no message."),
        (_OF_DECLARATIONS, inventory is not None, "The server's declarations could not be listed."),
    ):
        for module in checks:
            check = Check(module.NAME, server)
            results += module.check(subject) if possible else [check.not_tested(Reason.EVIDENCE_MISSING, lack)]
    if inventory is not None:
        results.append(token_cost.check(subject, token_budget))
    return results + unpinned_launcher.check(server, argv)


def lint_together(inventories: Mapping[str, Inventory]) -> list[Result]:
    """Run the checks for problems that arise only when one agent uses all of these servers."""
    return shadowing.check([Subject(server, inventory, ()) for server, inventory in inventories.items()])
