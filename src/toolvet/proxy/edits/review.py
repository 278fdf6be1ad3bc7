"""Remember the configuration that the user last stood behind, and whether its file has lain open to a server since.

The records are in the user's state folder. Each running server has one, written before the server starts, so that the
question can still be answered after the proxy was killed.
"""

import fcntl
import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, json, structs

from toolvet.config import Config, load
from toolvet.config.policy import Policy, PolicyRule
from toolvet.core.errors import UsageError
from toolvet.core.files import state_folder, write_atomically
from toolvet.core.text import one_line
from toolvet.proxy.edits.loosening import find_loosenings

FileIdentity = tuple[int, int, int]
"""The inode of a path, the inode of the file that it leads to, and that file's change time."""


class ConfirmedConfig(Struct, frozen=True):
    """What is kept of a configuration. The parts that may hold secrets are kept only as hashes."""

    policy: Policy | None
    notifications: str
    servers: dict[str, str]
    format: int = 1

    @classmethod
    def of(cls, config: Config) -> "ConfirmedConfig":
        policy, notifications = config.policy, _hash([(), ()])
        if policy:
            notifications = _hash([policy.approvals.webhooks, policy.approvals.command])
            policy = structs.replace(policy, approvals=structs.replace(policy.approvals, webhooks=(), command=()))
        servers = {name: _hash(structs.replace(server, origin=None)) for name, server in config.servers.items()}
        return cls(policy, notifications, servers)


class ReviewedConfig(NamedTuple):
    """A configuration as it applies until the user confirms the edits that it has."""

    config: Config
    loosenings: Sequence[str] = ()
    """The edits of the policy that wait for confirmation. While there is one, `config` has the earlier policy."""
    changed_servers: Sequence[str] = ()
    """The servers whose entries are new or changed. They must not start."""

    @property
    def unconfirmed(self) -> list[str]:
        return [*self.loosenings, *(f'the entry of server "{one_line(name)}" changed' for name in self.changed_servers)]


class EditReview:
    """The records about one configuration file."""

    def __init__(self, config: Config) -> None:
        self._config = config
        path = config.path or config.folder
        # The file's own name is not resolved, because a server could replace it with a link to get fresh records.
        self._folder = state_folder() / "edits" / _hash(os.fsencode(path.parent.resolve() / path.name))[:24]
        self.confirmed_path = self._folder / "confirmed.json"
        self._exposure_mark = self._folder / "lay-open"

    def review(self, config: Config) -> ReviewedConfig:
        """Judge a configuration that was just read. Unless it needs confirmation, it becomes the confirmed one."""
        if not self.confirmed_path.exists():
            return ReviewedConfig(config)
        with self._locked():
            reviewed = self._compare(config) if self._lay_open() else ReviewedConfig(config)
            if not reviewed.loosenings:
                self._store(config, except_servers=reviewed.changed_servers)
            self._forget_harmless_exposure()
            return reviewed

    def confirm(self, config: Config, except_servers: Sequence[str] = ()) -> None:
        """Record that the user stands behind this configuration, and make running proxies read the file again."""
        if self.confirmed_path.exists():
            with self._locked():
                self._store(config, except_servers)
                self._forget_harmless_exposure()
            if config.path:
                os.utime(config.path)

    @contextmanager
    def approving(self, server: str, rules: Sequence[PolicyRule]) -> Iterator[None]:
        """Confirm the rules that the block adds for an approved server, and that server's entry, but no other edit."""
        before = self.review(self._config)
        yield
        if before.loosenings or not (self._config.path and (policy := self._config.policy)):
            return
        after = load(self._config.path)
        added = tuple(structs.replace(rule, id=None) for rule in rules)
        edits = self._compare(after) if self.confirmed_path.exists() else None
        if edits and not find_loosenings(structs.replace(policy, rules=policy.rules + added), after.policy):
            is_as_shown = len({ConfirmedConfig.of(each).servers.get(server) for each in (after, self._config)}) == 1
            self.confirm(after, [name for name in edits.changed_servers if not (name == server and is_as_shown)])

    def confirm_vouched(self, config: Config, servers: Sequence[str], rules: Sequence[PolicyRule]) -> None:
        """Confirm the entries of these servers and the adding of these rules, unless the policy has other edits too."""
        edits, old, new = self._compare(config), self._read(), ConfirmedConfig.of(config)
        vouched = old.policy and structs.replace(old.policy, rules=(*old.policy.rules, *rules))
        if new.notifications != old.notifications or (edits.loosenings and find_loosenings(vouched, new.policy)):
            return
        others = [name for name in edits.changed_servers if name not in servers]
        if edits.loosenings or others != edits.changed_servers:
            self.confirm(config, others)

    def is_confirmed(self, config: Config, server: str) -> bool:
        return self._read().servers.get(server) == ConfirmedConfig.of(config).servers.get(server)

    @contextmanager
    def protecting(self, reachable: Sequence[Path]) -> Iterator[None]:
        """Record that a server runs which could write to the `reachable` paths if they lost their mounts."""
        config, record_path = self._config, self._folder / f"server-{os.urandom(8).hex()}.json"
        paths = [path for path in reachable if path in (config.path, *config.sources) and path.exists()]
        with ExitStack() as held:
            with self._locked():
                if not self.confirmed_path.exists():
                    self._store(config)
                for path in paths:  # While a file is open, no new file can get its inode's number.
                    for flags in (os.O_PATH, os.O_PATH | os.O_NOFOLLOW):
                        held.callback(os.close, os.open(path, flags))
                identities = {os.fsencode(path).hex(): _identify(path) for path in paths}
                write_atomically(record_path, json.encode(identities), private=True)
                fcntl.flock(held.enter_context(record_path.open("rb")), fcntl.LOCK_EX)
            try:
                yield
            finally:
                with self._locked():
                    self._lay_open()
                    record_path.unlink()
                    self._forget_harmless_exposure()

    def _lay_open(self) -> bool:
        """Say whether the file may have been writable to a server since it was last found harmless."""
        for record_path in self._folder.glob("server-*.json"):
            is_running = _is_locked(record_path)
            # Once a proxy has died, its inodes can be used again, so the change time must be the same too.
            compared = slice(2 if is_running else 3)
            for name, identity in json.decode(record_path.read_bytes(), type=dict[str, FileIdentity]).items():
                if _identify(Path(os.fsdecode(bytes.fromhex(name))))[compared] != identity[compared]:
                    self._exposure_mark.touch()
            if not is_running:
                record_path.unlink()
        return self._exposure_mark.exists()

    def _forget_harmless_exposure(self) -> None:
        """Remove the mark if the file allows nothing new. A server that can still write to it brings the mark back."""
        with suppress(UsageError):
            if self._exposure_mark.exists() and (path := self._config.path):
                config = load(path)
                if not self._compare(config).unconfirmed:
                    self._store(config)
                    self._exposure_mark.unlink()

    def _compare(self, config: Config) -> ReviewedConfig:
        old, new = self._read(), ConfirmedConfig.of(config)
        loosenings, policy = find_loosenings(old.policy, new.policy), old.policy
        if new.notifications != old.notifications:
            loosenings.append("`policy.approvals` has other webhooks or another command")
        elif policy and config.policy:
            edited = config.policy.approvals
            approvals = structs.replace(policy.approvals, webhooks=edited.webhooks, command=edited.command)
            policy = structs.replace(policy, approvals=approvals)
        changed = [name for name, digest in new.servers.items() if old.servers.get(name) != digest]
        return ReviewedConfig(structs.replace(config, policy=policy) if loosenings else config, loosenings, changed)

    def _read(self) -> ConfirmedConfig:
        return json.decode(self.confirmed_path.read_bytes(), type=ConfirmedConfig)

    def _store(self, config: Config, except_servers: Sequence[str] = ()) -> None:
        confirmed, old = ConfirmedConfig.of(config), self._read() if self.confirmed_path.exists() else None
        confirmed.servers.update({name: old.servers.get(name, "") for name in except_servers if old})
        if confirmed != old:
            write_atomically(self.confirmed_path, json.encode(confirmed), private=True)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self._folder / "lock").open("wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def _identify(path: Path) -> FileIdentity:
    try:
        return path.lstat().st_ino, path.stat().st_ino, path.stat().st_ctime_ns
    except OSError:
        return 0, 0, 0


def _is_locked(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _hash(value: object) -> str:
    return hashlib.sha256(json.encode(value, order="sorted")).hexdigest()
