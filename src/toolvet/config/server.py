"""One server as the user wrote it down, with its variables not yet expanded."""

from typing import Any, Literal

from toolvet.config.sandbox import SandboxSettings
from toolvet.config.section import Seconds, Section
from toolvet.config.probe import Probe
from toolvet.results import Location

Transport = Literal["stdio", "http", "sse"]


class Auth(Section):
    bearer: str | None = None


class Server(Section):
    command: str | None = None
    args: tuple[str, ...] = ()
    cwd: str = "."
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    auth: Auth | None = None
    transport: Transport | None = None
    """Detected unless given."""
    protocol: str | None = None
    """A revision to insist on. Detected unless given."""
    timeout_s: Seconds = 30
    start_timeout_s: Seconds | None = None
    variants: dict[str, dict[str, Any]] = {}
    """Other ways to reach the same server, each as the keys that differ."""
    probes: tuple[Probe, ...] = ()
    token_budget: int | None = None
    sandbox: SandboxSettings | None = None
    disposable: bool = False
    origin: Location | None = None
    """Set by the loader."""
