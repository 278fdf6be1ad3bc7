"""A call that the user allows `lock`, `check` and `watch` to make."""

from typing import Any

from toolvet.config.section import Section


class Probe(Section):
    tool: str
    arguments: dict[str, Any] = {}
