"""The `watch` section, which says how often servers are checked and where alerts are sent."""

from typing import Annotated

from msgspec import Meta

from toolvet.config.section import Seconds, Section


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
