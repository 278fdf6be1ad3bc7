"""The commands of toolvet as Python methods. Each `Report` holds what the command prints with `--json`."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from os import PathLike, fspath
from pathlib import Path
from typing import Unpack

from toolvet import config as configuration
from toolvet.api import server
from toolvet.api.server import AsyncServer, ConnectOptions, ServedUrl
from toolvet.audit.options import AuditOptions
from toolvet.config import require_consent
from toolvet.contract import check as checking
from toolvet.contract.drift import compare_locks
from toolvet.contract.lock_file import LockFile
from toolvet.core.errors import UsageError
from toolvet.core.results import Report, plain_report
from toolvet.report.publish import finalize_report


class AsyncProject:
    """A configuration and the commands that run on it."""

    def __init__(
        self, config: str | Path | None = None, *, command: Sequence[str] | None = None, url: str | None = None
    ) -> None:
        """Load a `toolvet.yaml` or a host's configuration file.

        With `command` or `url`, the project has a single server named `server`. With no argument, the configuration is
        looked for in the current folder.
        """
        if config and (command or url):
            raise UsageError("give either a configuration file, or one server's command or URL, but not both.")
        if command or url:
            self._config = configuration.single_server_config(command, url)
        else:
            self._config = configuration.load_or_find(config)

    @property
    def servers(self) -> list[str]:
        return list(self._config.servers)

    def connect(
        self, name: str | None = None, **how: Unpack[ConnectOptions]
    ) -> AbstractAsyncContextManager[AsyncServer]:
        """Open a session with a server. The name may be left out if the project has only one server."""
        return server.connect_server(self._config, self._config.name_one_server(name), how)

    def serve(self, name: str | None = None, **how: Unpack[ConnectOptions]) -> AbstractAsyncContextManager[ServedUrl]:
        """Serve a server through the proxy, and yield the loopback URL at which any client can reach it."""
        return server.serve(self._config, self._config.name_one_server(name), how)

    async def lock(
        self, *servers: str, explore: bool = False, samples: int = 1, seed: int = 0, live_writes: bool = False
    ) -> Path:
        """Lock the contracts of the servers, and return the path of the lock.

        Raises `ToolvetError` if a server could not be locked. The other servers are still locked.
        """
        names, path = self._require_consent(servers), self._config.lock_path
        for locked in await checking.lock_servers(
            self._config, names, path, samples=samples, explore_seed=seed if explore else None, live_writes=live_writes
        ):
            if locked.error:
                raise locked.error
        return path

    async def check(self, *servers: str, lock: bool = True) -> Report:
        path = self._config.lock_path
        file, options = LockFile(path) if lock and path.exists() else None, checking.CheckOptions(needs_lock=lock)
        return self._make_publishable(
            await checking.check_servers(self._config, self._require_consent(servers), file, options)
        )

    async def audit(self, *servers: str, seed: int = 0, live_writes: bool | None = None) -> Report:
        from toolvet.audit.auditor import audit_servers

        return self._make_publishable(
            await audit_servers(self._config, servers or self.servers, AuditOptions(seed=seed, live_writes=live_writes))
        )

    async def fuzz(self, *servers: str, seed: int = 0, live_writes: bool | None = None) -> Report:
        from toolvet.audit.fuzz import fuzz_servers

        return self._make_publishable(
            await fuzz_servers(self._config, servers or self.servers, AuditOptions(seed=seed, live_writes=live_writes))
        )

    async def run(
        self,
        *scenarios: str,
        trials: int | None = None,
        seed: int | None = None,
        record: str | PathLike[str] | None = None,
        replay: str | PathLike[str] | None = None,
    ) -> Report:
        from toolvet.scenario.findings import build_rated_report
        from toolvet.scenario.model import Selection
        from toolvet.scenario.runner import run_scenarios

        record, replay = (None if folder is None else fspath(folder) for folder in (record, replay))
        selection = Selection(names=scenarios, trials=trials, record=record, replay=replay)
        stored = await run_scenarios(self._config, selection, seed=seed)
        return self._make_publishable(await build_rated_report(self._config, stored))

    def _require_consent(self, servers: Sequence[str]) -> Sequence[str]:
        require_consent(self._config, names := servers or self.servers)
        return names

    def _make_publishable(self, report: Report) -> Report:
        return plain_report(finalize_report(report, self._config))


def diff(old: str | Path, new: str | Path) -> Report:
    """Compare two lock files, and report how the contracts changed."""
    return Report(command="diff", results=compare_locks(LockFile(Path(old)), LockFile(Path(new))))
