"""Find the databases that a server's arguments and variables name.

A stand-in does not depend on this, since the gateway recognises most clients by their first bytes. It is needed to
start a database ahead of the server, to listen on the loopback, and to recognise MySQL or TLS on an unusual port.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from urllib.parse import unquote

from toolvet.servers.sandbox.databases.database import Database, DatabaseAddress

Engines = Sequence[type[Database]]

_URL = re.compile(
    r"(?<![\w+])(?P<scheme>[a-z][\w+]*)://(?:[^:/@\s]*(?::(?P<password>[^/\s]*))?@)?"
    r"(?P<hosts>[\w.:,-]*)(?:/(?P<database>[^?/\s;'\"]*))?",
    re.IGNORECASE,
)
_PAIR = re.compile(r"(?:^|[\s;])-*([\w-]+)=([^\s;]+)")
_ANY_DATABASE = re.compile(r"\b(?:db|database|sql)")
_PARTS = {
    "host": re.compile(r"(?:host|hostname|server)$"),
    "port": re.compile(r"(?:\b|pg|db)port$"),
    "database": re.compile(r"(?:\bdb|database|db ?name|database name)$"),
    "password": re.compile(r"(?:pass|password|passwd|pwd)$"),
}
_OWN_SETTING = re.compile(
    r"\b(?:http|sse|listen|bind|ssh|proxy|transport)\b|\bmcp (?:server )?(?:host|port)$|^(?:host|port)$"
)


class DatabaseSettings:
    """What one server's command says about databases."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], engines: Engines) -> None:
        self._engines = engines
        self._texts = [*argv[1:], *env.values()]
        flags = [(flag, value) for flag, value in pairwise(argv) if flag.startswith("--") and "=" not in flag]
        pairs = [pair for text in self._texts if "://" not in text for pair in _PAIR.findall(text)]
        variables = [(name, value) for name, value in env.items() if not _OWN_SETTING.search(_words(name))]
        options = [(name, value) for name, value in (*flags, *pairs) if _is_about_a_peer(_words(name))]
        self._settings = [(_words(name), value) for name, value in (*variables, *options)]
        # A folder on the way to the program says nothing about the server, but its package's name does.
        words = [word.rpartition("/")[2] if word.startswith("/") else word for word in argv if "://" not in word]
        kinds = [value for name, value in self._settings if name.endswith(("type", "driver", "dialect", "engine"))]
        self._mentions = _words(" ".join([*words, *env, *kinds]))
        self._serves_a_port = any(word in ("http", "sse", "streamable") for word in self._mentions.split())

    def addresses(self) -> list[DatabaseAddress]:
        """Return the databases that a URL names, or else a variable or an option for the host."""
        found = list(self._in_urls())
        others = [engine for engine in self.mentioned_engines() if all(each.engine is not engine for each in found)]
        return found + [self.address_of(engine) for engine in others if self._part(engine, "host")]

    def mentioned_engines(self) -> list[type[Database]]:
        named = [engine for engine in self._engines if re.search(engine.names, self._mentions)]
        return named or [engine for engine in self._engines if self._part(engine, "port") == str(engine.default_port)]

    def loopback_ports(self) -> set[int]:
        """Return the ports on which the server may look for a database on its own machine."""
        addresses = self.addresses() or [self.address_of(engine) for engine in self.mentioned_engines()]
        if not addresses and any(
            _ANY_DATABASE.match(name) and _PARTS["host"].search(name) for name, _ in self._settings
        ):
            addresses = [self.address_of(engine) for engine in self._engines]
        return {each.port for each in addresses if each.host == "localhost"}

    def address_of(self, engine: type[Database]) -> DatabaseAddress:
        """Return the address that separate settings give, such as `PGHOST` and `PGPORT`."""
        host, _, port = self._part(engine, "host").partition(":")
        return _address(
            engine,
            host,
            port or self._part(engine, "port"),
            self._part(engine, "database"),
            self._part(engine, "password"),
        )

    def _in_urls(self) -> Iterator[DatabaseAddress]:
        for url in (found for text in self._texts for found in _URL.finditer(text)):
            for engine in (engine for engine in self._engines if re.match(engine.names, url["scheme"].lower())):
                database = unquote(url["database"] or "") or self._part(engine, "database")
                password = unquote(url["password"] or "") or self._part(engine, "password")
                host, _, port = url["hosts"].partition(",")[0].partition(":")
                yield _address(engine, host, port, database, password)

    def _part(self, engine: type[Database], part: str) -> str:
        """Return a setting that names the engine, or else one that is about any database or has no qualifier."""
        settings = [(name, value) for name, value in self._settings if _PARTS[part].search(name) and "://" not in value]
        own = [value for name, value in settings if re.search(engine.names, name)]
        general = [value for name, value in settings if _ANY_DATABASE.match(name)]
        bare = [value for name, value in settings if " " not in name and not self._serves_a_port]
        return next(iter([*own, *general, *bare]), "")


def _is_about_a_peer(option: str) -> bool:
    return option in ("host", "port") or not _OWN_SETTING.search(option)


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", " ", name.lower()).strip()


def _address(engine: type[Database], host: str, port: str, database: str, password: str) -> DatabaseAddress:
    number = int(port) if re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) < 65536 else engine.default_port
    name = "localhost" if host in ("", "127.0.0.1") else host.lower()
    return DatabaseAddress(engine, name, number, database, password)
