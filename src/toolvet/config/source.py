"""Read a configuration file within limits, and say where in it something is wrong."""

import os
import re
from contextlib import suppress
from pathlib import Path

from toolvet.errors import UsageError
from toolvet.files import read_text

MAX_YAML_BYTES = 2**20
MAX_HOST_FILE_BYTES = 64 * 2**20
"""Claude Code keeps its history in the same file as its servers."""
MAX_VALUES = 200_000
MAX_DEPTH = 64


def read_source(path: Path, max_bytes: int) -> str:
    with suppress(OSError):  # Reading names the cause.
        if path.is_char_device() or path.stat().st_size > max_bytes:
            raise UsageError(
                f"{shown_path(path)} is no file of at most {max_bytes // 2**20} MiB, the limit for its kind."
            )
    return read_text(Path(shown_path(path)))


def shown_path(path: Path) -> str:
    """Relative to the current folder, if it lies there."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def absolute(path: Path) -> Path:
    """Without `..`, and with links left alone: a linked file belongs to the project that holds the link."""
    return Path(os.path.normpath(path.absolute()))


def usual_cause(text: str, line: int) -> str:
    """A sentence to append to a parser's complaint about this line, if the file shows signs of pasting or merging."""
    nearby = "\n".join(text.split("\n")[max(line - 2, 0) : line])
    if re.search(r"(?m)^(<{7}|>{7}) ", text):
        return ". The file holds an unresolved merge conflict"
    if "```" in nearby:
        return ". Remove the ``` lines that came with it from a page"
    if "\xa0" in nearby:
        return ". Replace the no-break spaces (U+00A0) here with plain ones"
    return ". Replace the curly quotes here with straight ones" if re.search("[\u201c\u201d]", nearby) else ""


def mistake(path: Path, line: int, message: str, *, column: int | None = None) -> UsageError:
    place = f"{shown_path(path)}, line {line}" + (f", column {column}" if column else "")
    return UsageError(f"{place}: {message}{'' if message.endswith(('.', '?')) else '.'}")
