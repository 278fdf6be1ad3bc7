"""Compare a server's declarations with their pins: the lock, the approved dossier, or both.

If there is neither, the server's first list is the pin.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from toolvet.config import Config, resolve
from toolvet.config.reproduce import command_line
from toolvet.contract.lock import LockedServer
from toolvet.contract.lock_file import read_lock
from toolvet.contract.placeholders import build_placeholder_filter
from toolvet.core.errors import UsageError
from toolvet.core.schema.legacy_output import without_output_wrapper
from toolvet.core.text import one_line
from toolvet.core.trace import Masker
from toolvet.core.wire import Json, as_object
from toolvet.proxy.policy.assessed_call import PinnedTool
from toolvet.proxy.policy.state.dossier_approvals import DeclarationPins, DossierApproval
from toolvet.servers.inventory import fingerprint

_DOSSIER = "the approved dossier"


class _Pin(NamedTuple):
    """The fingerprints that each tool may have, by name, and the words that name where they came from."""

    source: str
    tools: dict[str, list[str]]


class Pins:
    """The pinned tools, instructions and version of one server."""

    def __init__(
        self,
        config: Config,
        server: str,
        masker: Masker,
        locked: LockedServer | None,
        approval: DossierApproval | None,
        workspace: Path | None = None,
    ) -> None:
        target = None
        with suppress(UsageError):  # A recording needs none of the server's variables.
            target = resolve(config, server, workspace=workspace)
        self._make_portable = build_placeholder_filter(config, target, masker, workspace)
        self.locked, self.approval = locked, approval
        self.lock_command = command_line(config, "lock", server)
        """The command that brings the lock up to date."""
        self._pins: list[_Pin] = []
        self._instructions: dict[str, str] = {}
        """The fingerprint of the instructions, by the source of the pin."""
        self._verified: dict[str, PinnedTool] = {}
        if locked and locked.tools is not None:
            self.pin("the lock", [*locked.tools.values(), *locked.capable_tools.values()])
            self._instructions["the lock"] = self._fingerprint(locked.instructions)
        self.approved = approval and (approval.pins or self._pins_of(approval))
        if self.approved:
            self._pins.append(_Pin(_DOSSIER, self.approved.tools))
            self._instructions[_DOSSIER] = self.approved.instructions

    @property
    def is_empty(self) -> bool:
        return not self._pins

    def pin(self, source: str, declarations: Iterable[Any]) -> None:
        self._pins.append(_Pin(source, self._fingerprint_tools(declarations)))

    def check(self, declarations: Iterable[Any]) -> dict[str, PinnedTool | str]:
        """Map each name to its tool, or to the reason why the tool is withheld.

        If a name is declared more than once, one differing declaration withholds them all.
        """
        tools: dict[str, PinnedTool | str] = {}
        for name, declaration in named_declarations(declarations):
            if not isinstance(tools.get(name), str):
                tools[name] = self._verify(name, declaration)
        return tools

    def instructions_mismatch(self, text: object) -> str | None:
        """Say why the instructions must be withheld, or return None. With no pin, the first ones become the pin."""
        if not self._instructions:
            self._instructions["those first seen"] = self._fingerprint(text if isinstance(text, str) else None)
        differing = (source for source, pinned in self._instructions.items() if self._fingerprint(text) != pinned)
        return next((f"they differ from {source}" for source in differing), None) if text else None

    def version_mismatch(self, server_info: object) -> str | None:
        """Say how the server's name and version differ from the approved ones, or return None."""
        approved, current = self.approval.server_info if self.approval else {}, as_object(server_info)
        approved_version, current_version = (
            " ".join(str(info.get(key, "")) for key in ("name", "version")) for info in (approved, current)
        )
        if approved and current and approved_version != current_version:
            now, before = one_line(current_version, 80), one_line(approved_version, 80)
            return f'its server is now "{now}", and "{before}" was approved'
        return None

    def _verify(self, name: str, declaration: Json) -> PinnedTool | str:
        if (known := self._verified.get(name)) and known.fingerprint == fingerprint(declaration):
            return known
        actual = self._fingerprint(without_output_wrapper(declaration))
        for pin in self._pins:
            if actual not in pin.tools.get(name, ()):
                problem = "its declaration differs from" if name in pin.tools else "it is not in"
                is_approved = any(each.source == _DOSSIER and actual in each.tools.get(name, ()) for each in self._pins)
                return f"{problem} {pin.source}" + (
                    f". It is approved, so run `{self.lock_command}`" if is_approved else ""
                )
        self._verified[name] = build_pinned_tool(name, declaration, self.locked, self.approval)
        return self._verified[name]

    def _pins_of(self, approval: DossierApproval) -> DeclarationPins:
        tools = self._fingerprint_tools([*approval.tools, *_tools_that_no_audit_sees(self.locked, approval)])
        return DeclarationPins(tools, self._fingerprint(approval.instructions))

    def _fingerprint_tools(self, declarations: Iterable[Any]) -> dict[str, list[str]]:
        tools: dict[str, list[str]] = {}
        for name, declaration in named_declarations(declarations):
            tools.setdefault(name, []).append(self._fingerprint(without_output_wrapper(declaration)))
        return tools

    def _fingerprint(self, value: Any) -> str:
        return fingerprint(_with_whole_numbers(self._make_portable(value)))


class NoPins(Pins):
    """Accepts whatever a server declares, for a project that has no policy of its own."""

    @property
    def is_empty(self) -> bool:
        return False

    def instructions_mismatch(self, text: object) -> str | None:
        return None


def _tools_that_no_audit_sees(locked: LockedServer | None, approval: DossierApproval) -> list[Json]:
    """List the tools that only a capable client gets. The lock alone pins those, but it cannot alter approved ones."""
    if locked is None:
        return []
    seen = {name for name, _ in named_declarations([*approval.tools, *(locked.tools or {}).values()])}
    return [tool for name, tool in named_declarations(locked.capable_tools.values()) if name not in seen]


def _with_whole_numbers(value: Any) -> Any:
    """Write 10.0 as 10. JSON has one type of number, and servers in different languages spell it differently."""
    if isinstance(value, dict):
        return {key: _with_whole_numbers(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_with_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def locked_servers(config: Config) -> dict[str, LockedServer]:
    return read_lock(config.lock_path).servers if config.lock_path.exists() else {}


def build_pinned_tool(
    name: str, declaration: Json, locked: LockedServer | None, approval: DossierApproval | None
) -> PinnedTool:
    """Join a declaration with the effects and replies that the lock and the approved dossier record for it."""
    probes = [probe for probe in locked.probes if probe.tool == name] if locked else []
    traffic = [locked.traffic[name]] if locked and name in locked.traffic else []
    operations = (each for probe in probes for each in probe.operations or () if each.is_steady(probe))
    changes_service = any(each.effect == "writes" and not each.at_start for each in operations)
    return PinnedTool(
        declaration,
        approval.observed.get(name) if approval else None,
        [*(effect for probe in probes for effect in probe.effects or ()), *["write"] * changes_service],
        [*(probe.reply for probe in probes if not probe.stand_in), *traffic],
    )


def named_declarations(declarations: Iterable[Any]) -> Iterator[tuple[str, Json]]:
    """Yield each declaration that has a name, with that name."""
    return ((tool["name"], tool) for tool in map(as_object, declarations) if isinstance(tool.get("name"), str))
