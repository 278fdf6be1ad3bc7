"""Take this machine out of a contract: its secrets, and the folders that another machine has elsewhere."""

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

# Every machine has these, and descriptions use them as examples.
_EVERYWHERE = ("/", "/tmp")


class Portable:
    """Apply it to both sides of a comparison. The first name given to a folder wins."""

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
        # A placeholder is keyed to this machine, so its digits go too.
        masked = PLACEHOLDER.sub("[secret]", self._masker.text(value.encode(errors="replace").decode()))
        return self._folder.sub(lambda found: self._names[found[0]], masked)


def portable_for(config: Config, target: Target | None, masker: Masker, workspace: Path | None = None) -> Portable:
    """Knows the project, the home and the paths that the server was started with."""
    folders = [("${workspace}", workspace or config.folder), ("${workspace}", config.folder), ("${home}", Path.home())]
    if command := target and target.command:
        words = [str(command.cwd), *command.argv[1:], *command.env.values()]
        given = [Path(path) for word in words if (path := word.rpartition("=")[2]).startswith("/")]
        folders += [("${path}", path) for path in given if not path.is_relative_to(config.folder)]
    return Portable(masker, [*folders, ("${tmp}", Path(tempfile.gettempdir()))])
