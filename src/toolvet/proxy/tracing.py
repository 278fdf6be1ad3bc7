"""Open the trace of a running proxy."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from toolvet.config import Config, tracing
from toolvet.core.errors import UsageError
from toolvet.core.trace import Trace
from toolvet.core.wire import Json


def open_trace(config: Config, servers: Sequence[str], path: Path | None = None, seed: int = 0) -> Trace:
    """Open the proxy's trace. The default name is the same on every start, so `keep_days` finds earlier files."""
    name = f"proxy-{quote(servers[0], safe='')[:100]}" if len(servers) == 1 else "proxy"
    path = path or config.data_folder / "traces" / f"{name}.jsonl"
    return tracing.open_trace(config, "proxy", path, seed=seed, versions={"tools": _locked_tools(config, servers)})


def _locked_tools(config: Config, servers: Sequence[str]) -> Json:
    """Return each server's tool fingerprint from the lock, since the header is written before any server is asked."""
    if config.path is None or not config.lock_path.exists():
        return dict.fromkeys(servers)
    from toolvet.contract.lock_file import read_lock
    from toolvet.servers.inventory import fingerprint

    try:
        locked = read_lock(config.lock_path).servers
    except UsageError:  # Relaying needs no lock. A policy does, and reports the error itself.
        locked = {}
    return {name: fingerprint(locked[name].tools) if name in locked else None for name in servers}
