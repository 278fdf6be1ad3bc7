"""Run an untrusted program in isolation, and observe what it does.

    toolvet -> strace -> bubblewrap + seccomp filter -> server

A `SandboxTemplate` prepares a server's files and environment once, and each `Sandbox` runs on a fresh copy of them
under four sensors. `ConfinedLauncher` applies the same isolation to the user's real files, without sensors. Both
start their program through the `bubblewrap` module.
"""

from toolvet.servers.sandbox.availability import SandboxUnavailableError, require_sandbox
from toolvet.servers.sandbox.confined.access import Confinement
from toolvet.servers.sandbox.confined.launcher import ConfinedLauncher
from toolvet.servers.sandbox.sandbox import Sandbox
from toolvet.servers.sandbox.selftest import self_test
from toolvet.servers.sandbox.template import SandboxTemplate

__all__ = [
    "ConfinedLauncher",
    "Confinement",
    "Sandbox",
    "SandboxTemplate",
    "SandboxUnavailableError",
    "require_sandbox",
    "self_test",
]
