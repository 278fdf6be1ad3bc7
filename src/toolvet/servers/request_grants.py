"""What an approval lets a confined server send to its services, and where its keys are put in."""

from collections.abc import Callable

from msgspec import Struct

from toolvet.core.trace import Trace
from toolvet.core.trace.sensor_events import KeyPosition, OperationEffect


class GrantedOperation(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An operation that the audit saw, or that the user added."""

    host: str
    operation: str
    """Its name, in which `{name}` stands for one segment of the path."""
    effect: OperationEffect
    deletes: bool = False
    after_reply: bool = False
    """Whether the tool was seen to send it after it had replied."""


class GrantedKey(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One place at which the real key takes the place of its decoy."""

    host: str
    port: int
    secure: bool
    position: KeyPosition


class RequestGrants(Struct, frozen=True, kw_only=True):
    """The operations of each tool, and the handling of each secret and host."""

    tools: dict[str, tuple[GrantedOperation, ...]] = {}
    background: tuple[GrantedOperation, ...] = ()
    """What the server sends on its own, at start-up or on a timer, other than reads."""
    service_only_tools: tuple[str, ...] = ()
    """The tools that were seen to act only through HTTP requests. If none leaves, such a call has changed nothing."""
    keys: tuple[GrantedKey, ...] = ()
    exposed_secrets: dict[str, str] = {}
    """The secrets that the server must get itself, each with the reason."""
    http_hosts: tuple[str, ...] = ()
    """The addresses, as `host:port`, that are known to speak HTTP."""
    unread_hosts: dict[str, str] = {}
    """The addresses, as `host:port`, to which connections pass unread, each with the reason."""

    @property
    def held_secrets(self) -> list[str]:
        """The names of the secrets for which the server gets a decoy."""
        return sorted({name for key in self.keys for name in key.position.secrets})


class RequestOversight(Struct, frozen=True, kw_only=True):
    """What the holder of an approval gives to the code that checks a running server's requests."""

    current_grants: Callable[[], RequestGrants | None]
    """Returns the grants as they are at this moment, or None if the approval was revoked."""
    allow_command: Callable[[str, str, str | None], str]
    """Gets a host, an operation and perhaps a tool, and returns the command that approves them."""
    trace: Trace
    warn: Callable[[str, str], None]
    """Gets a topic and a message."""
    is_dry_run: bool = False
