"""What a sandboxed server may see and reach."""

from toolvet.config.section import Section


class SandboxSettings(Section):
    workspace: str | None = None
    read: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
