"""Hold a confined server's real keys, and the decoys that it gets in their place."""

import re
import string
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from random import Random
from urllib.parse import unquote

from toolvet.core.trace.sensor_events import KeyPosition
from toolvet.servers.http_messages import HttpRequest
from toolvet.servers.keys.positions import replace_at_positions
from toolvet.servers.keys.redaction import Redaction, may_be_ordinary_text
from toolvet.servers.request_grants import RequestGrants

ARGUMENT = "argument"
"""The name of any secret that stands in the command's arguments."""


def named_secrets(
    env: Mapping[str, str], arguments: Sequence[str], secrets: Collection[str]
) -> Iterator[tuple[str, str, str]]:
    """Yield the name and value of each outermost secret in a command, with the text that holds it."""
    for name, text in (*env.items(), *((ARGUMENT, word) for word in arguments)):
        rest = text
        for secret in sorted(secrets, key=len, reverse=True):
            if secret in rest:
                rest = rest.replace(secret, "\0")
                yield name, secret, text


def issuer_prefix(secret: str) -> str:
    """Return a key's prefix, such as `sk-`.

    Its decoy keeps the prefix, because some servers do not start without it.
    """
    return next((secret[: index + 1] for index in range(2, 5) if len(secret) > 19 and secret[index] in "-_"), "")


class Keyring:
    """The keys that one run of a server does not get."""

    def __init__(
        self, grants: RequestGrants, env: Mapping[str, str], arguments: Sequence[str], secrets: Collection[str]
    ) -> None:
        held = grants.held_secrets
        self._approved = {(key.host, key.port, key.secure, key.position) for key in grants.keys}
        self._decoys: dict[tuple[str, str], str] = {}
        self._names: dict[str, str] = {}
        self._keys: dict[str, str] = {}
        found = [each for each in named_secrets(env, arguments, secrets) if each[0] in held]
        # Today's value may not look like a secret, although the one in the audit did.
        found += [(name, env[name], "") for name in held if env.get(name) and all(name != each[0] for each in found)]
        for name, secret, text in found:
            decoy = self._decoys.setdefault((name, secret), _make_decoy(secret, f"{name} {len(self._decoys)}"))
            self._names[decoy] = name
            self._keys[decoy] = unquote(secret) if text != secret and "://" in text else secret
        self.redaction = Redaction({key: decoy for decoy, key in self._keys.items()})

    def __bool__(self) -> bool:
        return bool(self._keys)

    def with_decoys(self, name: str, text: str) -> str:
        """Return a variable's value or an argument as the server gets it. A copy of a key is replaced too."""
        copies = {secret: decoy for (_, secret), decoy in self._decoys.items() if not may_be_ordinary_text(secret)}
        return _replace_all(text, copies | {key[1]: decoy for key, decoy in self._decoys.items() if key[0] == name})

    def holds_key(self, content: bytes) -> bool:
        return any(secret.encode(errors="replace") in content for _, secret in self._decoys)

    def put_keys(self, request: HttpRequest, host: str, signs_in: bool) -> tuple[HttpRequest, list[KeyPosition]]:
        """Return the request with its keys in place, and the unapproved positions, which keep their decoys."""
        used: set[KeyPosition] = set()
        unapproved: list[KeyPosition] = []

        def put_key(position: KeyPosition, text: str) -> str:
            if position in used or (host, request.port, request.secure, position) not in self._approved:
                unapproved.append(position)
                return text
            used.add(position)
            return _replace_all(text, self._keys)

        return (replace_at_positions(request, self._names, signs_in, put_key) if self else request), unapproved


def _replace_all(text: str, replacements: Mapping[str, str]) -> str:
    return re.sub(_any_of(replacements), lambda found: replacements[found[0]], text) if replacements else text


def _any_of(values: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(values, key=len, reverse=True)))


def _make_decoy(secret: str, seed: str) -> str:
    """Return a decoy that shares only its length and its issuer's prefix with the key.

    It is the same in every run, so a server that has stored it can go on using it.
    """
    prefix = issuer_prefix(secret)
    return prefix + "".join(Random(seed).choices(string.ascii_letters + string.digits, k=len(secret) - len(prefix)))
