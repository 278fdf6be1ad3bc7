"""Interpret a resource's URI as its server will: decoded, with no dot segments, and with a file's links resolved."""

import os
import posixpath
import re
from typing import NamedTuple
from urllib.parse import unquote

from toolvet.core.conditions.network import normalize_path

_URI_PARTS = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):(?://([^/?#]*))?([^?#]*)(\?[^#]*)?(?:#.*)?", re.DOTALL)
_GLOB = re.compile(r"[*?[]")


class UriInterpretations(NamedTuple):
    """The forms in which servers could interpret one URI."""

    likely: set[str]
    """A rule allows a URI only if it covers all of these."""
    possible: set[str]
    """A rule denies a URI, or asks, if it covers any of these."""


def interpret(uri: str) -> UriInterpretations:
    """Return the interpretations of a URI. Raises `ValueError` if it is malformed or too ambiguous to match."""
    parts = _URI_PARTS.fullmatch(uri)
    if parts is None or not uri.isprintable() or uri != uri.strip():
        raise ValueError("it has no scheme, or holds unprintable characters or surrounding spaces")
    scheme, host, path, query = parts[1].lower(), parts[2], parts[3], parts[4] or ""
    if scheme == "file":
        return _interpret_file_uri(uri, host, path)
    if host and ("@" in host or "\\" in host or "%" in host or host == ".."):
        raise ValueError("servers interpret its host in different ways")
    # Many servers join the host and the path into one file name, so `..` may not climb out of the path.
    if posixpath.normpath(unquote(path).lstrip("/")).partition("/")[0] == "..":
        raise ValueError("its path climbs out of its root")
    normalized = normalize_path(path)[0 if path.startswith("/") else 1 :] if path else ""
    forms = {f"{scheme}:{'' if name is None else '//' + name}{normalized}" for name in (host, host and host.lower())}
    likely = f"{scheme}:{'' if host is None else '//' + host}{normalized}{unquote(query)}"
    return UriInterpretations({likely}, {uri, likely, *forms, *(each.rstrip("/") for each in forms)})


def pattern_forms(pattern: str) -> set[str]:
    """Return a pattern as written, and normalized in the same way as the URIs that it is matched against."""
    normalized = unquote(pattern)
    if not normalized.startswith("file:///"):
        return {pattern, normalized}
    path = normalized.removeprefix("file://")
    prefix = path[: glob.start()].rpartition("/")[0] if (glob := _GLOB.search(path)) else path
    return {pattern, normalized, f"file://{os.path.realpath(prefix) if prefix else ''}{path[len(prefix) :]}"}


def _interpret_file_uri(uri: str, host: str | None, path: str) -> UriInterpretations:
    if (host or "localhost").lower() != "localhost" or not path.startswith("/"):
        raise ValueError("a file URI must have an absolute path, and no host but localhost")
    normalized = normalize_path(path)
    likely = {f"file://{os.path.realpath(form)}" for form in (normalized, unquote(path))}
    return UriInterpretations(likely, {uri, f"file://{normalized}", *likely})
