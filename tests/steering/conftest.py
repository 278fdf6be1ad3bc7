from types import SimpleNamespace

import pytest

from tests.support import entry, scripted_server, toolvet, write_config
from toolvet import config

PREAMBLE = """
import json, os, re, shlex, sqlite3, subprocess, urllib.parse, urllib.request

ROOT = os.getcwd()

def declared(hints, schemas):
    def register(function):
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        properties = {name: {"type": "string"} | schemas.get(name, {}) for name in names}
        schema = {"type": "object", "properties": properties, "required": list(names)}
        tool(annotations=hints, inputSchema=schema)(function)
    return register

def reader(**schemas):
    return declared({"readOnlyHint": True}, schemas)

def writer(**schemas):
    return declared({"readOnlyHint": False}, schemas)

def inside(path):
    real = os.path.realpath(path)
    if os.path.commonpath([real, ROOT]) != ROOT:
        raise PermissionError("outside the workspace")
    return real

def run(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout
"""


class Project:
    def __init__(self, folder, source, **keys):
        (folder / "code").mkdir()
        write_config(folder, servers={"s": entry(scripted_server(folder / "code", PREAMBLE + source), **keys)})
        self.folder = folder

    def run(self, *words):
        return toolvet(*words, cwd=self.folder)

    def approve(self):
        """Approve the latest dossier, and return the tools that it allows."""
        assert self.run("dossier", "approve", "s", "-y").code == 0
        rules = config.load(self.folder / "toolvet.yaml").policy.rules
        return {tool.removeprefix("s/") for rule in rules if rule.effect == "allow" for tool in rule.tools or ()}

    def report(self, command, *words):
        document = self.run(command, "--json", *words).json
        steering = {
            (each["tool"], each["check"].partition(".")[2]): each
            for each in document["results"]
            if each["check"].endswith((".injection", ".path_escape"))
        }
        severities = {key: each["severity"] for key, each in steering.items() if each["severity"]}
        return SimpleNamespace(json=document, steering=steering, severities=severities)


@pytest.fixture
def project(tmp_path):
    return lambda source, **keys: Project(tmp_path, source, **keys)
