from collections.abc import Sequence
from pathlib import Path

import click

from toolvet.cli.arguments import arg_option, args_option, json_object, named_values, typed
from toolvet.cli.inspector import Inspector, inspects
from toolvet.cli.options import ServerCommand, select_one
from toolvet.cli.output import progress
from toolvet.client import Answer, Session
from toolvet.text import did_you_mean, one_line
from toolvet.wire import Json, Outcome, as_object


@click.command(cls=ServerCommand)
@click.argument("words", nargs=-1, required=True, metavar="[SERVER] TOOL")
@args_option
@arg_option
@click.option("--elicit", metavar="JSON", help="Accept the server's questions to the user with this object.")
@click.option("--sample", metavar="TEXT", help="Answer the server's requests to a model with this text.")
@click.option("--root", "roots", multiple=True, type=Path, metavar="FOLDER", help="Offer the server this root.")
@inspects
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
    server, tool = inspector.server_and_item(words)
    if tool is None and len(inspector.config.servers) > 1:
        raise click.UsageError("Name a server and a tool. `toolvet tools` lists them.")
    name, arguments, values = tool or words[0], json_object(args, "--args"), named_values(pairs)

    async def call(session: Session) -> Outcome:
        tools = {str(each.get("name")): each for each in map(as_object, await session.list("tools/list"))}
        if name not in tools:  # A server may hide a tool and still run it, so the call is sent anyway.
            click.echo(f'note: the server does not list "{one_line(name)}".{did_you_mean(name, tools)}', err=True)
        given = arguments | typed(values, as_object(tools.get(name, {}).get("inputSchema")))
        with progress() as say:
            say(f"calling {name}")
            return await session.call_tool(name, given, on_progress=lambda step: say(f"{name}: {_progress(step)}"))

    inspector.ask_one(select_one(inspector.config, server), call, _answers(elicit, sample, roots))


def _progress(step: Json) -> str:
    total = f" of {step['total']}" if step.get("total") is not None else ""
    return f"{step.get('progress')}{total} {step.get('message') or ''}"


def _answers(elicit: str | None, sample: str | None, roots: Sequence[Path]) -> dict[str, Answer]:
    answers: dict[str, Answer] = {}
    if elicit is not None:
        content = json_object(elicit, "--elicit")
        answers["elicitation/create"] = lambda _: {"action": "accept", "content": content}
    if sample is not None:
        message = {"role": "assistant", "content": {"type": "text", "text": sample}, "model": "toolvet"}
        answers["sampling/createMessage"] = lambda _: message
    if roots:
        answers["roots/list"] = lambda _: {"roots": [{"uri": root.resolve().as_uri()} for root in roots]}
    return answers
