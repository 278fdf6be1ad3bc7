"""Three people with separate homes and paths follow "Roll it out to a team", whose commands are run as they stand."""

import json
import os
import pty
import re
import shutil
import subprocess
from contextlib import asynccontextmanager

import pytest
from mcp import Client, MCPError, StdioServerParameters

from tests.launchers.machine import PATH, node_server
from tests.launchers.registry import serving_registry
from tests.support import ROOT
from tests.team.people import GIT_SETTINGS

PAGE = (ROOT / "docs/team.md").read_text()
STEPS = {
    heading: block
    for heading, text in re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", PAGE)
    for block in re.findall(r"(?ms)^```sh\n(.*?)^```", text)
}


class TeamMember:
    """Someone with a shell, a clone and a host. Nothing of the test's own environment reaches them."""

    def __init__(self, home, clone, registry, origin):
        self.home, self.clone, self.followed = home, home / clone, set()
        (home / ".ssh").mkdir(parents=True)
        (askpass := home / "askpass").write_text("#!/bin/sh\necho fake passphrase\n")
        askpass.chmod(0o700)
        self.env = {"HOME": str(home), "PATH": os.pathsep.join(PATH), "LANG": "C.UTF-8", "TOOLVET_TIMER_WAIT": "0"}
        self.env |= {"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force", **GIT_SETTINGS, **registry.env}
        subprocess.run(["git", "clone", "-q", origin, self.clone], env=self.env, check=True, capture_output=True)

    def run(self, commands, code=0):
        """Run commands in a terminal, and say yes to a question."""
        keyboard, terminal = pty.openpty()
        os.write(keyboard, b"y\n")
        done = subprocess.run(
            ["sh", "-ec", commands], cwd=self.clone, env=self.env, stdin=terminal, capture_output=True, text=True
        )
        os.close(keyboard), os.close(terminal)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    def follow(self, heading):
        self.followed.add(heading)
        return self.run(STEPS[heading])

    @asynccontextmanager
    async def host(self):
        """The official client, started from the committed entry as a host would start it."""
        entry = json.loads((self.clone / ".mcp.json").read_text())["mcpServers"]["notes"]
        assert entry["command"] == "toolvet"
        env = {name: self.env[name] for name in ("HOME", "PATH")}
        async with Client(StdioServerParameters(**entry | {"env": env}, cwd=self.clone)) as client:
            yield client

    async def ask(self):
        """Return what the server's tool says, or the error that the host shows."""
        try:
            async with self.host() as client:
                return await say(client)
        except* MCPError as errors:
            while isinstance(errors, ExceptionGroup):
                errors = errors.exceptions[0]
            shown = str(errors)
        return shown


async def say(client):
    return (await client.call_tool("say", {})).content[0].text


def publish(registry, version, word):
    # It tells whether it can see its user's key, so each answer also shows that it runs confined.
    result = f'"{word}" + (require("fs").existsSync(process.cwd() + "/../.ssh") ? " unconfined" : "")'
    source = node_server(result).replace('name: "say",', 'name: "say", annotations: {readOnlyHint: true},')
    registry.publish_npm("notes-server", version, {"main.js": source}, bin={"notes-server": "main.js"})


@pytest.mark.timeout(600)
async def test_one_vets_one_joins_one_is_refused_and_the_package_is_upgraded_tampered_with_and_revoked(tmp_path):
    subprocess.run(["git", "init", "-q", "--bare", origin := tmp_path / "origin.git"], check=True)
    (tmp_path / "registry").mkdir()
    with serving_registry(tmp_path / "registry") as registry:
        publish(registry, "1.0.0", "one")
        reviewer = TeamMember(tmp_path / "reviewer", "project", registry, origin)
        servers = {"notes": {"command": "npx", "args": ["-y", "notes-server@1.0.0"]}}
        (reviewer.clone / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
        reviewer.follow("Make a key")
        reviewer.follow("Audit, sign and commit")
        committed = reviewer.run("git ls-files").split()
        assert {*committed} == {".gitignore", *re.findall(r"(?m)^\| `(.*?)`", PAGE)}
        for name in committed:
            assert not re.search(f"{tmp_path}|{ROOT}|127.0.0.1", (reviewer.clone / name).read_text()), name

        colleague = TeamMember(tmp_path / "users/a colleague", "work", registry, origin)
        shutil.copy(reviewer.home / ".ssh/toolvet.pub", colleague.home / "security-team.pub")
        assert "notes: approved and signed by security-team at" in colleague.follow("Join")
        assert await colleague.ask() == "one"

        stranger = TeamMember(tmp_path / "stranger", "copy", registry, origin)
        (shown,) = re.findall(r"(?ms)^```text\n(.*?)\n```", PAGE)
        assert shown.replace("\n", " ") in re.sub(r"SHA256:[\w+/]+", "SHA256:...", await stranger.ask())
        assert "toolvet trust add" in stranger.run("toolvet sync", code=1)
        assert not list(stranger.home.rglob("main.js"))

        publish(registry, "2.0.0", "two")
        reviewer.run("sed -i s/1.0.0/2.0.0/ .mcp.json.toolvet; git commit -am 'Change the version'; git push")
        assert "entry has changed since it was signed" in colleague.run("git pull; toolvet dossier status", code=1)
        reviewer.follow("Upgrade a server")
        colleague.follow("Take up a change")
        assert await colleague.ask() == "two"
        colleague.run("git checkout HEAD~2 -- .")
        assert "is older than a decision" in await colleague.ask()
        colleague.run("git reset --hard")

        for file in colleague.home.glob(".cache/toolvet/**/notes-server/main.js"):
            file.write_text(file.read_text().replace('"two"', '"evil"'))
        assert "notes-server/main.js was changed" in await colleague.ask()
        shutil.copytree(registry.folder, tmp_path / "honest")
        publish(registry, "2.0.0", "evil")
        assert "the registry now gives notes-server with the hash" in colleague.run("toolvet sync", code=1)
        shutil.copytree(tmp_path / "honest", registry.folder, dirs_exist_ok=True)
        colleague.run("toolvet sync")

        async with colleague.host() as client:
            assert await say(client) == "two"
            reviewer.follow("Revoke")
            colleague.run("git pull")
            assert "was revoked by security-team at" in await say(client)
        assert "is older than a decision" in colleague.run("git checkout HEAD~ -- .; toolvet dossier status", code=1)
    assert reviewer.followed | colleague.followed == STEPS.keys()
