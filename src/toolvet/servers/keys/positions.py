"""Find the places in an HTTP request that carry a key, and replace the values there.

A position includes the text around the key, as in `Bearer {TRACKER_TOKEN}`. So a server cannot get the key put into
another header, into another part of the same header, or beside other text that the service might repeat.
"""

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote, unquote_plus

from toolvet.core.trace.sensor_events import KeyPlace, KeyPosition
from toolvet.servers.http_messages import HttpRequest

Replacement = Callable[[KeyPosition, str], str]
"""Gets a position and the text that stands there, and returns the text to send."""

_HEADER_PART = re.compile(r"[^;,\s](?:[^;,]*[^;,\s])?")
_JSON_MEMBER = re.compile(r'("(?P<name>\w+)"\s*:\s*)(?P<value>"(?:[^"\\]|\\.)*")')
_SIGNATURE = re.compile(r"signature|hmac|(?:^|[-_])sig(?:n|ned)?$", re.IGNORECASE)
_SIGNED_AUTHORIZATION = re.compile(r"signature=|^\S*(?:hmac|digest|hawk|sharedkey)", re.IGNORECASE)


def find_positions(request: HttpRequest, names: Mapping[str, str], signs_in: bool) -> tuple[KeyPosition, ...]:
    """Return the positions at which a request has one of the values of `names`, which gives each value's name."""
    found: list[KeyPosition] = []

    def collect(position: KeyPosition, text: str) -> str:
        found.append(position)
        return text

    replace_at_positions(request, names, signs_in, collect)
    return tuple(dict.fromkeys(found))


def replace_at_positions(
    request: HttpRequest, names: Mapping[str, str], signs_in: bool, replacement: Replacement
) -> HttpRequest:
    """Return the request with `replacement` applied at each position. Only a sign-in has positions in its body."""
    editor = _Editor(names, replacement)
    path, mark, query = request.target.partition("?")
    has_fields = signs_in and request.complete and not request.header("content-encoding")
    return replace(
        request,
        target=path + mark + editor.form(query, "query"),
        headers=tuple((name, editor.header(name.lower(), value)) for name, value in request.headers),
        body=editor.body(request.body, path) if has_fields else request.body,
    )


def is_signed(request: HttpRequest) -> bool:
    """Tell whether a request has a signature, which a replaced key could make invalid."""
    names = (*(name for name, _ in request.headers), *request.query)
    return any(map(_SIGNATURE.search, names)) or bool(_SIGNED_AUTHORIZATION.search(request.header("authorization")))


class _Editor:
    """Applies a replacement to the parts of a request. A part that it does not change keeps its bytes."""

    def __init__(self, names: Mapping[str, str], replacement: Replacement) -> None:
        self._names, self._replacement = names, replacement

    def header(self, name: str, value: str) -> str:
        if self._holds_key(value):
            return _HEADER_PART.sub(lambda part: self._edit("header", name, part[0]), value)
        scheme, _, encoded = value.partition(" ")
        if name == "authorization" and scheme.lower() == "basic":
            with suppress(ValueError):
                user, colon, password = b64decode(encoded.strip(), validate=True).decode().partition(":")
                edited = self._edit("basic", "user", user) + colon + self._edit("basic", "password", password)
                return f"{scheme} {b64encode(edited.encode()).decode()}"
        return value

    def form(self, text: str, place: KeyPlace, prefix: str = "") -> str:
        pairs = []
        for pair in text.split("&"):
            name, _, encoded = pair.partition("=")
            edited = self._edit(place, prefix + unquote_plus(name), value := unquote_plus(encoded))
            pairs.append(pair if edited == value else f"{name}={quote(edited, safe='')}")
        return "&".join(pairs)

    def body(self, body: bytes, path: str) -> bytes:
        def edit_member(member: re.Match[str]) -> str:
            edited = self._edit("sign_in", f"{path} {member['name']}", value := json.loads(member["value"]))
            return member[0] if edited == value else member[1] + json.dumps(edited)

        with suppress(ValueError):
            text = body.decode()
            is_json = text.lstrip().startswith("{")
            return (_JSON_MEMBER.sub(edit_member, text) if is_json else self.form(text, "sign_in", f"{path} ")).encode()
        return body

    def _holds_key(self, text: str) -> bool:
        return any(map(text.__contains__, self._names))

    def _edit(self, place: KeyPlace, name: str, text: str) -> str:
        if not self._holds_key(text):
            return text
        template, secrets = text, set()
        for value in sorted(self._names, key=len, reverse=True):
            if value in template:
                template = template.replace(value, f"{{{self._names[value]}}}")
                secrets.add(self._names[value])
        return self._replacement(KeyPosition(place, name, template, tuple(sorted(secrets))), text)
