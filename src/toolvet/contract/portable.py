"""Make a contract the same on every machine, by replacing secrets and local folder paths with placeholders."""

import os
import re
import tempfile
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import asdict, replace

from toolvet.config import Config, Target
from toolvet.trace import PLACEHOLDER, Masker

T = TypeVar("T", bound=Struct)

# These folders are not replaced: every machine has them, and descriptions use them as examples.
_EVERYWHERE = ("/", "/tmp")


class Portable:
    """A callable that replaces secrets and folder paths in a JSON value with placeholders.

    Apply it to both sides of a comparison. If a folder is given several names, the first is used.
    """

    def __init__(self, masker: Masker, folders: list[tuple[str, Path]]) -> None:
        self._masker = masker
        self._names: dict[str, str] = {}
        for name, folder in folders:
            for form in (folder.absolute(), Path(os.path.realpath(folder))):
                if str(form) not in _EVERYWHERE:
                    self._names.setdefault(str(form), name)
                    self._names.setdefault(form.as_uri().removeprefix("file://"), name)
        longest_first = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True))) or "(?!)"
        self._folder = re.compile(rf"(?<![\w.}}-])(?:{longest_first})(?![\w-]|\.\w)")

    def of(self, record: T) -> T:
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
        return self._folder.sub(lambda found: self._names[found[0]], masked)


def portable_for(config: Config, target: Target | None, masker: Masker, workspace: Path | None = None) -> Portable:
    """Return a filter for the project, home and temporary folders, and the paths in the server's command."""
    folders = [("${workspace}", workspace or config.folder), ("${workspace}", config.folder), ("${home}", Path.home())]
    if command := target and target.command:
        words = [str(command.cwd), *command.argv[1:], *command.env.values()]
        given = [Path(path) for word in words if (path := word.rpartition("=")[2]).startswith("/")]
        folders += [("${path}", path) for path in given if not path.is_relative_to(config.folder)]
    return Portable(masker, [*folders, ("${tmp}", Path(tempfile.gettempdir()))])
