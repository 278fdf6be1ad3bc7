"""Sandboxed servers that reach a stand-in database through drivers written by others."""

import sys
from contextlib import asynccontextmanager
from pathlib import Path

from tests.sandbox.code_runner import SOURCE, CodeRunner
from tests.support import entry, scripted_server, write_config
from toolvet.config import load
from toolvet.core.trace.sensor_events import OperationRequested
from toolvet.servers.opening import Purpose, open_server

PROGRAMS = Path(__file__).parents[2] / ".cache/databases/bin"
PASSWORD = "fake-password-1"
ATTEMPT = """
def attempt(action, *arguments):
    try:
        return action(*arguments)
    except Exception as error:
        return f"failed: {error}"
"""


def project(folder, source=SOURCE + ATTEMPT, **settings):
    (folder / "code").mkdir(exist_ok=True)
    command = [word for word in scripted_server(folder / "code", source) if word not in ("-S", "-I", "-IS", "-SI")]
    return load(write_config(folder, servers={"s": entry([sys.executable, *command[1:]], **settings)}))


class Client(CodeRunner):
    @property
    def operations(self):
        asked = [event.operation for event in self.events if isinstance(event, OperationRequested)]
        return [(each.name, each.effect) for each in asked if not each.signs_in]


@asynccontextmanager
async def started(server):
    async with server.start() as running, running.connect() as session:
        await running.sandbox.observe()
        yield Client(session, running.sandbox)


def prepared(folder, **settings):
    return open_server(project(folder, **settings), "s", Purpose.EXPLORE)


@asynccontextmanager
async def client(folder, **settings):
    async with prepared(folder, **settings) as server, started(server) as runner:
        yield runner
