"""The command line. Each file of `commands/` is one command, imported only when it is used."""

import gc
import io
import os
import signal
import sys
from collections.abc import Coroutine
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import click

from toolvet import __version__
from toolvet.core.errors import IncompleteError, ToolvetError, is_environment_error
from toolvet.core.text import did_you_mean, visible

T = TypeVar("T")


class _LazyCommandGroup(click.Group):
    """The group of all commands. It imports each on demand, and turns expected errors into exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(path.stem for path in Path(__file__).with_name("commands").glob("[a-z]*.py"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        names = self.list_commands(ctx)
        if cmd_name in names:
            return _import_command(cmd_name)
        if not ctx.resilient_parsing:
            ctx.fail(f"No such command {cmd_name!r}.{did_you_mean(cmd_name, names)}")
        return None

    def invoke(self, ctx: click.Context) -> Any:
        _prepare_stdout()
        try:
            return super().invoke(ctx)
        except ToolvetError as error:
            click.echo(f"error: {visible(str(error))}", err=True)
            sys.exit(error.exit_code)
        except Exception as error:
            if isinstance(error, BrokenPipeError) or not is_environment_error(error):
                raise
            click.echo(f"error: {visible(str(error))}", err=True)
            sys.exit(IncompleteError.exit_code)
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            sys.exit(128 + signal.SIGINT)


def _prepare_stdout() -> None:
    if not isinstance(sys.stdout, io.TextIOWrapper):
        return
    if isinstance(sys.stdout.buffer, io.FileIO):
        # With PYTHONUNBUFFERED, Python drops the rest of a write that a signal cuts short.
        sys.stdout = open(sys.stdout.fileno(), "w", 1, sys.stdout.encoding, closefd=False)  # noqa: SIM115
    sys.stdout.reconfigure(errors="backslashreplace")  # The terminal's encoding may lack a mark or a server's letter.


def _import_command(name: str) -> click.Command:
    """Import a command with the garbage collector paused, and exclude what was imported from later collections.

    Modules live until the process exits, so scanning them would only slow the command down.
    """
    gc.disable()
    try:
        command: click.Command = import_module(f"toolvet.cli.commands.{name}").command
    finally:
        gc.freeze()
        gc.enable()
    return command


@click.group(cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="toolvet")
def main() -> None:
    """Observe what MCP servers and agents really do, and check that they keep to it.

    \b
    Examples:
      toolvet demo
      toolvet audit -- npx -y @modelcontextprotocol/server-memory
      toolvet lock && toolvet check
    """


def run_async(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a command's coroutine. SIGTERM and SIGHUP cancel it as Ctrl-C does, so that its servers are stopped."""
    import uvloop

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore SIGINT.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: os.kill(os.getpid(), signal.SIGINT))
    return uvloop.run(coroutine)
