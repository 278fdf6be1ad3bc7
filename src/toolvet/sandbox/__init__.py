"""Run an untrusted program in isolation, and observe what it does.

    toolvet -> strace -> bubblewrap + seccomp filter -> server

A `SandboxTemplate` prepares a server's files and environment once, and each `Sandbox` runs on a fresh copy of them
under four sensors. `confine` applies the same isolation to the user's real files, without sensors. Both start their
program through the `bubblewrap` module.
"""

from toolvet.sandbox.availability import SandboxUnavailableError, require
from toolvet.sandbox.blueprint import Blueprint
from toolvet.sandbox.box import Sandbox
from toolvet.sandbox.confinement import Confinement, confine
from toolvet.sandbox.selftest import self_test

SINKHOLE_URL = "http://sample.test"

__all__ = [
    "SINKHOLE_URL",
    "Blueprint",
    "Confinement",
    "Sandbox",
    "SandboxUnavailableError",
    "confine",
    "require",
    "self_test",
]
