"""Look in a server's own code for the names of the fields that it reads.

"Cannot read properties of undefined (reading 'map')" does not name the absent field, but `story.labels.map` in the code
does. The code is only searched as text, and a name from it is only a guess at what to try next.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from toolvet.servers.operations.vocabulary import words_of
from toolvet.servers.standins.shapes import Step

_MAX_FILE_BYTES = 16 * 2**20
_MAX_TEXT = 24 * 2**20
_MAX_USES = 3000
_MAX_ANCHORS = 40
_NEARBY_BEFORE, _NEARBY_AFTER = 500, 2500
_PACKAGE = re.compile(r".*/(?:node_modules/(?:@[^/]+/)?[^/]+|(?:site|dist)-packages/[^/]+)")
_KEY = r"""(?:\??\.get\(|\[)["']([\w@$-]+)["'](?:\]|(?:, [^()]{1,20})?\))"""
_STEP = _KEY + r"""|\??\.([A-Za-z_$][\w$]*)|(?:\?\.)?\[(0)\]"""
_STEPS = re.compile(_STEP)
_CHAIN = re.compile(rf"(?<![\w$.])([A-Za-z_$][\w$]*)((?:{_STEP}){{0,8}})")
_COMPARISON = re.compile(r"""(?:\.|["'])(\w+)(?:["'][\])])?\s*([!=])==?\s*(["'][\w.-]{1,30}["']|\d{1,3}\b)""")
_FAILURE = re.compile(r"err|fail|cancel|undefined|string|object|function|number|boolean", re.IGNORECASE)


class FieldUse(NamedTuple):
    """An expression that reads a field, such as `story.owner.name`."""

    variable: str
    path: tuple[Step, ...]
    following: str
    """The code just after the expression."""


class ServerCode:
    """The text of the packages that define a server's tools."""

    def __init__(self) -> None:
        self._file_count = 0
        self._unread_files: Callable[[], Iterable[Path]] = list
        self._texts: dict[Path, str] = {}
        self._own_packages: set[str] = set()
        self._searched_for: set[str] = set()
        self._text = ""
        self._anchors: list[int] = []

    def use_files(self, count: int, locate: Callable[[], Iterable[Path]]) -> None:
        """Note that the server has loaded `count` source files. They are located and read only if they are needed."""
        if count > self._file_count:
            self._file_count, self._unread_files = count, locate

    def focus(self, tool: str, route_words: Iterable[str]) -> None:
        """Rank what is found from here on by its distance from the tool's name and from the words of its routes."""
        names = _spellings(tool)
        self._load(tool, names)
        paths = [f"{separator}{word}" for word in route_words for separator in "/'\"" if len(word) > 2]
        found = [self._positions(text) for text in (*names, *paths)]
        self._anchors = [place for places in sorted(found, key=len) if len(places) < 12 for place in places]
        del self._anchors[_MAX_ANCHORS:]

    def owners_of(self, name: str) -> list[FieldUse]:
        """Return the expressions whose property `name` is read without a guard, the nearest first."""
        pattern = r"\[0\]" if name == "0" else rf"\.{re.escape(name)}\b"
        ends = [found.start() for found in re.finditer(pattern, self._text)][:_MAX_USES]
        uses = []
        for end in sorted(ends, key=self._distance)[:400]:
            chains = list(_CHAIN.finditer(before := self._text[max(end - 120, 0) : end].rstrip()))
            if chains and chains[-1].end() == len(before):
                uses.append(FieldUse(chains[-1][1], _steps(chains[-1][2]), ""))
        return list(dict.fromkeys(uses))

    def uses_nearby(self) -> list[FieldUse]:
        """Return the expressions that read fields near the tool and its routes."""
        return list(dict.fromkeys(use for anchor in self._anchors[:12] for use in self._uses_around(anchor)))

    def keys_beside(self, key: str) -> list[str]:
        """Return the keys that are read with a subscript near the nearest place at which this one is."""
        places = sorted([*self._positions(f"['{key}']"), *self._positions(f'["{key}"]')], key=self._distance)
        text = self._text[max(places[0] - _NEARBY_BEFORE, 0) : places[0] + _NEARBY_AFTER] if places else ""
        return list(dict.fromkeys(re.findall(r"""[\w\])]\[["'](\w+)["']\](?! = )""", text)))

    def expected_constants(self) -> list[tuple[str, str | int]]:
        """Return the fields that nearby code compares with a constant, as `status !== "OK"` does, with the constant."""
        found = [match for anchor in self._anchors for match in _COMPARISON.findall(self._around(anchor))]
        found.sort(key=lambda match: match[1] != "!")
        pairs = ((name, int(text) if text.isdecimal() else text[1:-1]) for name, _, text in found)
        return list(dict.fromkeys(pair for pair in pairs if not _FAILURE.search(str(pair[1]))))

    def _uses_around(self, anchor: int) -> Iterator[FieldUse]:
        text = self._around(anchor)
        for found in _CHAIN.finditer(text):
            if path := _steps(found[2]):
                yield FieldUse(found[1], path, found[2][-4:] + text[found.end() : found.end() + 8])

    def _around(self, anchor: int) -> str:
        return self._text[max(anchor - _NEARBY_BEFORE, 0) : anchor + _NEARBY_AFTER]

    def _distance(self, position: int) -> int:
        """Return the distance to the nearest anchor. Code before an anchor counts as further away than code after."""
        return min((position - at if position > at else 3 * (at - position) for at in self._anchors), default=0)

    def _positions(self, text: str) -> list[int]:
        return [found.start() for found, _ in zip(re.finditer(re.escape(text), self._text), range(50), strict=False)]

    def _load(self, tool: str, names: list[str]) -> None:
        if tool in self._searched_for:
            return
        self._searched_for.add(tool)
        before = len(self._texts), len(self._own_packages)
        self._texts |= {path: _read(path) for path in self._unread_files() if path not in self._texts}
        self._unread_files = list
        for name in names:
            if name in self._text:
                break
            if packages := {_package_of(path) for path, text in self._texts.items() if name in text}:
                self._own_packages |= packages if len(packages) < 4 else set()
                break
        if before != (len(self._texts), len(self._own_packages)):
            own = (text for path, text in self._texts.items() if _package_of(path) in self._own_packages | {""})
            self._text = "\n".join(own)[:_MAX_TEXT]


def _spellings(tool: str) -> list[str]:
    """Return the names under which a tool may appear in code, with and without a prefix such as `tracker_`."""
    words = words_of(tool)
    variants = [part for part in (words, words[1:]) if len(part) > 1]
    joined = [text for part in variants for text in ("_".join(part), part[0] + "".join(map(str.title, part[1:])))]
    return list(dict.fromkeys(filter(None, [tool, *joined])))


def _package_of(path: Path) -> str:
    """Return the folder of a file's installed package. A file of the server's own project has none."""
    found = _PACKAGE.match(str(path)) or re.match(r".*/lib/python[\d.]*", str(path))
    return found[0] if found else ""


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return file.read(_MAX_FILE_BYTES).decode(errors="replace")
    except OSError:
        return ""


def _steps(text: str) -> tuple[Step, ...]:
    return tuple(key or name or int(index) for key, name, index in _STEPS.findall(text))
