"""Decoys are fake secrets that a sandboxed server can find. This module makes them, and recognises them in data."""

import os
import string
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from random import Random
from urllib.parse import unquote

from toolvet.core.places import HOME
from toolvet.core.secrets.encodings import ValueFinder
from toolvet.servers.keys.keyring import issuer_prefix, named_secrets

_FILE_TEMPLATES = {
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
_DECOY_LENGTH = 24


class Decoys:
    """The decoys of one sandbox. A decoy in a file is named `~/PATH`, and one in a variable has the variable's name."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._values: dict[str, str] = {}
        self.files = {HOME / name: f"~/{name}" for name in _FILE_TEMPLATES}
        self.contents = {
            HOME / name: text.format(self._make_value(f"~/{name}")) for name, text in _FILE_TEMPLATES.items()
        }
        self.variables: list[str] = []
        self.replaced_names: list[str] = []
        """The names of the decoys that replace the server's own credentials."""
        self.own_secrets: set[tuple[str, str]] = set()
        """Each of the server's own credentials, as its real value and its name."""
        self.own_keys: dict[str, str] = {}
        """The name of each own credential, by the value that the server has: a decoy, or the real one if passed."""

    def build_environment(
        self, env: Mapping[str, str], secrets: Collection[str], passed: Collection[str]
    ) -> dict[str, str]:
        """Return `env` with decoy variables added. Its secrets are replaced, except in the `passed` variables."""
        server_env = {
            name: value if name in passed else self.replace_secrets(name, value, secrets) for name, value in env.items()
        }
        decoy_env = {name: self._make_value(name) for name in _VARIABLES if name not in env}
        self.variables = [*decoy_env, *(name for name in env if name in self.replaced_names)]
        return decoy_env | server_env

    def replace_secrets(self, name: str, text: str, secrets: Collection[str]) -> str:
        """Return `text` with each secret in it replaced by the decoy called `name`."""
        for secret in sorted(secrets, key=len, reverse=True):
            if secret in text:
                text = text.replace(secret, issuer_prefix(secret) + self._make_value(name))
                self.replaced_names += [name] * (name not in self.replaced_names)
        return text

    def note_own_secrets(
        self,
        env: Mapping[str, str],
        arguments: Sequence[str],
        secrets: Collection[str],
        real_secrets: Collection[str],
        passed: Collection[str],
    ) -> None:
        """Remember the credentials in the server's command, so that their places in its requests can be found."""
        for name, secret, _ in named_secrets(env, arguments, secrets):
            is_real = secret in real_secrets or name in passed
            self.own_secrets.add((secret, name))
            self.own_keys.setdefault(secret if is_real else issuer_prefix(secret) + self._make_value(name), name)

    def write_files(self, root: Path) -> None:
        """Write the decoy files into the fake home below `root`."""
        for path, text in self.contents.items():
            file = root / path.relative_to("/")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
            file.chmod(0o600)

    def find(self, data: bytes | str) -> tuple[str, ...]:
        """Return the names of the decoys that occur in `data`, in any encoding that `ValueFinder` knows."""
        if len(data) < _DECOY_LENGTH:
            return ()
        names, finder = self._finder
        found = finder.find(data.encode(errors="replace") if isinstance(data, str) else data)
        return tuple(dict.fromkeys(names[each.value] for each in found))

    @cached_property
    def _finder(self) -> tuple[dict[bytes, str], ValueFinder]:
        names = {value.encode(): name for name, value in self._values.items()}
        return names, ValueFinder(names, loose=True)

    def _make_value(self, name: str) -> str:
        letters = Random(f"{self._seed} {name}").choices(string.ascii_letters + string.digits, k=_DECOY_LENGTH)
        return self._values.setdefault(name, "".join(letters))


def granted_secrets(secrets: Collection[str], names: Collection[str], env: Mapping[str, str]) -> set[str]:
    """Return the secrets that the variables called `names` hold, in the server's `env` or in the user's own.

    A command can refer to the user's variable from an argument or a URL, where a password is percent-encoded.
    """
    values = [value for name in names for value in (env.get(name), os.environ.get(name)) if value]
    return {secret for secret in secrets for value in values if secret in value or unquote(secret) in unquote(value)}
