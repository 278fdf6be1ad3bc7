"""Open the trace of a running proxy."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from toolvet.config import Config, tracing
from toolvet.errors import UsageError
from toolvet.trace import Trace
from toolvet.wire import Json


def open_trace(config: Config, servers: Sequence[str], path: Path | None = None, seed: int = 0) -> Trace:
    """The default name is the same on every start, so that `keep_days` finds the files of earlier runs."""
    name = f"proxy-{quote(servers[0], safe='')[:100]}" if len(servers) == 1 else "proxy"
    path = path or config.data_folder / "traces" / f"{name}.jsonl"
    return tracing.open_trace(config, "proxy", path, seed=seed, versions={"tools": _locked_tools(config, servers)})


def _locked_tools(config: Config, servers: Sequence[str]) -> Json:
    """The header is written before any server is reached, so the lock is all that can say which tools are meant."""
    if config.path is None or not config.lock_path.exists():
        return dict.fromkeys(servers)
    from toolvet.contract import fingerprint, read_lock

    try:
        locked = read_lock(config.lock_path).servers
    except UsageError:  # Relaying needs no lock. A policy does, and says what is wrong with it.
        locked = {}
    return {name: fingerprint(locked[name].tools) if name in locked else None for name in servers}
