"""The `watch` section, which says how often servers are checked and where alerts are sent."""

from typing import Annotated

from msgspec import Meta

from toolvet.config.scenario_checks import Invariant, Name
from toolvet.config.section import Seconds, Section


class Objective(Section, kw_only=True):
    """The share of live tasks that must keep some invariants, as the proxy's traces show them."""

    id: Name
    invariants: tuple[Invariant, ...] = ()
    scenario: str | None = None
    """The scenario whose invariants to use, in place of `invariants`."""
    target: Annotated[float, Meta(gt=0, le=1)]
    window_s: Seconds = 86_400
    min_tasks: Annotated[int, Meta(ge=1)] = 1
    """With fewer tasks in the window, the objective is neither met nor missed."""
    idle_s: Seconds = 300
    """How long after its last call a task has ended, so that `must`, `cel` and `python` can judge it."""
    identities: tuple[str, ...] = ()
    """Patterns for the callers whose tasks count. By default all do."""
    count_attempts: bool = True
    """Whether a forbidden call breaks an invariant even if the policy stopped it."""

    def __post_init__(self) -> None:
        if bool(self.invariants) == (self.scenario is not None):
            raise ValueError('an objective needs either "invariants" or "scenario"')


class WatchSettings(Section):
    interval_s: Seconds = 60
    """The time from the start of one check of a server to the start of the next."""
    failures_before_alert: Annotated[int, Meta(ge=1)] = 3
    """How many checks in a row must fail before an alert is sent."""
    webhooks: tuple[str, ...] = ()
    """URLs that receive each alert, as a JSON body that Slack also accepts."""
    command: tuple[str, ...] = ()
    """A program and its arguments. It receives each alert as JSON on its standard input."""
    keep_days: Annotated[float, Meta(gt=0)] = 30
    """How long checks and alerts stay in the history."""
    objectives: tuple[Objective, ...] = ()
    traces: tuple[str, ...] = ()
    """Patterns for further traces that the objectives read, such as those of proxies on other machines."""

    def __post_init__(self) -> None:
        if len({objective.id for objective in self.objectives}) < len(self.objectives):
            raise ValueError("two objectives have the same id")
