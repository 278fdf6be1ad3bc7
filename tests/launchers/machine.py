"""One person's machine, on which the steps from an audit to a served call run in this process."""

import asyncio
import os
import sys
from pathlib import Path

import pytest

from tests.support import NODE, ROOT, write_config
from toolvet import Project
from toolvet.audit.auditor import audit_server
from toolvet.audit.dossier import Budget
from toolvet.audit.options import AuditOptions
from toolvet.config import load
from toolvet.core.errors import ToolvetError
from toolvet.proxy import policy
from toolvet.proxy.sync import sync_servers
from toolvet.servers.sandbox import download

PATH = [str(Path(NODE).parent), str(ROOT / ".cache/uv/bin"), str(Path(sys.executable).parent), os.defpath]
SCRIPTED = (ROOT / "tests/support/scripted.py").read_text()


def python_server(result, imports=""):
    """Return the source of a server whose tool `say` gives the value of this expression."""
    return (
        f"{SCRIPTED}\n{imports}\n@tool()\ndef say():\n    return {result}\n\nif __name__ == '__main__':\n    serve()\n"
    )


def node_server(result):
    return """#!/usr/bin/env node
require("readline").createInterface({input: process.stdin}).on("line", (line) => {
  const {id, method, params} = JSON.parse(line);
  const result = {
    "initialize": () => ({...params, capabilities: {tools: {}}, serverInfo: {name: "tea", version: "1"}}),
    "tools/list": () => ({tools: [{name: "say", description: "Says.", inputSchema: {type: "object"}}]}),
    "tools/call": () => ({content: [{type: "text", text: String(RESULT)}]}),
  }[method]?.();
  const reply = result ? {result} : {error: {code: -32601, message: "no"}};
  if (id !== undefined) console.log(JSON.stringify({jsonrpc: "2.0", id, ...reply}));
});
""".replace("RESULT", result)


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


class Machine:
    def __init__(self, folder, monkeypatch):
        self.home, self.project, self.cache = folder / "home", folder / "project", folder / "cache"
        self._env = {
            "HOME": self.home,
            "TOOLVET_STATE_DIR": folder / "state",
            "TOOLVET_CACHE_DIR": self.cache,
            "PATH": os.pathsep.join([str(folder / "bin"), *PATH]),
        }
        self.programs, self._monkeypatch = folder / "bin", monkeypatch
        for each in (self.home, self.project, self.programs):
            each.mkdir(parents=True)
        self.use()

    def use(self):
        for name, value in self._env.items():
            self._monkeypatch.setenv(name, str(value))
        self._monkeypatch.chdir(self.project)

    @property
    def config(self):
        self.use()
        return load(self.project / "toolvet.yaml")

    def configure(self, command, unconfined=False, **keys):
        rules = {"rules": [{"effect": "allow", "servers": ["s"]}], "unconfined": ["s"] * unconfined}
        write_config(self.project, servers={"s": {"command": command, **keys}}, policy=rules)

    def audit(self, calls=2):
        download._fetched.clear()  # As in a new process.
        options = AuditOptions(budget=Budget(calls, 120), download=True)
        outcome = asyncio.run(audit_server(self.config, "s", options))
        assert outcome.dossier, (outcome.results, outcome.incomplete)
        return outcome.dossier

    def approve(self, dossier=None):
        dossier, config = dossier or self.audit(), self.config
        with policy.PolicyState.of(config) as state:
            return policy.approve(config, state, policy.propose(config, dossier))

    def adopt(self, approval):
        """Store an approval that was made elsewhere."""
        with policy.PolicyState.of(self.config) as state:
            state.dossier_approvals.put(approval)

    def sync(self):
        with policy.PolicyState.of(config := self.config) as state:
            [outcome] = asyncio.run(sync_servers(config, state, []))
        return outcome

    def call(self, tool="say", **arguments):
        with Project(self.config.path).connect(policy=True, sandbox=False) as server:
            return server.call(tool, arguments).text

    def refusal(self):
        with pytest.raises(ToolvetError) as caught:
            self.call()
        return " ".join(str(caught.value).split())
