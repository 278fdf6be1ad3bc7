"""Probes, which are the calls that the user allows `lock`, `check` and `watch` to make."""

from typing import Any

from msgspec.structs import force_setattr

from toolvet.config.section import Origin, Seconds, Section
from toolvet.config.variables import keyed_strings

VARIABLES = ("args", "data", "error", "result", "saved", "text")
"""The variables that the expressions in `expect` and `save` can use."""


class Probe(Section):
    """One tool call, or one read of a resource or a prompt, with the conditions that its reply must meet."""

    tool: str = ""
    arguments: dict[str, Any] = {}
    expect: str | tuple[str, ...] = ()
    """Conditions on the reply, in CEL."""
    save: dict[str, str] = {}
    """Values to save, as names with a CEL expression each. Later probes use them as `${name}`."""
    fails: bool = False
    """Whether the server is expected to refuse the call."""
    varies: tuple[str, ...] = ()
    """JSON pointers to the parts of the reply whose shape is not locked."""
    timeout_s: Seconds | None = None
    origin: Origin = None
    resource: str | None = None
    """In place of `tool`: the URI to read, or a template that `arguments` fill in."""
    prompt: str | None = None
    """In place of `tool`: the name of the prompt to get."""

    @property
    def expectations(self) -> tuple[str, ...]:
        return (self.expect,) if isinstance(self.expect, str) else self.expect

    @property
    def argument_strings(self) -> list[str]:
        """All strings in the probe's arguments. Any of them may refer to variables."""
        return [text for _, text in keyed_strings(self.arguments)]

    def __post_init__(self) -> None:
        names = {
            self.tool,
            self.resource and f"resources/read {self.resource}",
            self.prompt and f"prompts/get {self.prompt}",
        }
        if len(named := [name for name in names if name]) != 1:
            raise ValueError("a probe needs exactly one of `tool`, `resource` and `prompt`.")
        force_setattr(self, "tool", named[0])
        for name in self.save:
            if not name.isidentifier() or name == "workspace":
                raise ValueError(
                    f'a value cannot be saved as "{name}". Use letters, digits and _, but not "workspace".'
                )
        for pointer in self.varies:
            if pointer and not pointer.startswith("/"):
                raise ValueError(f'"{pointer}" under varies is not a JSON pointer. Write it like /items/*/labels.')
        for source in (*self.expectations, *self.save.values()):
            from toolvet.core.conditions import Expression

            Expression(source, VARIABLES)
