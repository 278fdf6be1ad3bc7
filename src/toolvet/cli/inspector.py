"""What `tools`, `call`, `resources` and `prompts` share: connecting, printing replies, and the exit code."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple

import click

from toolvet.cli import run_async
from toolvet.cli.options import Callback, select_server, select_servers, with_config
from toolvet.cli.output import json_option, print_json
from toolvet.config import Config
from toolvet.config.tracing import open_trace
from toolvet.core.errors import ToolvetError, combined_exit_code
from toolvet.core.text import visible
from toolvet.core.trace import MessageSent, Trace
from toolvet.core.trace.audit_events import CallVerdict
from toolvet.core.wire import Event, Json, Outcome, Replied
from toolvet.report import inspection
from toolvet.servers.client import AnswerFunction, ClientSession, ServerError
from toolvet.servers.opening import OpenOptions, open_session
from toolvet.servers.replies import judge_reply

_OPTIONS = (
    click.option("--raw", is_flag=True, help="Also print every message, on stderr."),
    click.option("--trace", type=Path, metavar="FILE", help="Record the session, for `toolvet mock`."),
    click.option("--variant", metavar="NAME", help="Connect through this one of the server's `variants`."),
    click.option("--sandbox/--no-sandbox", default=None, help="Default: sandboxed if the server has a `sandbox` key."),
    json_option,
)
_UNMARKED_FAILURE_NOTE = (
    "note: The reply is not marked as an error, but it reads like one. Audits, probes and trials count it as a failure."
)


class Inspector(NamedTuple):
    """Sends the requests of an inspection command and prints the replies, as the command's options ask."""

    config: Config
    trace: Trace
    variant: str | None
    sandbox: bool | None
    as_json: bool

    @asynccontextmanager
    async def session(
        self, name: str, answers: dict[str, AnswerFunction] | None = None
    ) -> AsyncIterator[ClientSession]:
        options = OpenOptions(variant=self.variant, sandbox=self.sandbox)
        async with open_session(self.config, name, self.trace, options, answers) as session:
            yield session

    def split_server_and_item(self, words: Sequence[str]) -> tuple[str | None, str | None]:
        """Split the arguments `[SERVER] [ITEM]`. The server may be left out if it is the only one."""
        if len(words) > 2:
            raise click.UsageError(f"Got unexpected extra argument ({visible(words[2])})")
        if len(words) == 1 and len(self.config.servers) == 1 and words[0] not in self.config.servers:
            return select_server(self.config, None), words[0]
        return words[0] if words else None, words[1] if words[1:] else None

    def print_lists(self, names: Sequence[str], lists: dict[str, str], show: Callable[[Json], None]) -> None:
        """Fetch and print lists from each server, and exit. A server or a list that fails does not stop the others.

        `lists` maps each key of the JSON output to the method that fetches its list.
        """

        selected = select_servers(self.config, names)

        async def fetch_all() -> list[tuple[Json | None, list[ToolvetError]]]:
            return await asyncio.gather(*(self._fetch_lists(name, lists) for name in selected))

        results = dict(zip(selected, run_async(fetch_all()), strict=True))
        servers = {name: listing for name, (listing, _) in results.items() if listing}
        errors = {name: "\n".join(map(str, failures)) for name, (_, failures) in results.items() if failures}
        if self.as_json:
            print_json({"servers": servers, "errors": errors})
        else:
            for name, listing in servers.items():
                inspection.show_server_heading(name, listing)
                show(listing)
        for error in errors.values():
            click.echo(f"error: {visible(error)}", err=True)
        sys.exit(combined_exit_code(error for _, failures in results.values() for error in failures))

    async def _fetch_lists(self, name: str, lists: dict[str, str]) -> tuple[Json | None, list[ToolvetError]]:
        """Return a server's listing, or None if no list came, and the errors."""
        items: Json = {}
        errors: list[ToolvetError] = []
        try:
            async with self.session(name) as session:
                for key, method in lists.items():
                    try:
                        items[key] = await session.list(method)
                    except ServerError as error:
                        errors.append(error)
                listing = inspection.handshake_info(session) | {key: items.get(key, []) for key in lists}
        except ToolvetError as error:
            return None, [error]
        return listing if items else None, errors

    def send_and_print(
        self,
        name: str,
        send: Callable[[ClientSession], Awaitable[Outcome]],
        answers: dict[str, AnswerFunction] | None = None,
        tool: str | None = None,
    ) -> None:
        """Send one request to a server, print the reply, and exit with 1 if the reply is an error."""

        async def exchange() -> Replied:
            async with self.session(name, answers) as session:
                if not isinstance(outcome := await send(session), Replied):
                    raise session.no_reply_error(outcome)
                return outcome

        reply = run_async(exchange()).message
        if self.as_json:
            print_json(reply.body.get("result") if reply.error is None else {"error": reply.error})
        else:
            inspection.show_reply(reply)
        if tool and not reply.failed and judge_reply(reply, tool) is CallVerdict.FAILED:
            click.echo(_UNMARKED_FAILURE_NOTE, err=True)
        sys.exit(int(reply.failed))


def with_inspector(callback: Callback) -> Callback:
    """Add the options of the inspection commands to a command, and pass it an `Inspector` as `inspector`."""

    @wraps(callback)
    def wrapper(
        config: Config,
        raw: bool,
        trace: Path | None,
        variant: str | None,
        sandbox: bool | None,
        as_json: bool,
        **kwargs: Any,
    ) -> None:
        with open_trace(config, click.get_current_context().info_name or "", trace) as opened_trace:
            if raw:
                opened_trace.listeners.append(lambda event: _echo_raw_message(event, opened_trace))
            callback(inspector=Inspector(config, opened_trace, variant, sandbox, as_json), **kwargs)

    decorated: Callback = wrapper
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return with_config(decorated)


def _echo_raw_message(event: Event, trace: Trace) -> None:
    if isinstance(event, MessageSent):
        text = visible(trace.masker.text(event.message.raw.decode(errors="replace"))).replace("\n", " ")
        click.secho(f"{event.server} {'>' if event.sender == 'client' else '<'} {text}", err=True, dim=True)
