"""List the content that a server declares, and choose the arguments with which to read each item."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple
from urllib.parse import unquote

from toolvet.core.samples import SAMPLE_WORD
from toolvet.core.wire import Json, Replied, as_object
from toolvet.servers.client import ClientSession
from toolvet.servers.content.requests import GET_PROMPT, READ_RESOURCE
from toolvet.servers.inventory import Inventory

MAX_RESOURCES = 25
"""Resources are often a server's data, and may be thousands. Templates and prompts are its code."""
MAX_OF_OTHER_KINDS = 200
_MADE_UP_VALUES = ("1", SAMPLE_WORD, "README.md")
_MAX_TEMPLATE_CHARACTERS = 2048
_EXPRESSION = re.compile(r"\{[^{}]*\}")


class ContentItem(NamedTuple):
    """One resource, resource template or prompt."""

    kind: Literal["resource", "template", "prompt"]
    name: str
    """The name under which it is read as a tool is called."""
    declaration: Json
    variables: tuple[str, ...] = ()
    """The arguments that a read needs."""


class ReadArguments(NamedTuple):
    values: dict[str, str]
    made_up: bool = False
    """Whether toolvet invented a value. If it did not, the server has no excuse for failing."""


def content_items(inventory: Inventory) -> list[ContentItem]:
    """Return everything that the server declares besides tools, sorted by name within each kind."""
    items = [
        *(
            ContentItem("resource", READ_RESOURCE + uri, declared)
            for uri, declared in _by_key(inventory.resources, "uri")
        ),
        *(
            ContentItem("template", READ_RESOURCE + template, declared, _template_variables(template))
            for template, declared in _by_key(inventory.templates, "uriTemplate")
        ),
        *(
            ContentItem("prompt", GET_PROMPT + name, declared, _required_arguments(declared))
            for name, declared in _by_key(inventory.prompts, "name")
        ),
    ]
    return list({item.name: item for item in items}.values())


def within_limits(items: list[ContentItem]) -> list[ContentItem]:
    """Return the items that are read without a probe."""
    limits = {"resource": MAX_RESOURCES, "template": MAX_OF_OTHER_KINDS, "prompt": MAX_OF_OTHER_KINDS}
    return [item for kind, limit in limits.items() for item in [each for each in items if each.kind == kind][:limit]]


async def choose_arguments(session: ClientSession, item: ContentItem, inventory: Inventory) -> list[ReadArguments]:
    """Return the arguments to try. Those that the server itself offers, in its list or as completions, come first."""
    if not item.variables:
        return [ReadArguments({})]
    offered = next(_listed_examples(item, inventory), None) or await _ask_for_completions(session, item)
    if len(offered) == len(item.variables):
        first = [ReadArguments(offered)]
        offered = {}
    else:
        first = []
    return first + [ReadArguments(dict.fromkeys(item.variables, value) | offered, True) for value in _MADE_UP_VALUES]


def _by_key(declarations: list[Json], key: str) -> list[tuple[str, Json]]:
    named = {each[key]: each for each in map(as_object, declarations) if isinstance(each.get(key), str)}
    return sorted(named.items())


def _template_variables(template: str) -> tuple[str, ...]:
    from uritemplate import URITemplate

    with suppress(ValueError, IndexError):
        if len(template) <= _MAX_TEMPLATE_CHARACTERS:
            return tuple(URITemplate(template).variable_names)
    return ()


def _required_arguments(prompt: Json) -> tuple[str, ...]:
    declared = prompt.get("arguments")
    arguments = map(as_object, declared if isinstance(declared, list) else ())
    return tuple(dict.fromkeys(str(argument.get("name")) for argument in arguments if argument.get("required")))


def _listed_examples(item: ContentItem, inventory: Inventory) -> Iterator[dict[str, str]]:
    """Yield the value with which a template of one variable gives a resource that the server lists."""
    fixed = _EXPRESSION.split(item.name.removeprefix(READ_RESOURCE))
    if item.kind == "template" and len(fixed) == 2 and len(item.variables) == 1:
        for uri, _ in _by_key(inventory.resources, "uri"):
            value = uri.removeprefix(fixed[0]).removesuffix(fixed[1])
            if uri == value.join(fixed) and re.fullmatch(r"[^/?#]+", value):
                yield {item.variables[0]: unquote(value)}


async def _ask_for_completions(session: ClientSession, item: ContentItem) -> dict[str, str]:
    subject = item.name.partition(" ")[2]
    ref = {"type": "ref/prompt", "name": subject} if item.kind == "prompt" else {"type": "ref/resource", "uri": subject}
    values: dict[str, str] = {}
    for variable in item.variables if "completions" in session.capabilities else ():
        params = {"ref": ref, "argument": {"name": variable, "value": ""}, "context": {"arguments": {**values}}}
        outcome = await session.request("completion/complete", params)
        result = outcome.message.result if isinstance(outcome, Replied) else {}
        match as_object(result.get("completion")).get("values"):
            case [str(first), *_]:
                values[variable] = first
    return values
