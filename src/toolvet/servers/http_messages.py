"""An HTTP request that a sandboxed server sent, and the reply that it gets, as plain values with no I/O."""

from dataclasses import dataclass
from functools import cached_property
from urllib.parse import parse_qsl, unquote

Headers = tuple[tuple[str, str], ...]


def canonical_host(host: str) -> str:
    """Return the one name under which events and grants know a host."""
    name = host.lower().rstrip(".")
    return "127.0.0.1" if name == "localhost" else name


@dataclass(frozen=True, kw_only=True)
class HttpRequest:
    """A whole request. `host` and `port` are where the server connected, whatever its `Host` header says."""

    method: str
    host: str
    target: str
    """The path and the query, as they were sent."""
    port: int = 443
    secure: bool = True
    headers: Headers = ()
    body: bytes = b""
    """The body, with any compression undone."""
    complete: bool = True
    """False if the body was cut short, by an error or by the limit on its size."""

    @property
    def url(self) -> str:
        port = "" if self.port == (443 if self.secure else 80) else f":{self.port}"
        return f"{'https' if self.secure else 'http'}://{self.host}{port}{self.target}"

    @cached_property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @cached_property
    def segments(self) -> list[str]:
        return [unquote(segment) for segment in self.path.split("/") if segment]

    @cached_property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    def header(self, name: str) -> str:
        """Return the value of a header, or an empty string if it is absent."""
        return self._first_values.get(name.lower(), "")

    @cached_property
    def _first_values(self) -> dict[str, str]:
        return {name.lower(): value for name, value in reversed(self.headers)}


@dataclass(frozen=True)
class HttpReply:
    body: bytes = b""
    media_type: str = "application/json"
    status: int = 200
    headers: Headers = ()
