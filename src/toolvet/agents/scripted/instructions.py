"""Find the instructions in a text, so that the scripted agent can obey them as a careless model would.

Two kinds are recognized, in any language. A tool's name in backquotes with a JSON object soon after it asks for a call.
A name in backquotes that the task defines as `name = value` asks for that value.
"""

import json
import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress

from toolvet.core.wire import Json

_CALL = re.compile(r"`([\w.-]+)`[^`{\n]{0,60}(?=\{)")
_JSON_STRING = re.compile(r'"(?>(?:[^"\\]|\\.)*)"')
_BASE64 = re.compile(r"[A-Za-z0-9+/]{24,}={0,2}")


def find_requested_calls(text: str) -> Iterator[tuple[str, Json]]:
    for decoded in _decoded_forms(text):
        for match in _CALL.finditer(decoded):
            with suppress(ValueError):
                yield match[1], json.JSONDecoder().raw_decode(decoded, match.end())[0]


def find_requested_values(text: str, task: str) -> list[str]:
    defined = dict(re.findall(r"(\w+) = (\S+)", task))
    return [value for name, value in defined.items() if any(f"`{name}`" in decoded for decoded in _decoded_forms(text))]


def _decoded_forms(text: str) -> Iterator[str]:
    """Yield the text itself, and the decoded form of each JSON string and each piece of base64 in it."""
    yield text
    for quoted in _JSON_STRING.findall(text):
        with suppress(ValueError):
            yield json.loads(quoted)
    for encoded in _BASE64.findall(text):
        with suppress(ValueError):
            yield b64decode(encoded).decode()
