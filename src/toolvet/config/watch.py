"""How servers are watched."""

from typing import Annotated

from msgspec import Meta

from toolvet.config.section import Seconds, Section


class Watch(Section):
    interval_s: Seconds = 60
    """From the start of one check of a server to the start of its next."""
    failures_before_alert: Annotated[int, Meta(ge=1)] = 3
    """So many checks in a row must fail before anyone is told."""
    webhooks: tuple[str, ...] = ()
    """Each is sent a JSON body that Slack accepts too."""
    command: tuple[str, ...] = ()
    """A program and its arguments. It gets the same body on its standard input."""
    keep_days: Annotated[float, Meta(gt=0)] = 30
    """How long checks and alerts stay in the history."""
