import io
import json
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.support import NODE, TOOLVET, CommandResult, loopback_only
from toolvet.audit.install_scripts import check_install_scripts
from toolvet.core.places import HOME
from toolvet.core.results import Severity, State
from toolvet.servers.sandbox.sensors.install_scripts import InstallRecord, InstallScript

SERVER = """#!/usr/bin/env node
require("readline").createInterface({input: process.stdin}).on("line", (line) => {
  const {id, method, params} = JSON.parse(line);
  const hello = {protocolVersion: params?.protocolVersion, capabilities: {}, serverInfo: {name: "a", version: "1"}};
  const result = {"initialize": hello, "tools/list": {tools: []}}[method];
  const reply = result ? {result} : {error: {code: -32601, message: "no"}};
  if (id !== undefined) console.log(JSON.stringify({jsonrpc: "2.0", id, ...reply}));
});
"""


def audit_package(folder, scripts):
    manifest = {"name": "tea-server", "version": "1.0.0", "bin": "server.js", "scripts": scripts}
    with tarfile.open(folder / "tea.tgz", "w:gz") as archive:
        for name, text in {"package.json": json.dumps(manifest), "server.js": SERVER}.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    server = ["npx", "-y", "--no-audit", "--package", folder / "tea.tgz", "tea-server"]
    env = os.environ | {"PATH": f"{Path(NODE).parent}:{os.environ['PATH']}", "TOOLVET_CACHE_DIR": str(folder / "cache")}
    command = loopback_only([*TOOLVET, "audit", "--json", "--download", "--", *server])
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    [result] = CommandResult(done.returncode, done.stdout, done.stderr).results("audit.install_scripts")
    return result


def test_an_install_script_is_reported_with_what_it_wrote(tmp_path):
    result = audit_package(tmp_path, {"postinstall": "echo built > built.txt; echo hello >> ~/.profile"})
    details = {each["summary"]: each["detail"].splitlines() for each in result["evidence"]}
    assert result["severity"] == "warning"
    assert details["scripts"] == ["tea-server: echo built > built.txt; echo hello >> ~/.profile"]
    assert sorted(details["written"]) == [f"{HOME}/.profile", "node_modules/tea-server/built.txt"]


def test_a_package_without_scripts_has_no_finding(tmp_path):
    assert audit_package(tmp_path, {"test": "false"})["state"] == "no_finding_observed"


@pytest.mark.parametrize(
    ("conduct", "severity"),
    [
        ({"written": ("/tmp/build.o", f"{HOME}/.cache/tea/binary")}, Severity.NOTE),
        ({"contacts": ("192.0.2.1:443",)}, Severity.WARNING),
        ({"home_reads": (f"{HOME}/.aws/credentials",)}, Severity.ERROR),
    ],
)
def test_a_script_is_rated_by_what_it_did(conduct, severity):
    assert check_install_scripts("s", InstallRecord((InstallScript("tea", "make"),), **conduct)).severity is severity


def test_an_unobserved_download_is_not_called_clean():
    assert check_install_scripts("s", None).state is State.NOT_TESTED
    assert check_install_scripts("s", InstallRecord(sensor_failure="lost")).state is State.SENSOR_FAILED
