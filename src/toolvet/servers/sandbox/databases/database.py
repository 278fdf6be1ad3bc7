"""What all stand-in databases have in common: how one is started, filled, inspected and stopped."""

import asyncio
import os
import shutil
import ssl
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

from toolvet.core.errors import IncompleteError, UsageError
from toolvet.core.samples import SAMPLE_WORD
from toolvet.core.text import one_line
from toolvet.core.trace.sensor_events import Operation
from toolvet.servers.sandbox.bubblewrap import SandboxProcess
from toolvet.servers.sandbox.databases.connection import ByteStream, UnreadableMessage
from toolvet.servers.sandbox.databases.programs import DatabaseSandbox
from toolvet.servers.standins.catalog import StoredObject

START_LIMIT_S = 90
MAX_DATABASES = 20
"""How many of the databases that clients name are created in one stand-in."""
MAX_CATALOG = 200
SIGN_IN = Operation(name="sign in", effect="reads", signs_in=True)
_POLL_INTERVAL_S = 0.03

Report = Callable[[Sequence[Operation], bytes], None]
"""Gets the operations of a client's message, and its bytes, in which decoys are looked for."""


class CommandFailed(Exception):
    """The database answered one of toolvet's own commands with an error."""


DATABASE_ERRORS = (OSError, EOFError, UnreadableMessage, CommandFailed)


class Seed(NamedTuple):
    """The text that fills a database. `path` is None for the sample rows."""

    text: str
    path: Path | None = None


@dataclass(frozen=True)
class DatabaseAddress:
    """Where a server expects a database, and what its settings say of it."""

    engine: type["Database"]
    host: str
    port: int
    database: str = ""
    password: str = ""


class Database(ABC):
    """One running stand-in. A subclass supplies the programs and the protocol of its engine."""

    title: ClassVar[str]
    names: ClassVar[str]
    """A pattern for the words by which URLs and variables name the engine."""
    default_port: ClassVar[int]
    default_database: ClassVar[str] = SAMPLE_WORD
    client_speaks_first: ClassVar[bool] = True
    programs: ClassVar[tuple[str, ...]]
    """The names of the server program. Any one of them will do."""
    usual_folders: ClassVar[tuple[str, ...]] = ()
    """Patterns of the folders outside PATH in which distributions keep the server program."""
    packages: ClassVar[str]
    socket_name: ClassVar[str]
    sample_seed: ClassVar[str]

    def __init__(self, program: Path, folder: Path, address: DatabaseAddress, seed: Seed | None) -> None:
        self.program, self.address = program, address
        self.seed = seed or Seed(self.sample_seed)
        self.main_database = address.database or self.default_database
        self.sandbox = DatabaseSandbox(program, folder)
        self.on_filled: Callable[[dict[str, str]], None] = lambda _: None
        """Gets the state of what toolvet itself has just added, which is no effect of the server."""
        self.unanswered: set[Callable[[], None]] = set()
        """For each open connection, a function that reports the commands which still wait for their answer."""
        self.filled: set[str] = set()
        self.filling = asyncio.Lock()
        self._process: SandboxProcess | None = None

    @classmethod
    def find_program(cls) -> Path | None:
        usual = [folder for pattern in cls.usual_folders for folder in sorted(Path("/").glob(pattern), reverse=True)]
        for path in (None, os.pathsep.join(map(str, usual))):
            if found := next(filter(None, (shutil.which(name, path=path) for name in cls.programs)), None):
                return Path(found).absolute()
        return None

    @classmethod
    def how_to_install(cls) -> str:
        return f"Install {cls.packages}, so that `{cls.programs[0]}` is on PATH."

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.running

    async def initialise(self) -> None:
        """Create the files of an empty database, if the engine does not do so when it starts."""
        if argv := self.initialising_command():
            code, log = await self.sandbox.run(argv)
            if code:
                raise self._start_error(log)

    async def start(self) -> None:
        """Start the database and fill it. Raises `IncompleteError`, or `UsageError` if the user's seed is refused."""
        self._process = await self.sandbox.start(self.serving_command())
        refusal = ""
        try:
            async with asyncio.timeout(START_LIMIT_S):
                while refusal := await self._why_not_ready():
                    if not self.running:
                        raise self._start_error(self.sandbox.read_log())
                    await asyncio.sleep(_POLL_INTERVAL_S)
                await self.provide(self.main_database)
        except TimeoutError:
            raise self._start_error(f"it was not ready and filled within {START_LIMIT_S} seconds. {refusal}") from None
        except DATABASE_ERRORS as error:
            if self.seed.path is None:
                raise self._start_error(str(error)) from None
            raise UsageError(
                f"{self.title} refused the seed {self.seed.path}: {one_line(str(error))}\n"
                "The server was not started. Correct the file, or remove `seed` to use the sample rows."
            ) from None

    async def stop(self) -> None:
        if self._process:
            self._process.kill()  # Its files are thrown away, so an orderly shutdown would only take time.
            await self._process.stop()

    async def provide(self, database: str) -> None:
        """Create and fill a database the first time that it is named."""
        async with self.filling:
            if database in self.filled or len(self.filled) >= MAX_DATABASES:
                return
            try:
                await self.fill(database)
            except CommandFailed:
                if database == self.main_database:  # The server may have created any other itself.
                    raise
            self.on_filled(await self.read_state(database))
            self.filled.add(database)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[ByteStream]:
        stream = await self.sandbox.connect(self.socket_name)
        with stream.socket:
            yield stream

    def initialising_command(self) -> list[str] | None:
        return None

    @staticmethod
    @abstractmethod
    def recognises(first_bytes: bytes) -> bool:
        """Tell whether a connection starts as this engine's clients start theirs."""

    @abstractmethod
    def serving_command(self) -> list[str]: ...

    @abstractmethod
    async def ping(self) -> None:
        """Raise one of `DATABASE_ERRORS` unless the database takes commands."""

    @abstractmethod
    async def fill(self, database: str) -> None: ...

    @abstractmethod
    async def read_state(self, database: str) -> dict[str, str]:
        """Return a digest of the content of each table or collection, by its full name."""

    @abstractmethod
    async def read_catalog(self) -> list[StoredObject]:
        """Return what the main database holds."""

    @abstractmethod
    async def relay(self, client: ByteStream, tls: Callable[[], ssl.SSLContext], report: Report) -> None:
        """Let a client in with any password, and pass its messages on until either side closes."""

    async def _why_not_ready(self) -> str:
        try:
            await self.ping()
        except DATABASE_ERRORS as error:
            return str(error) or "It closed the connection."
        return ""

    def _start_error(self, log: str) -> IncompleteError:
        reason = " ".join(log.strip().splitlines()[-3:])[-600:]
        return IncompleteError(f"the {self.title} stand-in ({self.program}) did not start: {one_line(reason, 600)}")
