"""Convert the OAuth client of a host's entry into toolvet's login settings."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from toolvet.config.auth import LoginSettings
from toolvet.config.hosts.translator import VariableTranslator


class _OAuthEntry(Struct, rename=lambda name: name.replace("_", "")):
    """The client's settings. Keys are compared without case and `_`, as in `clientId`, `client_id` and `CLIENT_ID`."""

    client_id: str | None = None
    client_secret: str | None = None
    scopes: list[str] | str | None = None
    scope: str | None = None
    callback_port: int = 0
    redirect_uri: str | None = None


def login_settings(client: Mapping[str, Any], translator: VariableTranslator) -> LoginSettings:
    entry = msgspec.convert({re.sub("[_-]", "", key).lower(): value for key, value in client.items()}, _OAuthEntry)
    scopes = entry.scopes or entry.scope or ()
    redirect_uri = entry.redirect_uri and translator.translate_http_value(entry.redirect_uri)
    return LoginSettings(
        client_id=entry.client_id and translator.translate_http_value(entry.client_id),
        client_secret=entry.client_secret and translator.translate_http_value(entry.client_secret),
        scopes=tuple(scopes.split() if isinstance(scopes, str) else scopes),
        port=entry.callback_port,
        redirect_uri=redirect_uri or _host_redirect_uri(entry, translator),
    )


def _host_redirect_uri(entry: _OAuthEntry, translator: VariableTranslator) -> str | None:
    """Return the redirect URI that the host would send, because the client was registered with exactly that."""
    host = translator.host
    port = entry.callback_port or (host.callback_port if entry.client_id else 0)
    return host.redirect_uri.format(port=port) if port else None
