"""Run somebody else's program where it can do no harm, and see what it does there.

    toolvet -> strace -> bubblewrap + seccomp guard -> server

A `Blueprint` prepares the surroundings once, and each `Sandbox` is a fresh copy of them with four sensors. `confine`
builds the same walls around the user's real files, with no sensors. `jail` is what the two share.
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
