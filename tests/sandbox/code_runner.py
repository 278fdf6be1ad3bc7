"""A server whose one tool runs whatever Python it is given, so that a test can act from inside the sandbox."""

import json
from contextlib import asynccontextmanager

from tests.support import entry, scripted_server, write_config
from toolvet.config import load, resolve
from toolvet.servers.client import connect
from toolvet.servers.live_access import LiveAccess, ServiceRules
from toolvet.servers.sandbox import ConfinedLauncher, Confinement, Sandbox, SandboxTemplate

SOURCE = """
import ctypes, errno, mmap, os, socket, subprocess, time

@tool()
def run(code):
    try:
        *statements, last = code.strip().split("\\n")
        exec("\\n".join(statements), globals())
        return json.dumps(eval(last), default=repr)
    except OSError as error:
        return json.dumps(errno.errorcode.get(error.errno, repr(error)))
"""
KEYS = {"GOOD_KEY": "sk-fake0123456789abcdefGOOD", "OTHER_KEY": "sk-fake0123456789abcdefOTHER"}


def project(folder, env=None, args=(), **sandbox):
    for name in ("code", "work"):
        (folder / name).mkdir(exist_ok=True)
    (folder / "work/notes.txt").write_text("tea\n")
    command = [*scripted_server(folder / "code", SOURCE), *args]
    return load(
        write_config(folder, servers={"s": entry(command, env=env or {}, sandbox={"workspace": "work", **sandbox})})
    )


class CodeRunner:
    """Runs Python code in the sandboxed server, and keeps the sensor events of the last run."""

    def __init__(self, session, box=None):
        self.session, self.sandbox, self.events = session, box, []

    async def __call__(self, code):
        """Run the code, and return the value of its last line, or the errno name if it raised `OSError`."""
        outcome = await self.session.call_tool("run", {"code": code})
        self.events = await self.sandbox.observe() if self.sandbox else []
        if hasattr(outcome, "message"):
            assert not outcome.message.failed, outcome.message.text
            return json.loads(outcome.message.text)
        return None

    def saw(self, kind, **wanted):
        return [e for e in self.events if isinstance(e, kind) and all(getattr(e, k) == v for k, v in wanted.items())]


@asynccontextmanager
async def sandboxed(folder, **settings):
    async with (
        SandboxTemplate.for_server(project(folder, **settings), "s") as template,
        Sandbox(template, ServiceRules(LiveAccess.UNREAD)) as box,
        connect(template.target, launcher=box) as session,
    ):
        await box.observe()
        yield CodeRunner(session, box)


@asynccontextmanager
async def confined(folder, args=(), **access):
    """Run the server confined to `folder/work`. What it is refused after its start is collected in `refused`."""
    target, refused = resolve(project(folder, env=KEYS, args=args), "s"), []
    access = {"programs": (), "data_folder": folder / "data", "withheld_values": target.secrets, **access}
    launcher = ConfinedLauncher(Confinement(workspace=folder / "work", **access), refused.append)
    async with connect(target, launcher=launcher) as session:
        runner = CodeRunner(session)
        launcher.refusals_since(0)
        refused.clear()
        runner.refused, runner.launcher = refused, launcher
        yield runner
