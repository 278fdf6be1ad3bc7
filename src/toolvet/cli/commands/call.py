from collections.abc import Sequence
from pathlib import Path

import click

from toolvet.cli.arguments import arg_option, args_option, coerce_values, parse_json_object, parse_pairs
from toolvet.cli.inspector import Inspector, with_inspector
from toolvet.cli.options import ServerCommand, select_server
from toolvet.cli.output import progress_line
from toolvet.core.text import did_you_mean, one_line
from toolvet.core.wire import Json, Outcome, as_object
from toolvet.servers.client import AnswerFunction, ClientSession


@click.command(cls=ServerCommand)
@click.argument("words", nargs=-1, required=True, metavar="[SERVER] TOOL")
@args_option
@arg_option
@click.option("--elicit", metavar="JSON", help="Accept the server's questions to the user with this object.")
@click.option("--sample", metavar="TEXT", help="Answer the server's requests to a model with this text.")
@click.option("--root", "roots", multiple=True, type=Path, metavar="FOLDER", help="Offer the server this root.")
@with_inspector
def command(
    inspector: Inspector,
    words: tuple[str, ...],
    args: str | None,
    pairs: tuple[str, ...],
    elicit: str | None,
    sample: str | None,
    roots: tuple[Path, ...],
) -> None:
    """Call one tool. The exit code is 1 if it reports an error.

    \b
    Examples:
      toolvet call cases search --args '{"query": "tea"}'
      toolvet call get_case --arg id=42 --json -- python cases_server.py
    """
    server, tool = inspector.split_server_and_item(words)
    if tool is None and len(inspector.config.servers) > 1:
        raise click.UsageError("Name a server and a tool. `toolvet tools` lists them.")
    name, arguments, values = tool or words[0], parse_json_object(args, "--args"), parse_pairs(pairs)

    async def call(session: ClientSession) -> Outcome:
        tools = {str(each.get("name")): each for each in map(as_object, await session.list("tools/list"))}
        if name not in tools:  # A server may hide a tool and still run it, so the call is sent anyway.
            click.echo(f'note: the server does not list "{one_line(name)}".{did_you_mean(name, tools)}', err=True)
        all_arguments = arguments | coerce_values(values, as_object(tools.get(name, {}).get("inputSchema")))
        with progress_line() as show_progress:
            show_progress(f"calling {name}")
            return await session.call_tool(
                name, all_arguments, on_progress=lambda update: show_progress(f"{name}: {_format_progress(update)}")
            )

    handlers = _build_handlers(elicit, sample, roots)
    inspector.send_and_print(select_server(inspector.config, server), call, handlers, tool=name)


def _format_progress(update: Json) -> str:
    total = f" of {update['total']}" if update.get("total") is not None else ""
    return f"{update.get('progress')}{total} {update.get('message') or ''}"


def _build_handlers(elicit: str | None, sample: str | None, roots: Sequence[Path]) -> dict[str, AnswerFunction]:
    handlers: dict[str, AnswerFunction] = {}
    if elicit is not None:
        content = parse_json_object(elicit, "--elicit")
        handlers["elicitation/create"] = lambda _: {"action": "accept", "content": content}
    if sample is not None:
        message = {"role": "assistant", "content": {"type": "text", "text": sample}, "model": "toolvet"}
        handlers["sampling/createMessage"] = lambda _: message
    if roots:
        handlers["roots/list"] = lambda _: {"roots": [{"uri": root.resolve().as_uri()} for root in roots]}
    return handlers
