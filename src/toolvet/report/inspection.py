"""Print a server's tools, resources, prompts and replies on the terminal.

This module writes through click and not through `Screen`, because importing rich would double the time that `toolvet
tools` takes.
"""

from collections.abc import Iterable
from typing import Any

import click
from msgspec import json

from toolvet.core.text import count, one_line, visible
from toolvet.core.wire import Json, Message, as_object
from toolvet.report.sections import describe_hints
from toolvet.servers.client import ClientSession


def handshake_info(session: ClientSession) -> Json:
    """Return what the handshake revealed about the server, under the keys of the JSON output."""
    url = getattr(session.channel.endpoint, "redirected_url", None)
    return {
        "protocol": session.revision,
        "transport": session.transport,
        "serverInfo": session.server_info,
        "capabilities": session.capabilities,
        "instructions": session.instructions,
    } | ({"redirectedTo": session.trace.masker.text(url)} if url else {})


def show_server_heading(name: str, listing: Json) -> None:
    identity = " ".join(str(listing["serverInfo"].get(key, "")) for key in ("name", "version")).strip()
    redirect = f"redirected to {listing['redirectedTo']}" if "redirectedTo" in listing else None
    about = one_line(
        ", ".join(filter(None, [identity, f"{listing['protocol']} over {listing['transport']}", redirect]))
    )
    click.echo(f"{click.style(one_line(name), bold=True, underline=True)}  {click.style(about, dim=True)}")


def show_tools(listing: Json, verbose: bool) -> None:
    if verbose:
        _print_description(listing["instructions"], verbose, indent=2)
    for tool in map(as_object, listing["tools"]):
        schema = as_object(tool.get("inputSchema"))
        required = schema.get("required") if isinstance(schema.get("required"), list) else []
        parameters = {
            f"{name}{'' if name in (required or ()) else '?'}: {_format_type(each)}": as_object(each).get("description")
            for name, each in as_object(schema.get("properties")).items()
        }
        _print_item(
            tool.get("name"),
            f"({', '.join(parameters)})",
            f"declares: {describe_hints(tool.get('annotations'))}",
        )
        _print_description(tool.get("description"), verbose)
        for parameter, description in parameters.items():
            if verbose and description:
                _print_description(f"{parameter}  {description}", verbose, indent=8)
    _print_total(count(len(listing["tools"]), "tool"))


def show_resources(listing: Json, verbose: bool) -> None:
    for resource in map(as_object, [*listing["resources"], *listing["resourceTemplates"]]):
        notes = (str(resource[key]) for key in ("name", "mimeType") if resource.get(key))
        _print_item(resource.get("uri", resource.get("uriTemplate")), "", ", ".join(notes))
        _print_description(resource.get("description"), verbose)
    _print_total(
        f"{count(len(listing['resources']), 'resource')}, {count(len(listing['resourceTemplates']), 'template')}"
    )


def show_prompts(listing: Json, verbose: bool) -> None:
    for prompt in map(as_object, listing["prompts"]):
        names = (
            f"{each.get('name')}{'' if each.get('required') else '?'}" for each in _objects_at(prompt, "arguments")
        )
        _print_item(prompt.get("name"), f"({', '.join(names)})", "")
        _print_description(prompt.get("description"), verbose)
    _print_total(count(len(listing["prompts"]), "prompt"))


def show_reply(reply: Message) -> None:
    if (error := reply.error) is not None:
        click.echo(visible(f"error {error.get('code')}: {reply.text}"), err=True)
        return
    blocks = [*_objects_at(reply.result, "content"), *_objects_at(reply.result, "contents")]
    texts = [_format_content(block) for block in blocks]
    texts += [
        f"{each.get('role')}: {_format_content(as_object(each.get('content')))}"
        for each in _objects_at(reply.result, "messages")
    ]
    click.echo(
        visible("\n".join(texts) if texts else _format_json(reply.result.get("structuredContent", reply.result)))
    )
    if reply.failed:
        click.secho("The reply is marked as an error.", fg="red", err=True)


def _format_content(block: Json) -> str:
    block = as_object(block.get("resource")) or block
    if isinstance(text := block.get("text"), str):
        try:
            return json.format(text, indent=2) if text.startswith(("{", "[")) else text
        except (ValueError, RecursionError):
            return text
    details = [str(block[key]) for key in ("type", "uri", "mimeType") if key in block]
    if isinstance(data := block.get("data", block.get("blob")), str):
        details.append(f"{count(len(data.rstrip('=')) * 3 // 4, 'byte')}; use --json to get them")
    return f"[{', '.join(details)}]"


def _format_json(value: Any) -> str:
    return json.format(json.encode(value), indent=2).decode()


def _objects_at(parent: Json, key: str) -> Iterable[Json]:
    return map(as_object, parent[key]) if isinstance(parent.get(key), list) else ()


def _format_type(schema: Any) -> str:
    schema = as_object(schema)
    if isinstance(choices := schema.get("enum"), list) and len(choices) <= 6:
        return "|".join(json.encode(choice).decode() for choice in choices)
    if alternatives := [*_objects_at(schema, "anyOf"), *_objects_at(schema, "oneOf")]:
        return "|".join(dict.fromkeys(map(_format_type, alternatives)))
    declared = schema.get("type") or str(schema.get("$ref", "any")).rpartition("/")[2]
    if declared == "array":
        return f"[{_format_type(schema.get('items'))}]"
    return "|".join(map(str, declared)) if isinstance(declared, list) else str(declared)


def _print_item(name: object, signature: str, note: str) -> None:
    title = click.style(one_line(str(name), 500), bold=True)
    click.echo(f"  {title}{one_line(signature, 2_000)}{note and click.style(f'  {one_line(note)}', fg='cyan')}")


def _print_description(text: object, verbose: bool, indent: int = 6) -> None:
    lines = text.strip().split("\n") if isinstance(text, str) and text.strip() else []
    if not verbose and lines:
        lines = [one_line(" ".join(" ".join(lines).split()), 110)]
    for line in lines:
        click.secho(f"{' ' * indent}{visible(line.rstrip())}", dim=True)


def _print_total(text: str) -> None:
    click.secho(f"  {text}\n", dim=True)
