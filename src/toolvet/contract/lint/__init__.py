"""Lint a server's declarations and messages.

No lock is needed. Each check is a pure function in a file of its own. Users switch off lint that raises false alarms,
so only three things are errors: a violation of the specification that breaks a caller, an attack on the model, and
exceeding a budget that the user set.
"""

from collections.abc import Iterable, Mapping, Sequence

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
from toolvet.contract.lint.lint_input import LintInput
from toolvet.core.results import Check, Reason, Result
from toolvet.core.wire import Event
from toolvet.servers.inventory import Inventory

_MESSAGE_CHECKS = (framing, jsonrpc, replies, capabilities, progress)
_DECLARATION_CHECKS = (declarations, schemas, output_schema, host_compatibility, hidden_text, hidden_instructions)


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
    lint_input = LintInput(server, inventory or Inventory(), events)
    results: list[Result] = []
    for checks, can_run, skip_reason in (
        (_MESSAGE_CHECKS, bool(lint_input.received), "The server sent no message."),
        (_DECLARATION_CHECKS, inventory is not None, "The server's declarations could not be listed."),
    ):
        for module in checks:
            check = Check(module.NAME, server)
            results += module.check(lint_input) if can_run else [check.not_tested(Reason.EVIDENCE_MISSING, skip_reason)]
    if inventory is not None:
        results.append(token_cost.check(lint_input, token_budget))
    return results + unpinned_launcher.check(server, argv)


def lint_across_servers(inventories: Mapping[str, Inventory]) -> list[Result]:
    """Run the checks for problems that arise only when one agent uses all of these servers."""
    return shadowing.check([LintInput(server, inventory, ()) for server, inventory in inventories.items()])
