"""Keep what this user has decided about signed approvals. It lies in the state folder, out of a project's reach."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from toolvet.config import Config
from toolvet.core.errors import UsageError
from toolvet.core.files import read_text, state_folder, write_atomically
from toolvet.core.text import did_you_mean, one_line

if TYPE_CHECKING:
    from toolvet.proxy.sharing.signatures import PublicKey

FORMAT = 1
SANDBOX_PLATFORM = "linux"


class TrustedKey(Struct, frozen=True):
    key: str
    """Its type and its value, as in a `.pub` file."""
    name: str
    added: float


class Trust(Struct):
    """The content of the user's `trust.json`."""

    format: int = FORMAT
    keys: dict[str, TrustedKey] = {}
    """The keys whose decisions hold, by fingerprint."""
    newest_seen: dict[str, float] = {}
    """The time of the newest signed decision that was seen, for each series and for each server of a checkout."""
    series: dict[str, str] = {}
    """The series to which the approvals of each server of a checkout belong."""
    runs_without_sandbox: bool = False
    """Whether the user has agreed that approved servers run unconfined, on a system that has no sandbox."""

    def find_keys(self, name: str) -> list[str]:
        """Return the fingerprints of the trusted keys that a fingerprint, a name or a file of public keys selects."""
        found = [each for each, key in self.keys.items() if name in (each, each.removeprefix("SHA256:"), key.name)]
        if not found and os.path.isfile(name):  # noqa: PTH113 (pathlib raises if the name is too long)
            found = [key.fingerprint for key in read_public_keys(Path(name)) if key.fingerprint in self.keys]
        if not found:
            suggestion = did_you_mean(name, [*self.keys, *(key.name for key in self.keys.values())])
            raise UsageError(f'"{one_line(name)}" names no key that you trust.{suggestion} See `toolvet trust list`.')
        return found

    def add_key(self, key: "PublicKey", name: str) -> None:
        earlier = self.keys.get(key.fingerprint)
        self.keys[key.fingerprint] = TrustedKey(str(key), name, earlier.added if earlier else time.time())


def trust_path() -> Path:
    return state_folder() / "trust.json"


def read_trust() -> Trust:
    if not (path := trust_path()).exists():
        return Trust()
    try:
        trust = msgspec.json.decode(read_text(path), type=Trust)
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} is damaged: {error}. Restore it, or delete it and trust your keys again.") from None
    if trust.format > FORMAT:
        raise UsageError(f"{path} has format {trust.format}, and this toolvet reads up to {FORMAT}. Upgrade toolvet.")
    return trust


@contextmanager
def editing_trust() -> Iterator[Trust]:
    """Save what the block changes. Other processes wait meanwhile."""
    from filelock import FileLock

    with FileLock(trust_path().with_suffix(".lock")):
        yield (trust := read_trust())
        write_atomically(trust_path(), msgspec.json.format(msgspec.json.encode(trust)) + b"\n", private=True)


def checkout_key(config: Config, server: str) -> str:
    """Return the key in `newest_seen` for one server of the configuration at this path."""
    path = config.path or config.folder
    # The file's own name is not resolved, because a commit could replace it with a link to get a fresh record.
    return f"checkout {(path.parent.resolve() / path.name).as_uri()} {server}"


def was_signed(config: Config, server: str) -> bool:
    """Whether the project has a signed decision about a server, or had one that this user saw."""
    if config.path is None or server not in config.servers:
        return False
    return os.path.lexists(config.signed_approval_path(server)) or last_seen(config, server) > 0


def last_seen(config: Config, server: str) -> float:
    """Return the time of the newest signed decision that was seen in this checkout, or 0."""
    return read_trust().newest_seen.get(checkout_key(config, server), 0)


def series_key(series: str) -> str:
    return f"series {series}"


def has_sandbox() -> bool:
    """Whether this is a system that can confine. One on which the sandbox is merely broken still counts."""
    return sys.platform == SANDBOX_PLATFORM


def read_public_keys(path: Path) -> "dict[PublicKey, str]":
    """Read a `.pub` file, or a list of keys as in `authorized_keys` or `allowed_signers`, with a name for each key."""
    from toolvet.proxy.sharing.signatures import PublicKey

    text, keys = read_text(path), {}
    if "PRIVATE KEY-----" in text:
        raise UsageError(f"{path} is a private key, which its owner must keep. Name the public one, {path.name}.pub.")
    for number, line in enumerate(text.splitlines(), 1):
        if not (words := line.split()) or words[0].startswith("#"):
            continue
        # Each encoded key begins with the length of its type, which is a small number in four bytes.
        position = next((index for index, word in enumerate(words) if index and word.startswith("AAAA")), 0)
        try:
            if not position:
                raise ValueError("this is not an OpenSSH public key, such as `ssh-ed25519 AAAA... name`")
            if position > 2 or (position == 2 and ("=" in words[0] or words[0] == "cert-authority")):
                raise ValueError("toolvet cannot keep to the options before this key. Remove them")
            name = words[0] if position == 2 else " ".join(words[2:])
            keys[PublicKey.parse(words[position])] = one_line(name or path.stem, 100)
        except ValueError as error:
            raise UsageError(f"{path}, line {number}: {error}.") from None
    if not keys:
        raise UsageError(f"{path} holds no key.")
    return keys
