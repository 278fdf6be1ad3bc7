"""Edit `toolvet.yaml` for the user. An edit changes its own lines and no other byte, or it changes nothing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from pathlib import Path
from typing import Any

import msgspec

from toolvet.config.loading import load
from toolvet.config.model import Config
from toolvet.config.probe import Probe
from toolvet.config.source import display_path
from toolvet.config.yaml_render import to_yaml
from toolvet.core.errors import UsageError
from toolvet.core.files import state_folder, write_atomically

_BOM = "\ufeff"


def require_config_path(config: Config) -> Path:
    """Return the path of `toolvet.yaml`. Raise `UsageError` if the configuration did not come from one."""
    if config.path is None or config.path in config.sources:
        raise UsageError("this needs a toolvet.yaml, and there is none yet. `toolvet init` writes one.")
    return config.path


def add_probe(
    config: Config, server: str, name: str, arguments: dict[str, Any], *, kind: str = "tool", fails: bool = False
) -> None:
    """Append a probe to a server in `toolvet.yaml`, unless the server has one that makes the same call.

    `kind` is `tool`, `resource` or `prompt`. The caller must have escaped each `${` in the arguments.
    """
    if not name:
        raise UsageError(f"a probe must name its {kind}.")
    entry: dict[str, Any] = {kind: name, "arguments": arguments} | ({"fails": True} if fails else {})
    with edit_config(config) as draft:
        if has_probe(draft.before, server, name, arguments, kind):
            raise UsageError("this call is a probe already, so nothing was added.")
        draft.append(("servers", server, "probes"), [entry])


def has_probe(config: Config, server: str, name: str, arguments: dict[str, Any], kind: str) -> bool:
    """Whether one of the server's probes makes this call, which is given as to `add_probe`."""
    entry: dict[str, Any] = {kind: name, "arguments": arguments}
    return _call_of(Probe(**entry)) in map(_call_of, config.server(server).probes)


@contextmanager
def edit_config(config: Config) -> Iterator["ConfigDraft"]:
    """Yield a draft of the configuration's file, and save it if the block ends without an error.

    Edits by other toolvet processes wait for this one, and each starts from the file as the one before left it.
    """
    from filelock import FileLock

    path = require_config_path(config)
    with FileLock(state_folder() / "config-edits.lock"):
        draft = ConfigDraft(path)
        yield draft
        draft.save()


class ConfigDraft:
    """The text of `toolvet.yaml` with changes that are not saved yet. Keys that lead to a change are created."""

    def __init__(self, path: Path) -> None:
        self.before = load(path)
        """The configuration as the file has it, which may be newer than the one that the caller loaded."""
        self._path = path
        self._original = path.read_bytes()
        text = self._original.decode()
        self._bom, self._text = _BOM * text.startswith(_BOM), text.removeprefix(_BOM)

    def append(self, keys: Sequence[str], items: Sequence[Any]) -> None:
        """Add items to the end of the list at these keys, such as `("policy", "rules")`."""
        if items:
            self._change(keys, _to_json(items), is_append=True)

    def set(self, keys: Sequence[str], value: Any) -> None:
        """Give these keys a value, in place of any that they have."""
        self._change(keys, _to_json(value), is_append=False)

    @property
    def texts(self) -> tuple[str, str]:
        """The file's text before the changes, and with them."""
        return self._original.decode(), self._bom + self._text

    def save(self) -> None:
        from toolvet.config.config_file import read_config

        content = (self._bom + self._text).encode()
        if content == self._original:
            return
        try:
            read_config(self._path, self._text)
        except UsageError as error:
            raise UsageError(f"the file was left unchanged, because the edit would make it invalid: {error}") from None
        if self._path.read_bytes() != self._original:
            raise UsageError(f"another program saved {display_path(self._path)} during the edit. Try again.")
        write_atomically(self._path, content)

    def _change(self, keys: Sequence[str], value: Any, *, is_append: bool) -> None:
        from toolvet.config.yaml_splice import YamlSplicer

        before = self._read_data(self._text)
        wanted = _with_value(before, keys, value, is_append=is_append)
        expected = self._read_data(to_yaml(wanted))
        if before == expected:
            return
        for text in (self._text, YamlSplicer(self._text).detach_anchor(keys)):
            with suppress(UsageError):
                edited = YamlSplicer(text).write(keys, wanted, value if is_append else None)
                if self._read_data(edited) == expected:
                    self._text = edited
                    return
        change = to_yaml(reduce(lambda inner, key: {key: inner}, reversed(keys), value))
        raise UsageError(
            f"{display_path(self._path)} was left unchanged, because `{'.'.join(keys)}` cannot be edited without "
            "changing something else. Usually an anchor (&name) shares it with another entry. "
            f"Give that entry its own copy and try again, or add this by hand:\n{change.rstrip()}"
        )

    def _read_data(self, text: str) -> Any:
        from toolvet.config.yaml_tree import parse_yaml

        # A block scalar at the very end of a file gains a line break as soon as any line follows it.
        return parse_yaml(self._path, text if text.endswith(("\n", "\r")) else f"{text}\n").as_typed()


def _call_of(probe: Probe) -> bytes:
    """Encode a probe's call for comparison. Python's own would take 1 and true for the same."""
    return msgspec.json.encode([probe.tool, probe.arguments], order="sorted")


def _with_value(old: Any, keys: Sequence[str], value: Any, *, is_append: bool) -> Any:
    if not keys:
        return [*old, *value] if is_append and isinstance(old, list) else value
    members = old if isinstance(old, dict) else {}
    return members | {keys[0]: _with_value(members.get(keys[0]), keys[1:], value, is_append=is_append)}


def _to_json(value: Any) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))
