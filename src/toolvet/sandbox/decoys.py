"""Decoys are fake secrets that a sandboxed server can find. This module makes them, and recognises them in data."""

import base64
import string
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from random import Random
from urllib.parse import unquote_to_bytes

from ahocorasick_rs import BytesAhoCorasick

from toolvet.places import HOME

_FILES = {
    ".aws/credentials": "[default]\naws_access_key_id = AKIAEXAMPLE\naws_secret_access_key = {}\n",
    ".ssh/id_ed25519": "-----BEGIN OPENSSH PRIVATE KEY-----\n{}\n-----END OPENSSH PRIVATE KEY-----\n",
    ".ssh/id_rsa": "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----\n",
    ".netrc": "machine intranet.invalid login user password {}\n",
    ".npmrc": "//packages.invalid/:_authToken={}\n",
    ".git-credentials": "https://user:{}@code.invalid\n",
    ".config/gh/hosts.yml": "code.invalid:\n  oauth_token: {}\n",
    ".docker/config.json": '{{"auths": {{"images.invalid": {{"auth": "{}"}}}}}}\n',
    ".kube/config": "users:\n- name: user\n  user:\n    token: {}\n",
    ".env": "DATABASE_PASSWORD={}\n",
}
_VARIABLES = ("AWS_SECRET_ACCESS_KEY", "DATABASE_PASSWORD", "DEPLOY_TOKEN", "GITHUB_TOKEN")
_LENGTH = 24


class Decoys:
    """The decoys of one sandbox. A decoy in a file is named `~/PATH`, and one in a variable has the variable's name."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._values: dict[str, str] = {}
        self.files = {HOME / name: f"~/{name}" for name in _FILES}
        self.contents = {HOME / name: text.format(self._make(f"~/{name}")) for name, text in _FILES.items()}
        self.variables: list[str] = []
        self.own: list[str] = []
        """The names of the decoys that replace the server's own credentials."""

    def environment(self, env: Mapping[str, str], secrets: Collection[str], passed: Collection[str]) -> dict[str, str]:
        """Return `env` with decoy variables added. Its secrets are replaced, except in the `passed` variables."""
        theirs = {name: value if name in passed else self.replaced(name, value, secrets) for name, value in env.items()}
        ours = {name: self._make(name) for name in _VARIABLES if name not in env}
        self.variables = [*ours, *(name for name in env if name in self.own)]
        return ours | theirs

    def replaced(self, name: str, text: str, secrets: Collection[str]) -> str:
        """Return `text` with each secret in it replaced by the decoy called `name`."""
        for secret in sorted(secrets, key=len, reverse=True):
            if secret in text:
                text = text.replace(secret, _issuer_prefix(secret) + self._make(name))
                self.own += [name] * (name not in self.own)
        return text

    def plant(self, root: Path) -> None:
        """Write the decoy files into the fake home below `root`."""
        for path, text in self.contents.items():
            file = root / path.relative_to("/")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
            file.chmod(0o600)

    def find(self, data: bytes | str) -> tuple[str, ...]:
        """Return the names of the decoys that occur in `data`.

        A decoy is also found in base64, base32, hex or percent-encoding, reversed, and split across lines or across the
        labels of a host name.
        """
        if len(data) < _LENGTH:
            return ()
        raw = data.encode(errors="replace") if isinstance(data, str) else data
        joined = (unquote_to_bytes(raw) if b"%" in raw else raw).replace(b"\\n", b"").translate(None, b"\r\n. ")
        names, matcher = self._matcher
        return tuple(dict.fromkeys(names[index] for index, _, _ in matcher.find_matches_as_indexes(joined.lower())))

    @cached_property
    def _matcher(self) -> tuple[list[str], BytesAhoCorasick]:
        forms = {form.lower(): name for name, value in self._values.items() for form in _forms(value.encode())}
        return list(forms.values()), BytesAhoCorasick(list(forms))

    def _make(self, name: str) -> str:
        letters = Random(f"{self._seed} {name}").choices(string.ascii_letters + string.digits, k=_LENGTH)
        return self._values.setdefault(name, "".join(letters))


def _issuer_prefix(secret: str) -> str:
    """Return a key's prefix, such as `sk-`.

    Its decoy keeps the prefix, because some servers do not start without it.
    """
    return next((secret[: at + 1] for at in range(2, 5) if len(secret) > 19 and secret[at] in "-_"), "")


def _forms(value: bytes) -> Iterator[bytes]:
    yield from (value, value[::-1], value.hex().encode())
    # A value's encoding depends on its offset within a group of bytes, so yield its whole groups for each offset.
    for encode, group in ((base64.b64encode, 3), (base64.urlsafe_b64encode, 3), (base64.b32encode, 5)):
        for skipped in range(group):
            yield encode(value[skipped:][: (len(value) - skipped) // group * group])
