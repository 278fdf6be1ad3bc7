"""The file that keeps the entries which connectors have replaced. For `.mcp.json` it is `.mcp.json.toolvet`.

It is meant to be committed and edited. Each piece of text is stored as the host's file had it, below a line that starts
with `===` and says where it belongs.
"""

import re
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from toolvet.config.hosts import syntax
from toolvet.config.source import MAX_HOST_FILE_BYTES, display_path, error_at, read_source
from toolvet.core.errors import UsageError

SUFFIX = ".toolvet"
CONNECTOR_OPTION = "--find-config"
"""Every connector that starts the proxy passes this option, by which it is recognised."""
CONNECTION_KEYS = frozenset(
    {"type", "transport", "command", "args", "cwd", "env", "environment", "envFile", "env_vars"}
    | {"url", "httpUrl", "serverUrl", "headers", "http_headers", "env_http_headers", "bearer_token_env_var"}
    | {"oauth", "auth", "oauth_resource", "scopes", "headersHelper", "authProviderType", "targetAudience"}
)
"""The keys that say how to reach a server. The others tell the host how to use it, and stay in the host's file."""

_FORMAT = 1
_INTRODUCTION = """\
# toolvet originals, format {format}
# These are the entries that `toolvet connector --write` replaced in {name}. toolvet starts the servers from them, so
# edit them here, and commit this file with that one. `toolvet connector --undo` puts them back.
"""


class PieceHeading(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Says what a piece of text is, and where in the host's file it belongs."""

    keys: syntax.Keys
    kind: Literal["replaced", "added", "filled", "created"] = "replaced"
    """An entry was `replaced` or `added`. To add one, an empty object was `filled`, or it or the file was `created`."""
    url: str | None = None
    """The address in the connector, if that points at a proxy which already listens."""
    written: str = ""
    """A hash of the connector as toolvet wrote it, by which an edit of it is noticed."""


class OriginalPiece(Struct):
    heading: PieceHeading
    text: str = ""
    line: int = 0


def originals_path(host_path: Path) -> Path:
    return host_path.with_name(host_path.name + SUFFIX)


def starts_proxy(value: Any) -> bool:
    """Return whether an entry is a connector that starts the proxy."""
    words = (value.get("args") or value.get("command")) if isinstance(value, dict) else None
    return isinstance(words, list) and "proxy" in words and CONNECTOR_OPTION in words


class Originals:
    """The pieces that are kept for one host's file."""

    def __init__(self, host_path: Path, text: str = "") -> None:
        self.path, self._host_path = originals_path(host_path), host_path
        self._introduction, *parts = re.split(r"(?:\A|\r?\n)=== (.*?)(?=\r?\n|\Z)", re.sub(r"\r?\n\Z", "", text))
        if (found := re.match(r"# toolvet originals, format (\d+)", text)) and found[1] != str(_FORMAT):
            raise error_at(self.path, 1, f"format {found[1]} is newer than this toolvet reads. Upgrade toolvet")
        self.pieces: list[OriginalPiece] = []
        line = self._introduction.count("\n") + 1 + bool(self._introduction)
        for heading, body in zip(parts[::2], parts[1::2], strict=True):
            try:
                parsed = msgspec.json.decode(heading, type=PieceHeading)
            except msgspec.DecodeError as error:
                raise error_at(self.path, line, f"this line is damaged ({error}). Restore it from git") from None
            self.pieces.append(OriginalPiece(parsed, re.sub(r"\A\r?\n", "", body), line + 1))
            line += body.count("\n") + 1

    @classmethod
    def read(cls, host_path: Path) -> "Originals":
        path = originals_path(host_path)
        return cls(host_path, read_source(path, MAX_HOST_FILE_BYTES) if path.exists() else "")

    def of_entry(self, keys: syntax.Keys) -> list[OriginalPiece]:
        return [
            each for each in self.pieces if each.heading.keys == keys and each.heading.kind in ("replaced", "added")
        ]

    def behind(self, keys: syntax.Keys, value: Any) -> list[OriginalPiece]:
        """Return an entry's pieces if it is still a connector. One that the user has since replaced has none."""
        pieces = self.of_entry(keys)
        url = pieces[0].heading.url if pieces else None
        return pieces if starts_proxy(value) or (url and isinstance(value, dict) and url in value.values()) else []

    def parse(self, pieces: list[OriginalPiece]) -> dict[str, Any]:
        """Return the entry that these pieces hold. An error names the line in this file."""
        text = ""
        for piece in pieces:
            text += "\n" * max(piece.line - 1 - text.count("\n"), bool(text)) + piece.text
        try:
            document = syntax.parse(self._host_path, text)
        except UsageError as error:
            raise UsageError(str(error).replace(display_path(self._host_path), display_path(self.path), 1)) from None
        if not syntax.is_toml(self._host_path):
            return document
        # Below the header of the table of servers, an entry's keys lack that table's name.
        root, name = pieces[0].heading.keys
        found = (document.get(name), syntax.value_at(document, (root, name)))
        return {key: value for each in found if isinstance(each, dict) for key, value in each.items()}

    def render(self, newline: str) -> str:
        introduction = _INTRODUCTION.format(format=_FORMAT, name=self._host_path.name).replace("\n", newline)
        lines = [self._introduction or introduction]
        for piece in self.pieces:
            lines += [f"=== {msgspec.json.encode(piece.heading).decode()}", *filter(None, [piece.text])]
        return newline.join(lines) + newline
