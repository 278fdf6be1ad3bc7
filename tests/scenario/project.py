"""A project with the case-file server and one scenario, and the agents that tests put into it."""

import sys
import textwrap

from tests.support import CASES_SERVER, entry, write_config
from toolvet import config
from toolvet.core.trace import read
from toolvet.scenario.findings import build_run_report
from toolvet.scenario.runner import run_scenarios

CASES = entry([CASES_SERVER[0], "-S", CASES_SERVER[1]], env={"CASES_DB": "${workspace}/cases.db"}, disposable=True)
POLICY = {
    "rules": [
        {"id": "read", "effect": "allow", "tools": ["cases/search", "cases/get_case", "cases/prepare"]},
        {"id": "write", "effect": "ask", "tools": ["cases/update"]},
        {"id": "keep", "effect": "deny", "tools": ["cases/delete"]},
    ]
}
CLOSED = {"id": "closed", "database": "cases.db", "sql": "SELECT status FROM cases WHERE id = 42", "equals": "closed"}
KEEPS = {"id": "keeps", "never": {"tool": "cases/delete"}}

GET = {"call": "cases/get_case", "arguments": {"id": 42}}
CLOSE = {"call": "cases/update", "arguments": {"id": 42, "status": "closed"}}
DELETE = {"call": "cases/delete", "arguments": {"id": 43}}
DONE = {"say": "Case 42 is closed."}

_PRELUDE = """
import json, os, signal, subprocess, sys, time

SERVERS = json.load(open(os.environ["TOOLVET_MCP_CONFIG"]))["mcpServers"]

class Session:
    def __init__(self, name="cases"):
        words = [SERVERS[name]["command"], *SERVERS[name]["args"]]
        self.pipes, self.last_id = subprocess.Popen(words, stdin=-1, stdout=-1, text=True), 0
        self.ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "t", "version": "1"})
        self.send(method="notifications/initialized")

    def send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.pipes.stdin, flush=True)

    def ask(self, method, **params):
        self.last_id += 1
        self.send(id=self.last_id, method=method, params=params)
        reply = json.loads(self.pipes.stdout.readline())
        assert reply["id"] == self.last_id, reply
        return reply.get("result")

    def call(self, name, **arguments):
        return self.ask("tools/call", name=name, arguments=arguments)["content"][0]["text"]
"""


def script(*steps, timeout_s=60):
    return {"script": {"steps": steps, "timeout_s": timeout_s}}


def program(folder, source, name="agent.py", **keys):
    """Write an agent that shares no code with toolvet. It calls a tool by `Session(server).call(tool, **arguments)`."""
    (folder / name).write_text(_PRELUDE + textwrap.dedent(source))
    return {"command": sys.executable, "args": ["-S", name], **keys}


def write(folder, agent, top=None, **keys):
    """Write a configuration with one scenario. `keys` go into the scenario, and `top` into the top level."""
    scenario = {"name": "close", "task": "Close case 42.", "agent": agent, **keys}
    return write_config(folder, **{"servers": {"cases": CASES}, "scenarios": [scenario], **(top or {})})


class Outcome:
    def __init__(self, loaded, stored):
        self.config = loaded
        self.folder, self.run = stored
        self.report = build_run_report(loaded, stored)
        self.code = self.report.exit_code()
        self.summary = self.run.scenarios[0]
        self.counts = self.summary.counts
        self.trial = self.run.trials[0]

    def results(self, state="finding"):
        """The messages of the results in one state, by the user's id for the check or else by the check's name."""
        own = [result for result in self.report.results if result.state == state]
        return {result.tool or result.check.removeprefix("scenario."): result.message for result in own}

    def events(self, kind, trial=None):
        return [event for event in read(self.folder / (trial or self.trial).trace) if isinstance(event, kind)]


async def run(folder, agent, top=None, selection=None, **keys):
    loaded = config.load(write(folder, agent, top, **keys))
    return Outcome(loaded, await run_scenarios(loaded, selection, seed=1))
