"""Compare a server's declarations with their pins: the lock, the approved dossier, or both.

If there is neither, the server's first list is the pin.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from toolvet.config import Config, resolve
from toolvet.contract import LockedServer, fingerprint, read_lock
from toolvet.contract.portable import portable_for
from toolvet.errors import UsageError
from toolvet.policy.case import Tool
from toolvet.policy.state.endorsements import Endorsement
from toolvet.text import one_line
from toolvet.trace import Masker
from toolvet.wire import Json, as_object


class _Pin(NamedTuple):
    """The fingerprint of each tool by name, and the words that name where they came from."""

    source: str
    tools: dict[str, str]


class Pins:
    """The pinned tools, instructions and version of one server."""

    def __init__(
        self,
        config: Config,
        server: str,
        masker: Masker,
        locked: LockedServer | None,
        endorsement: Endorsement | None,
        workspace: Path | None = None,
    ) -> None:
        target = None
        with suppress(UsageError):  # A recording needs none of the server's variables.
            target = resolve(config, server, workspace=workspace)
        self._portable = portable_for(config, target, masker, workspace)
        self.locked, self.endorsement = locked, endorsement
        self._pins: list[_Pin] = []
        self._instructions: dict[str, str | None] = {}
        self._verified: dict[str, Tool] = {}
        if locked and locked.tools is not None:
            self.pin("the lock", locked.tools.values())
            self._instructions["the lock"] = locked.instructions
        if endorsement:
            self.pin("the approved dossier", endorsement.tools)
            self._instructions["the approved dossier"] = endorsement.instructions

    @property
    def is_empty(self) -> bool:
        return not self._pins

    def pin(self, source: str, declarations: Iterable[Any]) -> None:
        self._pins.append(_Pin(source, {name: self._mark(tool) for name, tool in named(declarations)}))

    def check(self, declarations: Iterable[Any]) -> dict[str, Tool | str]:
        """Map each name to its tool, or to the reason why the tool is withheld.

        If a name is declared more than once, one differing declaration withholds them all.
        """
        found: dict[str, Tool | str] = {}
        for name, declaration in named(declarations):
            if not isinstance(found.get(name), str):
                found[name] = self._verify(name, declaration)
        return found

    def objection_to_instructions(self, text: object) -> str | None:
        """Say why the instructions must be withheld, or return None. With no pin, the first ones become the pin."""
        if not self._instructions:
            self._instructions["those first seen"] = text if isinstance(text, str) else None
        differing = (source for source, pinned in self._instructions.items() if self._mark(text) != self._mark(pinned))
        return next((f"they differ from {source}" for source in differing), None) if text else None

    def objection_to_version(self, server_info: object) -> str | None:
        """Say how the server's name and version differ from the approved ones, or return None."""
        approved, given = self.endorsement.server_info if self.endorsement else {}, as_object(server_info)
        was, now = (" ".join(str(info.get(key, "")) for key in ("name", "version")) for info in (approved, given))
        if approved and given and was != now:
            return f'its server is now "{one_line(now, 80)}", and "{one_line(was, 80)}" was approved'
        return None

    def _verify(self, name: str, declaration: Json) -> Tool | str:
        if (known := self._verified.get(name)) and known.fingerprint == fingerprint(declaration):
            return known
        mark = self._mark(declaration)
        for pin in self._pins:
            if pin.tools.get(name) != mark:
                return (
                    f"its declaration differs from {pin.source}" if name in pin.tools else f"it is not in {pin.source}"
                )
        self._verified[name] = tool_of(name, declaration, self.locked, self.endorsement)
        return self._verified[name]

    def _mark(self, value: Any) -> str:
        return fingerprint(self._portable(value))


def locked_servers(config: Config) -> dict[str, LockedServer]:
    return read_lock(config.lock_path).servers if config.lock_path.exists() else {}


def tool_of(name: str, declaration: Json, locked: LockedServer | None, endorsement: Endorsement | None) -> Tool:
    """Join a declaration with the effects and replies that the lock and the approved dossier record for it."""
    probes = [probe for probe in locked.probes if probe.tool == name] if locked else []
    traffic = [locked.traffic[name]] if locked and name in locked.traffic else []
    return Tool(
        declaration,
        endorsement.observed.get(name) if endorsement else None,
        [effect for probe in probes for effect in probe.effects or ()],
        [*(probe.reply for probe in probes), *traffic],
    )


def named(declarations: Iterable[Any]) -> Iterator[tuple[str, Json]]:
    """Yield each declaration that has a name, with that name."""
    return ((tool["name"], tool) for tool in map(as_object, declarations) if isinstance(tool.get("name"), str))
