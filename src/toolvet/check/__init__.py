"""Runs health checks, lint and probes on the configured servers, for the commands `lock`, `check` and `watch`."""

from toolvet.check.checkup import Checkup, Options, check_server, check_servers
from toolvet.check.locking import Locked, lock_servers
from toolvet.check.traffic import lock_from_traces

__all__ = ["Checkup", "Locked", "Options", "check_server", "check_servers", "lock_from_traces", "lock_servers"]
