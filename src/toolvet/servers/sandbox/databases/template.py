"""What all runs of one server share of its databases: their addresses, their seeds, and the files of an empty one."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from toolvet.config.services import ServiceSettings, find_service
from toolvet.core.errors import UsageError
from toolvet.servers.sandbox.databases.addresses import DatabaseSettings
from toolvet.servers.sandbox.databases.database import Database, DatabaseAddress, Seed
from toolvet.servers.sandbox.databases.mongodb import MongoDb
from toolvet.servers.sandbox.databases.mysql import MySql
from toolvet.servers.sandbox.databases.postgres import Postgres
from toolvet.servers.sandbox.databases.redis import Redis
from toolvet.servers.sandbox.download import copy_tree

ENGINES: tuple[type[Database], ...] = (Postgres, MySql, Redis, MongoDb)
_RESERVED_PORTS = 1024
MAX_SEED_BYTES = 100 * 2**20
TLS_HANDSHAKE = b"\x16\x03"


class DatabaseTemplate:
    """Knows where one server expects databases, and makes a fresh one for each run."""

    def __init__(self, scratch: Path) -> None:
        self.addresses: list[DatabaseAddress] = []
        self.loopback_ports: set[int] = set()
        self.problems: dict[type[Database], str] = {}
        """Why an engine that the server needs has no stand-in."""
        self._scratch = scratch
        self._settings = DatabaseSettings([], {}, ENGINES)
        self._services: Mapping[str, ServiceSettings] = {}
        self._seeds: dict[str | None, Seed] = {}
        self._empty_files: dict[type[Database], Path] = {}
        self._initialising = asyncio.Lock()

    def read_command(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        """Find the databases in the server's command as the sandbox gives it, which is with decoys for passwords."""
        self._settings = DatabaseSettings(argv, env, ENGINES)
        self.addresses, self.loopback_ports = self._settings.addresses(), self._settings.loopback_ports()

    def use_files(self, services: Mapping[str, ServiceSettings], folder: Path) -> None:
        """Load the seeds that the user gave. Raises `UsageError` if one cannot be read."""
        self._services = services
        names = {service.seed for service in services.values() if service.seed}
        self._seeds = {name: _load_seed(folder / Path(name).expanduser()) for name in names}

    def identify(self, host: str, port: int, first_bytes: bytes) -> DatabaseAddress | None:
        """Return the database that a connection is meant for, or None if it is not meant for one."""
        engine = next((engine for engine in ENGINES if engine.recognises(first_bytes)), None)
        if engine is None and (not first_bytes or first_bytes.startswith(TLS_HANDSHAKE)):
            on_port = [each.engine for each in self.addresses if each.port == port]
            engine = next(iter(on_port + [engine for engine in ENGINES if engine.default_port == port]), None)
        if engine is None and not first_bytes and self._may_be_mysql(port):
            engine = MySql
        if engine is None:
            return None
        named = sorted((each for each in self.addresses if each.engine is engine), key=lambda each: each.host != host)
        exact = next((each for each in named if (each.host, each.port) == (host, port)), None)
        return exact or replace(named[0] if named else self._settings.address_of(engine), host=host, port=port)

    def note_failure(self, address: DatabaseAddress, error: Exception) -> None:
        self.problems[address.engine] = f"What it does to {address.engine.title} was not tested, because {error}"

    async def create(self, address: DatabaseAddress, folder: Path) -> Database | None:
        """Return an empty database in `folder` that is yet to be started, or None if it has no stand-in."""
        engine = address.engine
        if engine in self.problems:
            return None
        if (program := engine.find_program()) is None:
            self.problems[engine] = (
                f"It uses {engine.title}, for which there is no stand-in on this machine, so what it does to that "
                f"database was not tested. {engine.how_to_install()}"
            )
            return None
        async with self._initialising:
            if engine not in self._empty_files:
                empty = engine(program, self._scratch / f"database-{folder.name}", address, None)
                await empty.initialise()
                self._empty_files[engine] = empty.sandbox.files
        seed = self._seeds.get(find_service(self._services, address.host, address.port).seed)
        database = engine(program, folder, address, seed)
        await asyncio.to_thread(copy_tree, self._empty_files[engine], database.sandbox.files)
        return database

    def _may_be_mysql(self, port: int) -> bool:
        """Tell whether a client that waits for a greeting is MySQL's. Mail and web clients use the reserved ports."""
        is_mentioned = MySql in self._settings.mentioned_engines() and port >= _RESERVED_PORTS
        return is_mentioned or self._settings.address_of(MySql).port == port


def _load_seed(path: Path) -> Seed:
    try:
        if path.stat().st_size > MAX_SEED_BYTES:
            raise UsageError(f"the seed {path} is larger than {MAX_SEED_BYTES // 2**20} MiB. A few rows are enough.")
        return Seed(path.read_text(encoding="utf-8-sig"), path)
    except OSError as error:
        raise UsageError(
            f"the seed {path} cannot be read: {error.strerror}. Correct `seed` under `services`."
        ) from None
    except UnicodeDecodeError:
        raise UsageError(
            f"the seed {path} is not UTF-8 text. Save it so, or dump the database as plain text."
        ) from None
