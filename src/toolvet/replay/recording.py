"""Load a trace and the user's reply overrides for replay."""

from collections.abc import Iterable
from pathlib import Path
from typing import Self

from toolvet.errors import UsageError
from toolvet.replay.endpoint import ReplayEndpoint
from toolvet.replay.matching import Library
from toolvet.replay.overrides import Overrides, read_overrides
from toolvet.replay.takes import Take, takes_of
from toolvet.text import did_you_mean, one_line
from toolvet.trace import read


class Recording:
    """The recorded exchanges of every server in a trace, with the user's overrides."""

    def __init__(self, takes: Iterable[Take], overrides: Overrides | None = None, ignore: Iterable[str] = ()) -> None:
        self.overrides = overrides or Overrides()
        ignored = frozenset([*ignore, *self.overrides.ignore])
        self._libraries: dict[str, Library] = {}
        for take in takes:
            if take.server not in self._libraries:
                self._libraries[take.server] = Library(ignored)
            self._libraries[take.server].add(take)
        self.overrides.require_servers(self.servers)

    @classmethod
    def load(cls, trace: Path | str, overrides: Path | str | None = None, ignore: Iterable[str] = ()) -> Self:
        """Read a trace. `overrides` is a YAML file of replies, and `ignore` names arguments that need not match."""
        takes = takes_of(read(Path(trace)))
        if not takes:
            raise UsageError(f"{trace} holds no reply of a server. Record some with `toolvet proxy --trace FILE`.")
        return cls(takes, read_overrides(Path(overrides)) if overrides else None, ignore)

    @property
    def servers(self) -> list[str]:
        return list(self._libraries)

    def endpoint(self, server: str) -> ReplayEndpoint:
        """Return a new endpoint, which replays the server's recording from its start."""
        self.require(server)
        return ReplayEndpoint(self._libraries[server], self.overrides.for_server(server))

    def require(self, server: str) -> None:
        if server not in self._libraries:
            advice = did_you_mean(server, self.servers) or f" It has: {one_line(', '.join(self.servers))}."
            raise UsageError(f'the recording has no server "{one_line(server)}".{advice}')
