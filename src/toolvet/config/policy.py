"""What the proxy allows."""

from toolvet.config.section import Section


class Policy(Section):
    refusal: str = "result"
