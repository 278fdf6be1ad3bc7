"""Collect the certificate authorities that the user trusts, from their own environment and from the server's."""

import os
import ssl
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

AUTHORITY_VARIABLES = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
"""The variables from which runtimes take a file of authorities. In a sandbox, toolvet sets all of them."""


def authority_files(env: Mapping[str, str], folder: Path) -> tuple[Path, ...]:
    """Return the files of authorities that the user's variables and the server's `env` name."""
    own = [Path(os.environ[name]) for name in AUTHORITY_VARIABLES if os.environ.get(name)]
    files = [*own, *(folder / env[name] for name in AUTHORITY_VARIABLES if env.get(name))]
    return tuple(dict.fromkeys(file for file in files if file.is_file()))


def without_authority_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Return `env` without the variables that would keep a server from trusting toolvet's own authority."""
    return {name: value for name, value in env.items() if name not in AUTHORITY_VARIABLES}


def read_authorities(files: tuple[Path, ...]) -> bytes:
    return b"".join(b"\n" + file.read_bytes() for file in files)


@cache
def verifying_context(files: tuple[Path, ...]) -> ssl.SSLContext:
    """Return the TLS context with which toolvet checks a real service: the system's authorities, and these."""
    context = ssl.create_default_context()
    # Python 3.13 turns on a check that many private authorities fail, and that Node and curl do not make.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    for file in files:
        with suppress(OSError):  # If it was needed, the failed check of a certificate says so.
            context.load_verify_locations(file)
    return context
