"""Parse the arguments of a tool or a prompt from `--args` and `--arg`."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import msgspec

from toolvet.core.errors import UsageError
from toolvet.core.files import read_text
from toolvet.core.text import one_line
from toolvet.core.wire import Json, as_object

download_option = click.option(
    "--download", is_flag=True, help="Fetch the server's packages or image for the sandbox, with the real network."
)
args_option = click.option("--args", metavar="JSON", help="The arguments as a JSON object, or @FILE, or - for stdin.")
arg_option = click.option("-a", "--arg", "pairs", multiple=True, metavar="NAME=VALUE", help="One argument.")


def parse_json_object(text: str | None, option: str) -> Json:
    """Parse an option's value as a JSON object. `@FILE` reads it from a file, and `-` from standard input."""
    if text is None:
        return {}
    if text == "-":
        text = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
    elif text.startswith("@"):
        text = read_text(Path(text[1:]))
    try:
        return msgspec.json.decode(text, type=Json)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"""{option} takes a JSON object, such as '{{"query": "tea"}}': {error}.""") from None


def parse_pairs(pairs: Sequence[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise UsageError(f'--arg takes NAME=VALUE, not "{one_line(pair)}".')
    return {name: value for name, _, value in (pair.partition("=") for pair in pairs)}


def coerce_values(values: dict[str, str], schema: Json) -> Json:
    """Parse each value as JSON, unless the schema allows a string for it or it is not valid JSON."""
    properties = as_object(schema.get("properties"))
    return {name: _coerce_value(value, as_object(properties.get(name))) for name, value in values.items()}


def _coerce_value(value: str, schema: Json) -> Any:
    if '"string"' not in msgspec.json.encode([schema.get("type"), schema.get("anyOf")]).decode():
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(value)
    return value
