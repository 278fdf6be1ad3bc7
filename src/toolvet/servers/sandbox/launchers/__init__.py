"""Understand the commands that fetch a package and run it, so that toolvet can do the two steps apart.

toolvet resolves and installs the packages itself, with npm or uv, and then starts the installed program directly. A
launcher that ran at each start could choose other code than was audited.
"""

from toolvet.core.package_runners import parse_runner_command
from toolvet.core.process import Command
from toolvet.servers.sandbox.launchers.npm import NpmRequest
from toolvet.servers.sandbox.launchers.python import PythonRequest
from toolvet.servers.sandbox.launchers.request import PackageRequest

__all__ = ["PackageRequest", "find_request"]


def find_request(command: Command) -> PackageRequest | None:
    """Return what the command asks to have fetched, or None if it is no launcher that toolvet stands in for."""
    runner = parse_runner_command(command.argv)
    if runner is None or runner.registry == "image" or runner.name == "pipx run":
        return None
    return NpmRequest(runner, command.cwd) if runner.registry == "npm" else PythonRequest(runner, command.cwd)
