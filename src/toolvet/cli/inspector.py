"""What `tools`, `call`, `resources` and `prompts` share: connecting, printing replies, and the exit code."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple

import click

from toolvet.cli import run
from toolvet.cli.options import Callback, select, select_one, with_config
from toolvet.cli.output import json_option, print_json
from toolvet.client import Answer, Session
from toolvet.config import Config
from toolvet.config.tracing import open_trace
from toolvet.errors import ToolvetError
from toolvet.reach import reach
from toolvet.report import inspection
from toolvet.text import visible
from toolvet.trace import Sent, Trace
from toolvet.wire import Event, Json, Outcome, Replied

_OPTIONS = (
    click.option("--raw", is_flag=True, help="Also print every message, on stderr."),
    click.option("--trace", type=Path, metavar="FILE", help="Record the session, for `toolvet mock`."),
    click.option("--variant", metavar="NAME", help="Connect through this one of the server's `variants`."),
    click.option("--sandbox/--no-sandbox", default=None, help="Default: sandboxed if the server has a `sandbox` key."),
    json_option,
)


class Inspector(NamedTuple):
    """Sends the requests of an inspection command and prints the replies, as the command's options ask."""

    config: Config
    trace: Trace
    variant: str | None
    sandbox: bool | None
    as_json: bool

    @asynccontextmanager
    async def session(self, name: str, answers: dict[str, Answer] | None = None) -> AsyncIterator[Session]:
        async with reach(self.config, name, self.trace, self.sandbox, self.variant, answers) as session:
            yield session

    def server_and_item(self, words: Sequence[str]) -> tuple[str | None, str | None]:
        """Split the arguments `[SERVER] [ITEM]`. The server may be left out if it is the only one."""
        if len(words) > 2:
            raise click.UsageError(f"Got unexpected extra argument ({visible(words[2])})")
        if len(words) == 1 and len(self.config.servers) == 1 and words[0] not in self.config.servers:
            return select_one(self.config, None), words[0]
        return words[0] if words else None, words[1] if words[1:] else None

    def list_all(self, names: Sequence[str], lists: dict[str, str], show: Callable[[Json], None]) -> None:
        """Fetch and print lists from each server, and exit. A server that fails does not stop the others.

        `lists` maps each key of the JSON output to the method that fetches its list.
        """

        async def look(name: str) -> Json | ToolvetError:
            try:
                async with self.session(name) as session:
                    items = {key: await session.list(method) for key, method in lists.items()}
                    return inspection.introduction(session) | items
            except ToolvetError as error:
                return error

        async def look_at_all() -> list[Json | ToolvetError]:
            return await asyncio.gather(*map(look, chosen))

        chosen = select(self.config, names)
        found = dict(zip(chosen, run(look_at_all()), strict=True))
        errors = {name: each for name, each in found.items() if isinstance(each, ToolvetError)}
        servers = {name: each for name, each in found.items() if not isinstance(each, ToolvetError)}
        if self.as_json:
            print_json({"servers": servers, "errors": {name: str(error) for name, error in errors.items()}})
        else:
            for name, listing in servers.items():
                inspection.show_introduction(name, listing)
                show(listing)
        for error in errors.values():
            click.echo(f"error: {visible(str(error))}", err=True)
        codes = {error.exit_code for error in errors.values()}
        sys.exit(next((code for code in (2, 1, 3) if code in codes), 0))

    def ask_one(
        self, name: str, ask: Callable[[Session], Awaitable[Outcome]], answers: dict[str, Answer] | None = None
    ) -> None:
        """Send one request to a server, print the reply, and exit with 1 if the reply is an error."""

        async def exchange() -> Replied:
            async with self.session(name, answers) as session:
                if not isinstance(outcome := await ask(session), Replied):
                    raise session.no_reply(outcome)
                return outcome

        reply = run(exchange()).message
        if self.as_json:
            print_json(reply.body.get("result") if reply.error is None else {"error": reply.error})
        else:
            inspection.show_reply(reply)
        sys.exit(int(reply.failed))


def inspects(callback: Callback) -> Callback:
    """Add the options of the inspection commands to a command, and pass it an `Inspector` as `inspector`."""

    @wraps(callback)
    def with_inspector(
        config: Config,
        raw: bool,
        trace: Path | None,
        variant: str | None,
        sandbox: bool | None,
        as_json: bool,
        **more: Any,
    ) -> None:
        with open_trace(config, click.get_current_context().info_name or "", trace) as events:
            if raw:
                events.listeners.append(lambda event: _echo(event, events))
            callback(inspector=Inspector(config, events, variant, sandbox, as_json), **more)

    decorated: Callback = with_inspector
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return with_config(decorated)


def _echo(event: Event, trace: Trace) -> None:
    if isinstance(event, Sent):
        text = visible(trace.masker.text(event.message.raw.decode(errors="replace"))).replace("\n", " ")
        click.secho(f"{event.server} {'>' if event.sender == 'client' else '<'} {text}", err=True, dim=True)
