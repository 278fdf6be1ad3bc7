"""How servers are watched."""

from toolvet.config.section import Section


class Watch(Section):
    failures_before_alert: int = 3
    webhooks: tuple[str, ...] = ()
