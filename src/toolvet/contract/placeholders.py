"""Make a contract the same on every machine, by replacing secrets and local folder paths with placeholders."""

import os
import re
import tempfile
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import asdict, replace

from toolvet.config import Config, Target
from toolvet.core.trace import PLACEHOLDER, Masker

T = TypeVar("T", bound=Struct)

# These folders are not replaced: every machine has them, and descriptions use them as examples.
_UNIVERSAL_FOLDERS = ("/", "/tmp")


class PlaceholderFilter:
    """A callable that replaces secrets and folder paths in a JSON value with placeholders.

    Apply it to both sides of a comparison. If a folder is given several names, the first is used.
    """

    def __init__(self, masker: Masker, folders: list[tuple[str, Path]]) -> None:
        self._masker = masker
        self._placeholders: dict[str, str] = {}
        for name, folder in folders:
            for form in (folder.absolute(), Path(os.path.realpath(folder))):
                if str(form) not in _UNIVERSAL_FOLDERS:
                    self._placeholders.setdefault(str(form), name)
                    self._placeholders.setdefault(form.as_uri().removeprefix("file://"), name)
        longest_first = "|".join(map(re.escape, sorted(self._placeholders, key=len, reverse=True))) or "(?!)"
        self._folder_pattern = re.compile(rf"(?<![\w.}}-])(?:{longest_first})(?![\w-]|\.\w)")

    def apply_to_struct(self, record: T) -> T:
        return replace(record, **{name: self(value) for name, value in asdict(record).items()})

    def __call__(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self(key): self(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self(item) for item in value)
        if not isinstance(value, str):
            return value
        # The digits in a secret's placeholder depend on this machine's key, so they are removed too.
        masked = PLACEHOLDER.sub("[secret]", self._masker.text(value.encode(errors="replace").decode()))
        return self._folder_pattern.sub(lambda found: self._placeholders[found[0]], masked)


def build_placeholder_filter(
    config: Config, target: Target | None, masker: Masker, workspace: Path | None = None
) -> PlaceholderFilter:
    """Return a filter for the project, home and temporary folders, and the paths in the server's command."""
    folders = [("${workspace}", workspace or config.folder), ("${workspace}", config.folder), ("${home}", Path.home())]
    if command := target and target.command:
        words = [str(command.cwd), *command.argv[1:], *command.env.values()]
        command_paths = [Path(path) for word in words if (path := word.rpartition("=")[2]).startswith("/")]
        folders += [("${path}", path) for path in command_paths if not path.is_relative_to(config.folder)]
    return PlaceholderFilter(masker, [*folders, ("${tmp}", Path(tempfile.gettempdir()))])
