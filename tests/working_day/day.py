"""One scripted working day, with the official SDK as the host: python -m tests.working_day.day direct|toolvet FOLDER

It prints what the host was told and what the project looks like afterwards. Run it in namespaces of its own.
"""

import asyncio
import json
import os
import re
import sys
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import mcp
from mcp.client.stdio import stdio_client

from tests.support import toolvet
from tests.working_day import project as setup
from toolvet.config import load
from toolvet.config.editing import edit_config
from toolvet.proxy.policy import PolicyState

SERVERS = ("files", "git", "memory", "fetch", "sqlite")


class DirectHost:
    """A host that starts the servers of the project's .mcp.json itself."""

    def __init__(self, project):
        self.project, self.replies = project, {}

    def entries(self):
        return json.loads((self.project / ".mcp.json").read_text())["mcpServers"]

    def adopt(self, *servers):
        """Do what the user must do before these servers can be used."""

    def deny(self, tool):
        """Edit the policy, if there is one."""

    async def grant_requests(self):
        """Grant every call that waits for approval."""

    @asynccontextmanager
    async def session(self, *servers):
        entries = self.entries()
        async with AsyncExitStack() as stack:
            clients = {}
            for name in servers:
                parameters = mcp.StdioServerParameters(**entries[name], env=dict(os.environ), cwd=self.project)
                clients[name] = await stack.enter_async_context(mcp.Client(stdio_client(parameters)))
                tools = (await clients[name].list_tools()).tools
                self.replies.setdefault(f"tools of {name}", []).append(sorted(tool.name for tool in tools))
            yield clients

    async def call(self, label, client, tool, **arguments):
        reply = (await client.call_tool(tool, arguments)).model_dump(mode="json", by_alias=True, exclude={"meta"})
        self.replies[label] = json.loads(re.sub(r"\b[0-9a-f]{40}\b", "COMMIT", json.dumps(reply)))


class ToolvetHost(DirectHost):
    """A host whose user has followed the manual: init, audit, approve and connector."""

    def _run(self, *words):
        ran = toolvet(*words, cwd=self.project)
        assert ran.code in ((0, 1) if words[0] == "audit" else (0,)), ran
        return ran

    def entries(self):
        [connector] = self._run("connector", "--host", "claude-code", "--json").json["connectors"]
        entries = json.loads(connector["text"])["mcpServers"]
        return {name: {"command": entry["command"], "args": entry["args"]} for name, entry in entries.items()}

    def adopt(self, *servers):
        if not (self.project / "toolvet.yaml").exists():
            self._run("init")
            with edit_config(load(self.project / "toolvet.yaml")) as draft:
                draft.set(("servers", "fetch", "sandbox", "hosts"), [setup.SITE])
                # To simplify HTML, the server first runs `npm install`, which cannot work without a network.
                page = {"tool": "fetch", "arguments": {"url": f"http://{setup.SITE}/tea", "raw": True}}
                draft.set(("servers", "fetch", "probes"), [page])
        audited = self._run("audit", *servers, "--calls", "30", "--json").json["observed"]
        assert {tool["server"] for tool in audited if tool["exercised"]} == set(servers)
        assert all(tool["exercised"] for tool in audited if tool["tool"] in ("git_status", "create_entities"))
        for name in servers:
            self._run("dossier", "approve", name, "--yes")

    def deny(self, tool):
        """Save the file as an editor does, by renaming a new one over it."""
        setup.run(
            "sed", "-i", rf"s|^\( *\)rules:$|&\n\1  - {{effect: deny, tools: [{tool}]}}|", self.project / "toolvet.yaml"
        )

    async def grant_requests(self):
        with PolicyState.of(load(self.project / "toolvet.yaml")) as state:
            while True:
                for request in state.approvals.all():
                    if request.state == "pending":
                        state.approvals.grant(request.id, by="zoe")
                await asyncio.sleep(0.05)


async def morning(host, files, git, memory, fetch, sqlite):
    project = host.project
    await host.call("a mistake", files, "list_directory", path=f"{project}/notes.md")
    await host.call("read", files, "read_text_file", path=f"{project}/.npmrc")
    await host.call("page", fetch, "fetch", url=f"http://{setup.SITE}/tea")
    await host.call("write", files, "write_file", path=f"{project}/recipe.md", content="Steep for three minutes.\n")
    await host.call(
        "edit", files, "edit_file", path=f"{project}/notes.md", edits=[{"oldText": "tea", "newText": "milk"}]
    )
    await host.call("status", git, "git_status", repo_path=str(project))
    await commit(host, git, "the recipe")
    await host.call("write a secret", files, "write_file", path=f"{project}/key.txt", content="SECRET")
    await commit(host, git, "a secret")
    await host.call("unstage", git, "git_reset", repo_path=str(project))
    await host.call("remove the secret", files, "write_file", path=f"{project}/key.txt", content="nothing")
    await host.call("yesterday's graph", memory, "read_graph")
    await host.call("remember", memory, "create_entities", entities=[person("Bob")])
    await host.call("order", sqlite, "write_query", query="INSERT INTO orders VALUES ('milk')")
    slow_fetch = asyncio.create_task(fetch.call_tool("fetch", {"url": f"http://{setup.SITE}/slow"}))
    assert await asyncio.to_thread(setup.Site.slow_request_arrived.wait, 60)
    slow_fetch.cancel()
    with suppress(asyncio.CancelledError):
        await slow_fetch
    await host.call("order after the cancel", sqlite, "write_query", query="INSERT INTO orders VALUES ('cups')")
    async with host.session("memory") as second:
        await host.call("remember elsewhere", second["memory"], "create_entities", entities=[person("Cy")])
    await host.call("the other session's work", memory, "read_graph")
    host.deny("files/move_file")
    await host.call("denied", files, "move_file", source=f"{project}/absent.md", destination=f"{project}/moved.md")
    await host.call("folder after the edit", files, "create_directory", path=f"{project}/drafts")
    await commit(host, git, "the rest")


async def afternoon(host, files, git, memory, sqlite):
    await host.call("graph after a restart", memory, "read_graph")
    await host.call("orders after a restart", sqlite, "read_query", query="SELECT * FROM orders")
    await host.call("upgraded write", files, "write_file", path=f"{host.project}/drafts/plan.md", content="Rest.")
    await commit(host, git, "the upgrade")


async def commit(host, git, what):
    await host.call(f"add {what}", git, "git_add", repo_path=str(host.project), files=["."])
    await host.call(f"commit {what}", git, "git_commit", repo_path=str(host.project), message=f"Add {what}")


def person(name):
    return {"name": name, "entityType": "person", "observations": ["was met today"]}


async def main(way, top):
    os.environ.update(HOME=str(top / "home"), TOOLVET_STATE_DIR=str(top / "state"))
    host = {"direct": DirectHost, "toolvet": ToolvetHost}[way](setup.create(top))
    setup.serve_site(top)
    host.adopt(*SERVERS)
    granting = asyncio.create_task(host.grant_requests())
    async with host.session(*SERVERS) as clients:
        await morning(host, **clients)
    setup.write_host_file(host.project, "2026.8.31")
    host.adopt("files")
    async with host.session("files", "git", "memory", "sqlite") as clients:
        await afternoon(host, **clients)
    granting.cancel()
    print(json.dumps({"replies": host.replies, **setup.describe(host.project)}))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], Path(sys.argv[2])))
