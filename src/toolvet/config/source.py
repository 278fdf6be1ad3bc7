"""Read a configuration file within a size limit, and build errors that name a line of it."""

import os
import re
from contextlib import suppress
from pathlib import Path

from toolvet.core.errors import UsageError
from toolvet.core.files import read_text

MAX_YAML_BYTES = 2**20
MAX_HOST_FILE_BYTES = 64 * 2**20
"""This limit is high because Claude Code keeps its history in the same file as its servers."""
MAX_VALUES = 200_000
MAX_DEPTH = 64


def read_source(path: Path, max_bytes: int) -> str:
    with suppress(OSError):  # `read_text` below reports the same problem with a clear message.
        if path.is_char_device() or path.stat().st_size > max_bytes:
            raise UsageError(
                f"{display_path(path)} is too large or is a device. It may have at most {max_bytes // 2**20} MiB."
            )
    return read_text(Path(display_path(path)))


def display_path(path: Path) -> str:
    """Return the path for a message: relative to the current folder if it is inside it, and otherwise unchanged."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def absolute_path(path: Path) -> Path:
    """Make the path absolute and remove `..`, without resolving symbolic links.

    A linked file belongs to the project that holds the link.
    """
    return Path(os.path.normpath(path.absolute()))


def syntax_error_hint(text: str, line: int) -> str:
    """Return a sentence to append to a syntax error if the file shows signs of pasting or merging, or else ""."""
    nearby = "\n".join(text.split("\n")[max(line - 2, 0) : line])
    if re.search(r"(?m)^(<{7}|>{7}) ", text):
        return ". The file holds an unresolved merge conflict"
    if "```" in nearby:
        return ". Remove the ``` lines that were pasted with the text"
    if "\xa0" in nearby:
        return ". Replace the no-break spaces (U+00A0) here with plain ones"
    return ". Replace the curly quotes here with straight ones" if re.search("[\u201c\u201d]", nearby) else ""


def error_at(path: Path, line: int, message: str, *, column: int | None = None) -> UsageError:
    """Build a `UsageError` whose message starts with the file and the line."""
    location = f"{display_path(path)}, line {line}" + (f", column {column}" if column else "")
    return UsageError(f"{location}: {message}{'' if message.endswith(('.', '?')) else '.'}")
