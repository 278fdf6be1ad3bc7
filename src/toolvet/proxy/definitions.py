"""Notice that a running proxy's servers are no longer the ones that the configuration defines.

A proxy takes up an edited policy, but not an edited server: its sessions, pins and approvals belong to the server that
it started with. So it says that it needs a restart.
"""

import asyncio
from collections.abc import Callable, Collection, Mapping
from time import perf_counter
from typing import Any

from msgspec import structs

from toolvet.config import Config, ServerConfig, load
from toolvet.config.hosts.connecting.originals import SUFFIX, originals_path
from toolvet.config.loading import find
from toolvet.core.errors import UsageError
from toolvet.core.text import one_line
from toolvet.proxy.watched_file import WatchedFile

POLL_S = 1.0
_PAUSE_FACTOR = 200
"""A host may save its large file every few seconds, so the pause grows with the time that reading it takes."""


class DefinitionWatcher:
    """Compares the served servers with the configuration's files whenever one of those is saved."""

    def __init__(
        self, config: Config, servers: Collection[str], notify: Callable[[str, str], None], overrides: Mapping[str, Any]
    ) -> None:
        """`overrides` are the keys that the command line has set for every server."""
        self._overrides = overrides
        self.changes: list[str] = []
        self._config, self._servers, self._notify = config, servers, notify
        paths = [path for path in (config.path, *config.sources) if path]
        paths += [originals_path(path) for path in config.sources if path.suffix != SUFFIX]
        self._files = WatchedFile(*paths) if paths else None
        self._read_s = 0.0
        self._started_with = _as_served(config)
        self._serves_all = self._started_with.keys() <= set(servers)

    async def watch(self) -> None:
        while self._files:
            await asyncio.sleep(max(POLL_S, self._read_s * _PAUSE_FACTOR))
            await self.check()

    async def check(self) -> list[str]:
        """Return how the definitions differ from those in use, and report each difference once."""
        if self._files and self._files.has_changed():
            await self._files.wait_until_stable()
            if self._files.consume_change() and (servers := self._read()) is not None:
                before, self.changes = self.changes, self._compare(servers)
                for change in (each for each in self.changes if each not in before):
                    self._notify("definition_changed", f"{change}. Restart the proxy to take that up.")
        return self.changes

    def _compare(self, servers: dict[str, ServerConfig]) -> list[str]:
        changes = []
        for name in dict.fromkeys([*self._servers, *(servers if self._serves_all else ())]):
            old, new, server = self._started_with.get(name), servers.get(name), f'server "{one_line(name)}"'
            if old and new:
                keys = [key for key in ServerConfig.__struct_fields__ if getattr(old, key) != getattr(new, key)]
                changes += [f"{server} has changed ({', '.join(keys)}), and still runs as it was"] * bool(keys)
            elif old or new:
                changes.append(
                    f"{server} was removed, and is still served" if old else f"{server} is new, and not served"
                )
        return changes

    def _read(self) -> dict[str, ServerConfig] | None:
        """Return the servers that the files define now, or None if they cannot be read."""
        if self._config.path is None:
            return None
        began = perf_counter()
        try:
            config = find(self._config.folder) if self._config.discovered else load(self._config.path)
        except UsageError as error:
            self._notify("definition_unreadable", f"the servers stay as they are, since the edit is not valid: {error}")
            return None
        finally:
            self._read_s = perf_counter() - began
        servers = {name: server.with_overrides(self._overrides) for name, server in config.servers.items()}
        return _as_served(structs.replace(config, servers=servers))


def _as_served(config: Config) -> dict[str, ServerConfig]:
    """Return the servers without the keys that a proxy does not use."""
    unused = {"origin": None, "probes": (), "token_budget": None, "disposable": False, "read_content": True}
    return {name: structs.replace(server, **unused) for name, server in config.servers.items()}
