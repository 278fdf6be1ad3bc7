"""Load a trace and the user's reply overrides for replay."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

from toolvet.core.errors import UsageError
from toolvet.core.text import did_you_mean, one_line
from toolvet.core.trace import read
from toolvet.servers.replay.endpoint import ReplayEndpoint
from toolvet.servers.replay.exchanges import RecordedExchange, extract_exchanges
from toolvet.servers.replay.matching import ExchangeIndex
from toolvet.servers.replay.overrides import Overrides, read_overrides


class Recording:
    """The recorded exchanges of every server in a trace, with the user's overrides."""

    def __init__(
        self, exchanges: Iterable[RecordedExchange], overrides: Overrides | None = None, ignore: Iterable[str] = ()
    ) -> None:
        self.overrides = overrides or Overrides()
        ignored = frozenset([*ignore, *self.overrides.ignore])
        self._indexes: dict[str, ExchangeIndex] = {}
        for exchange in exchanges:
            if exchange.server not in self._indexes:
                self._indexes[exchange.server] = ExchangeIndex(ignored)
            self._indexes[exchange.server].add(exchange)
        self.overrides.require_servers(self.servers)

    @classmethod
    def load(cls, trace: Path | str, overrides: Path | str | None = None, ignore: Iterable[str] = ()) -> Self:
        """Read a trace. `overrides` is a YAML file of replies, and `ignore` names arguments that need not match."""
        exchanges = extract_exchanges(read(Path(trace)))
        if not exchanges:
            raise UsageError(f"{trace} holds no reply of a server. Record some with `toolvet proxy --trace FILE`.")
        return cls(exchanges, read_overrides(Path(overrides)) if overrides else None, ignore)

    @property
    def servers(self) -> list[str]:
        return list(self._indexes)

    def endpoint(self, server: str, on_played: Callable[[RecordedExchange], None] | None = None) -> ReplayEndpoint:
        """Return a new endpoint, which replays the server's recording from its start."""
        self.require_server(server)
        return ReplayEndpoint(self._indexes[server], self.overrides.for_server(server), on_played)

    def require_server(self, server: str) -> None:
        if server not in self._indexes:
            advice = did_you_mean(server, self.servers) or f" It has: {one_line(', '.join(self.servers))}."
            raise UsageError(f'the recording has no server "{one_line(server)}".{advice}')
