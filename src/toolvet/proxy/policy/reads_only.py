"""Decide when a rule with `reads_only` can be enforced, and for which tools to propose one."""

from toolvet.audit.dossier import Effect, Observation
from toolvet.config.policy import Policy, ToolSettings
from toolvet.core.text import one_line
from toolvet.core.wire import Json
from toolvet.core.wire.hints import Hints
from toolvet.servers.needs import ResourceNeeds
from toolvet.servers.operations import lets_caller_choose_operation, names_a_change


def why_reads_only_fails(needs: ResourceNeeds | None, server: str, policy: Policy) -> str | None:
    """Say why toolvet cannot make sure that a call only reads from services, or return None if it can."""
    if needs is None or server in policy.unconfined:
        return "its server does not run confined"
    if needs.requests is None:
        return "its server's approval does not hold it to operations"
    return next((f"connections to {one_line(host)} pass unread" for host in needs.requests.unread_hosts), None)


def is_unfinished_reader(declaration: Json, observation: Observation | None, settings: ToolSettings) -> bool:
    """Whether a tool only read from its own service as far as the audit got, and nothing suggests that it writes."""
    if observation is None or observation.service != "unknown" or not observation.sensed or observation.other_hosts:
        return False
    hints = Hints.of(declaration)
    may_write = not hints.read_only and (
        not hints.stated.isdisjoint({"readOnlyHint", "destructiveHint"})
        or names_a_change(observation.tool)
        or lets_caller_choose_operation(declaration)
    )
    effects = {operation.effect for operation in observation.operations}
    return (
        effects == {"reads"}
        and set(observation.effects) == {Effect.NETWORK}
        and not may_write
        and settings.read_only is not False
    )
