"""Runs health checks, lint and probes on the configured servers, for the commands `lock`, `check` and `watch`."""

from toolvet.contract.check.checking import CheckOptions, ServerCheck, check_server, check_servers
from toolvet.contract.check.locking import LockOutcome, lock_servers
from toolvet.contract.check.traffic import lock_from_traces

__all__ = [
    "CheckOptions",
    "LockOutcome",
    "ServerCheck",
    "check_server",
    "check_servers",
    "lock_from_traces",
    "lock_servers",
]
