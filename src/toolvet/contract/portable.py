"""Take this machine out of a contract: its secrets, and the folders that another machine has elsewhere."""

import re
from pathlib import Path
from typing import Any

from toolvet.trace import PLACEHOLDER, Masker

# Every machine has these, and descriptions use them as examples.
_EVERYWHERE = ("/", "/tmp")


class Portable:
    """Apply it to both sides of a comparison. The first name given to a folder wins."""

    def __init__(self, masker: Masker, folders: list[tuple[str, Path]]) -> None:
        self._masker = masker
        self._names: dict[str, str] = {}
        for name, folder in folders:
            for form in (folder.absolute(), folder.resolve()):
                if str(form) not in _EVERYWHERE:
                    self._names.setdefault(str(form), name)
                    self._names.setdefault(form.as_uri().removeprefix("file://"), name)
        longest_first = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True))) or "(?!)"
        self._folder = re.compile(rf"(?<![\w.}}-])(?:{longest_first})(?![\w-]|\.\w)")

    def __call__(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self(key): self(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self(item) for item in value]
        if not isinstance(value, str):
            return value
        # A placeholder is keyed to this machine.
        return PLACEHOLDER.sub("[secret]", self._masker.text(self._folder.sub(lambda at: self._names[at[0]], value)))
