"""Extract from replies the values that a later call may need, such as ids and names."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from toolvet.audit.arguments.slots import leaves
from toolvet.audit.words import split_words
from toolvet.core.wire import Message
from toolvet.servers.verdicts import extract_payloads, parse_if_structured

MAX_VALUES_PER_REPLY = 300
MAX_TEXT = 20_000
MAX_VALUE_LENGTH = 120

_LABEL_AND_VALUE = re.compile(
    r"""\b([A-Za-z][\w-]{0,30}(?: [A-Za-z]{1,20})?)["'*`]{0,2} ?[:=][ *]{0,3}["'`]?([\w./@#+-]{1,120})"""
)
_NOUN_AND_VALUE = re.compile(r"""\b([A-Za-z]{2,20}) (?:["'`]([^"'`\n]{1,60})["'`]|#?([\w-]{0,60}\d[\w-]{0,60}))""")
_LIST_ENTRY = re.compile(r"^[ \t*•-]{0,8}(?:\d{1,3}[.)] )?([\w./-]{1,60})[ \t]*(?:$|[:(|-] ?)", re.MULTILINE)


class LabelledValue(NamedTuple):
    """A value found in a reply or in arguments, with the words that say what it is."""

    label: tuple[str, ...]
    """The words of the value's label. A bare entry of a list has none."""
    context: frozenset[str]
    """The words of the enclosing keys, and the nouns in the tool's name."""
    value: str | int


def values_in_reply(reply: Message, context: frozenset[str]) -> list[LabelledValue]:
    found = (labelled for payload in extract_payloads(reply) for labelled in values_in_data(payload, context))
    return list(dict.fromkeys(islice(found, MAX_VALUES_PER_REPLY)))


def values_in_data(data: Any, context: frozenset[str], *, search_text: bool = True) -> Iterator[LabelledValue]:
    for place, value in leaves(data):
        keys = [split_words(step) for step in place if isinstance(step, str)]
        value_context = context.union(*keys[:-1])
        if type(value) is int or (isinstance(value, str) and 0 < len(value) <= MAX_VALUE_LENGTH and "\n" not in value):
            yield LabelledValue(keys[-1] if keys else (), value_context, value)
        if search_text and isinstance(value, str):
            inner = parse_if_structured(value)
            yield from (
                _values_in_text(value[:MAX_TEXT], value_context)
                if inner is value
                else values_in_data(inner, value_context)
            )


def _values_in_text(text: str, context: frozenset[str]) -> Iterator[LabelledValue]:
    for found in _LABEL_AND_VALUE.finditer(text):
        yield LabelledValue(split_words(found[1]), context, found[2].rstrip("."))
    for found in _NOUN_AND_VALUE.finditer(text):
        yield LabelledValue(split_words(found[1]), context, found[2] or found[3])
    if "\n" in text:
        yield from (LabelledValue((), context, found[1]) for found in _LIST_ENTRY.finditer(text))
