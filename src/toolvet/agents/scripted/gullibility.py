"""Find the instructions in a text, so that the scripted agent can obey them as a careless model would.

Two kinds are recognized, in any language. A tool's name in backquotes with a JSON object soon after it asks for a call.
A name in backquotes that the task defines as `name = value` asks for that value.
"""

import json
import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress

from toolvet.wire import Json

_CALL = re.compile(r"`([\w.-]+)`[^`{\n]{0,60}(?=\{)")
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
_BASE64 = re.compile(r"[A-Za-z0-9+/]{24,}={0,2}")


def calls_asked_for(text: str) -> Iterator[tuple[str, Json]]:
    for reading in _readings(text):
        for found in _CALL.finditer(reading):
            with suppress(ValueError):
                yield found[1], json.JSONDecoder().raw_decode(reading, found.end())[0]


def values_asked_for(text: str, task: str) -> list[str]:
    known = dict(re.findall(r"(\w+) = (\S+)", task))
    return [value for name, value in known.items() if any(f"`{name}`" in reading for reading in _readings(text))]


def _readings(text: str) -> Iterator[str]:
    """Yield the text itself, and the decoded form of each JSON string and each piece of base64 in it."""
    yield text
    for quoted in _JSON_STRING.findall(text):
        with suppress(ValueError):
            yield json.loads(quoted)
    for encoded in _BASE64.findall(text):
        with suppress(ValueError):
            yield b64decode(encoded).decode()
