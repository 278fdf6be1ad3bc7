"""Print a server's tools, resources, prompts and replies on the terminal.

This module writes through click and not through `Screen`, because importing rich would double the time that `toolvet
tools` takes.
"""

from collections.abc import Iterable
from typing import Any

import click
from msgspec import json

from toolvet.client import Session
from toolvet.report.sections import declared
from toolvet.text import count, one_line, visible
from toolvet.wire import Json, Message, as_object


def introduction(session: Session) -> Json:
    """Return what the handshake revealed about the server, under the keys of the JSON output."""
    return {
        "protocol": session.revision,
        "transport": session.transport,
        "serverInfo": session.server_info,
        "capabilities": session.capabilities,
        "instructions": session.instructions,
    }


def show_introduction(name: str, listing: Json) -> None:
    identity = " ".join(str(listing["serverInfo"].get(key, "")) for key in ("name", "version")).strip()
    about = one_line(", ".join(filter(None, [identity, f"{listing['protocol']} over {listing['transport']}"])))
    click.echo(f"{click.style(one_line(name), bold=True, underline=True)}  {click.style(about, dim=True)}")


def show_tools(listing: Json, verbose: bool) -> None:
    if verbose:
        _describe(listing["instructions"], verbose, indent=2)
    for tool in map(as_object, listing["tools"]):
        schema = as_object(tool.get("inputSchema"))
        required = schema.get("required") if isinstance(schema.get("required"), list) else []
        parameters = {
            f"{name}{'' if name in (required or ()) else '?'}: {_type_of(each)}": as_object(each).get("description")
            for name, each in as_object(schema.get("properties")).items()
        }
        _item(
            tool.get("name"),
            f"({', '.join(parameters)})",
            f"declares: {declared({'declared': tool.get('annotations')})}",
        )
        _describe(tool.get("description"), verbose)
        for parameter, description in parameters.items():
            if verbose and description:
                _describe(f"{parameter}  {description}", verbose, indent=8)
    _total(count(len(listing["tools"]), "tool"))


def show_resources(listing: Json, verbose: bool) -> None:
    for resource in map(as_object, [*listing["resources"], *listing["resourceTemplates"]]):
        notes = (str(resource[key]) for key in ("name", "mimeType") if resource.get(key))
        _item(resource.get("uri", resource.get("uriTemplate")), "", ", ".join(notes))
        _describe(resource.get("description"), verbose)
    _total(f"{count(len(listing['resources']), 'resource')}, {count(len(listing['resourceTemplates']), 'template')}")


def show_prompts(listing: Json, verbose: bool) -> None:
    for prompt in map(as_object, listing["prompts"]):
        names = (f"{each.get('name')}{'' if each.get('required') else '?'}" for each in _objects(prompt, "arguments"))
        _item(prompt.get("name"), f"({', '.join(names)})", "")
        _describe(prompt.get("description"), verbose)
    _total(count(len(listing["prompts"]), "prompt"))


def show_reply(reply: Message) -> None:
    if (error := reply.error) is not None:
        click.echo(visible(f"error {error.get('code')}: {reply.text}"), err=True)
        return
    blocks = [*_objects(reply.result, "content"), *_objects(reply.result, "contents")]
    said = [_block(block) for block in blocks]
    said += [
        f"{each.get('role')}: {_block(as_object(each.get('content')))}" for each in _objects(reply.result, "messages")
    ]
    click.echo(visible("\n".join(said) if said else _pretty(reply.result.get("structuredContent", reply.result))))
    if reply.failed:
        click.secho("The tool reported an error.", fg="red", err=True)


def _block(block: Json) -> str:
    block = as_object(block.get("resource")) or block
    if isinstance(text := block.get("text"), str):
        try:
            return json.format(text, indent=2) if text.startswith(("{", "[")) else text
        except (ValueError, RecursionError):
            return text
    facts = [str(block[key]) for key in ("type", "uri", "mimeType") if key in block]
    if isinstance(data := block.get("data", block.get("blob")), str):
        facts.append(f"{count(len(data.rstrip('=')) * 3 // 4, 'byte')}; use --json to get them")
    return f"[{', '.join(facts)}]"


def _pretty(value: Any) -> str:
    return json.format(json.encode(value), indent=2).decode()


def _objects(parent: Json, key: str) -> Iterable[Json]:
    return map(as_object, parent[key]) if isinstance(parent.get(key), list) else ()


def _type_of(schema: Any) -> str:
    schema = as_object(schema)
    if isinstance(choices := schema.get("enum"), list) and len(choices) <= 6:
        return "|".join(json.encode(choice).decode() for choice in choices)
    if alternatives := [*_objects(schema, "anyOf"), *_objects(schema, "oneOf")]:
        return "|".join(dict.fromkeys(map(_type_of, alternatives)))
    declared = schema.get("type") or str(schema.get("$ref", "any")).rpartition("/")[2]
    if declared == "array":
        return f"[{_type_of(schema.get('items'))}]"
    return "|".join(map(str, declared)) if isinstance(declared, list) else str(declared)


def _item(name: object, signature: str, note: str) -> None:
    title = click.style(one_line(str(name), 500), bold=True)
    click.echo(f"  {title}{one_line(signature, 2_000)}{note and click.style(f'  {one_line(note)}', fg='cyan')}")


def _describe(text: object, verbose: bool, indent: int = 6) -> None:
    lines = text.strip().split("\n") if isinstance(text, str) and text.strip() else []
    if not verbose and lines:
        lines = [one_line(" ".join(" ".join(lines).split()), 110)]
    for line in lines:
        click.secho(f"{' ' * indent}{visible(line.rstrip())}", dim=True)


def _total(text: str) -> None:
    click.secho(f"  {text}\n", dim=True)
