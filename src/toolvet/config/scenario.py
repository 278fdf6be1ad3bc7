"""A test of a whole agent."""

from toolvet.config.section import Section


class Scenario(Section):
    name: str
    task: str
