"""Extract from replies the values that a later call may need, such as ids and names."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from toolvet.audit.arguments.slots import leaves
from toolvet.audit.replies import parsed, payloads
from toolvet.audit.words import words
from toolvet.wire import Message

MAX_CLUES = 300
MAX_TEXT = 20_000
MAX_VALUE = 120

_LABELLED = re.compile(
    r"""\b([A-Za-z][\w-]{0,30}(?: [A-Za-z]{1,20})?)["'*`]{0,2} ?[:=][ *]{0,3}["'`]?([\w./@#+-]{1,120})"""
)
_NAMED = re.compile(r"""\b([A-Za-z]{2,20}) (?:["'`]([^"'`\n]{1,60})["'`]|#?([\w-]{0,60}\d[\w-]{0,60}))""")
_LISTED = re.compile(r"^[ \t*•-]{0,8}(?:\d{1,3}[.)] )?([\w./-]{1,60})[ \t]*(?:$|[:(|-] ?)", re.MULTILINE)


class Clue(NamedTuple):
    """A value found in a reply or in arguments, with the words that say what it is."""

    key: tuple[str, ...]
    """The words of the value's label. A bare entry of a list has none."""
    context: frozenset[str]
    """The words of the enclosing keys, and the nouns in the tool's name."""
    value: str | int


def clues_in_reply(reply: Message, context: frozenset[str]) -> list[Clue]:
    found = (clue for payload in payloads(reply) for clue in clues_in(payload, context))
    return list(dict.fromkeys(islice(found, MAX_CLUES)))


def clues_in(data: Any, context: frozenset[str], *, prose: bool = True) -> Iterator[Clue]:
    for place, value in leaves(data):
        keys = [words(step) for step in place if isinstance(step, str)]
        around = context.union(*keys[:-1])
        if type(value) is int or (isinstance(value, str) and 0 < len(value) <= MAX_VALUE and "\n" not in value):
            yield Clue(keys[-1] if keys else (), around, value)
        if prose and isinstance(value, str):
            inner = parsed(value)
            yield from _in_prose(value[:MAX_TEXT], around) if inner is value else clues_in(inner, around)


def _in_prose(text: str, context: frozenset[str]) -> Iterator[Clue]:
    for found in _LABELLED.finditer(text):
        yield Clue(words(found[1]), context, found[2].rstrip("."))
    for found in _NAMED.finditer(text):
        yield Clue(words(found[1]), context, found[2] or found[3])
    if "\n" in text:
        yield from (Clue((), context, found[1]) for found in _LISTED.finditer(text))
