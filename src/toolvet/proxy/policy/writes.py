"""Answer the question "does this tool write?" for the proxy, trials, proposals and `policy check`.

What the user declares under `policy.tools` decides. Otherwise a tool may write, unless it is declared read-only and was
never seen to write.
"""

from collections.abc import Collection

from toolvet.audit.dossier import Effect, Observation
from toolvet.config.policy import ToolSettings
from toolvet.core.wire import Json
from toolvet.core.wire.hints import Hints

_WRITE_EFFECTS = frozenset({Effect.WRITE, Effect.DELETE})


def tool_may_write(settings: ToolSettings, appears_read_only: bool) -> bool:
    """Whether calls of a tool count as writes. `settings` come from `Policy.tool_settings`."""
    return not (appears_read_only if settings.read_only is None else settings.read_only)


def appears_read_only(declaration: Json, observation: Observation | None, locked_effects: Collection[str] = ()) -> bool:
    """Whether a tool is declared read-only, and neither the audit nor the lock saw it write."""
    was_seen_writing = (observation and _shows_write(observation)) or not _WRITE_EFFECTS.isdisjoint(locked_effects)
    return Hints.of(declaration).read_only and not was_seen_writing


def was_seen_only_reading(observation: Observation | None) -> bool:
    """Whether the audit saw a tool work and only read. It may start programs, since their effects are observed too.

    It may read from the server's own service. A request to any other host could carry data away, even if it reads.
    """
    if observation is None or _shows_write(observation):
        return False
    reads_own_service = observation.service == "reads" and not observation.other_hosts
    harmless = {Effect.SPAWN, Effect.NETWORK} if reads_own_service else {Effect.SPAWN}
    return (
        observation.exercised
        and observation.sensed
        and set(observation.effects) <= harmless
        and observation.service != "unknown"
    )


def _shows_write(observation: Observation) -> bool:
    """Whether the audit saw a write, or something that may be one."""
    return (
        observation.service == "writes"
        or bool(observation.doubts)
        or not _WRITE_EFFECTS.isdisjoint(observation.effects)
    )
