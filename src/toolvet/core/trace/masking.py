"""Replace secrets, and only them, by stable placeholders.

The same secret always gets the same placeholder, so masked calls can still be compared. Placeholders are
keyed with a private key, so nobody who holds a trace can confirm a guess.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

from msgspec import json

from toolvet.core.files import private_key
from toolvet.core.secrets.finder import SecretFinder

PLACEHOLDER = re.compile(r"\[(?:secret|masked):[0-9a-f]{12}\]")

# The members that hold what users and tools say, as opposed to the protocol around it.
_CONTENT_KEYS = frozenset(
    {"arguments", "content", "contents", "data", "inputResponses", "messages", "structuredContent"}
)
_SCHEMA_KEYS = frozenset({"inputSchema", "outputSchema"})


class Masker:
    """Masks secrets in text and JSON.

    It also hashes the named `fields` or, with `hash_content`, all arguments and results. The `decoys` stay readable,
    although they look like secrets.
    """

    def __init__(
        self,
        secrets: Iterable[str] = (),
        *,
        fields: Iterable[str] = (),
        hash_content: bool = False,
        decoys: Iterable[str] = (),
    ) -> None:
        self._secrets = frozenset(secrets)
        self._finder = SecretFinder(self._secrets)
        self._fields = frozenset(name.lower() for name in fields)
        self._hash_content = hash_content
        self._decoys = [decoy.encode() for decoy in decoys]

    def add(self, *secrets: str) -> None:
        """Add secrets that became known at run time, such as a new token."""
        if not self._secrets.issuperset(secrets):
            self._secrets = self._secrets.union(secrets)
            self._finder = SecretFinder(self._secrets)

    def text(self, text: str) -> str:
        """Mask the secrets in a string."""
        data = text.encode(errors="replace")
        parts, position = [], 0
        for start, end, secret in self._finder.find(data):
            if not self._is_decoy(secret):
                parts += [data[position:start], self._placeholder("secret", secret).encode()]
                position = end
        return b"".join([*parts, data[position:]]).decode(errors="replace") if parts else text

    def value(self, value: Any) -> Any:
        """Mask a JSON value."""
        return self._mask(value, in_content=False)

    def without_secrets(self, value: Any) -> Any:
        """Mask only the secrets in a JSON value, and hash nothing. This is for values that go on to a client."""
        if isinstance(value, dict):
            return {self.text(key): self.without_secrets(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.without_secrets(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def holds_secret(self, value: Any) -> bool:
        finder, data = self._finder, json.encode(value)
        return finder.may_contain(data) and any(not self._is_decoy(secret) for *_, secret in finder.find(data))

    def hides_part_of(self, arguments: Any) -> bool:
        """Whether a trace hashes any of these arguments. If so, text that quotes them must not reach the trace."""
        if not (self._hash_content or self._fields):
            return False
        return bool(self._mask(arguments, in_content=True) != self.without_secrets(arguments))

    def may_need_masking(self, document: bytes) -> bool:
        """Check quickly whether masking could change encoded JSON. Escapes count, since they can hide a secret."""
        if (
            self._fields
            or self._hash_content
            or (self._finder.may_contain(document) and any(self._finder.find(document)))
        ):
            return True
        return document.find(b"\\") >= 0 and (document.find(b"\\u") >= 0 or document.find(b"\\/") >= 0)

    def document(self, document: bytes) -> bytes:
        """Mask encoded JSON. The bytes are unchanged unless something is masked."""
        if not self.may_need_masking(document):
            return document
        decoded = json.decode(document)
        masked = self.value(decoded)
        # A repeated key hides its first value from the decoded form.
        return document if masked == decoded and not next(self._finder.find(document), None) else json.encode(masked)

    def _mask(self, value: Any, in_content: bool) -> Any:
        if isinstance(value, dict):
            return {self.text(key): self._mask_member(key, item, in_content) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._mask(item, in_content) for item in value]
        if in_content and self._hash_content:
            return self._hash_value(value)
        if isinstance(value, str):
            return self.text(self._mask_fields_in_text(value) if in_content and self._fields else value)
        if isinstance(value, int) and in_content and str(value) in self._secrets:
            return self.text(str(value))
        return value

    def _mask_member(self, key: str, value: Any, in_content: bool) -> Any:
        if key in _SCHEMA_KEYS and not in_content:
            return self.without_secrets(value)  # In a schema, `content` is only the name of a property.
        if in_content and key == "type" and value in ("text", "image", "audio", "resource", "resource_link"):
            return value
        if in_content and key.lower() in self._fields:
            return self._hash_value(value)
        return self._mask(value, in_content or key in _CONTENT_KEYS)

    def _mask_fields_in_text(self, text: str) -> str:
        if text.lstrip().startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                decoded = json.decode(text)
                if (masked := self._mask(decoded, in_content=True)) != decoded:
                    return json.encode(masked).decode()
        return text

    def _is_decoy(self, secret: bytes) -> bool:
        return any(secret in decoy for decoy in self._decoys)

    def _hash_value(self, value: Any) -> str:
        return self._placeholder("masked", json.encode(value, order="sorted"))

    def _placeholder(self, label: str, data: bytes) -> str:
        import hmac

        return f"[{label}:{hmac.digest(self._key, data, 'sha256').hex()[:12]}]"

    @cached_property
    def _key(self) -> bytes:
        return private_key("masking")
