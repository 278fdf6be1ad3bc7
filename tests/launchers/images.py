"""Build images from this machine's own shell, and stand in for an engine, since none runs where the tests do."""

import gzip
import hashlib
import json
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.launchers.registry import tar_of
from toolvet.servers.sandbox.containers.archive import this_architecture

# Each tool's reply is one line of shell. The server needs no program but the shell, unless a tool starts one.
SERVER = r"""#!/bin/sh
while read -r line; do
  case $line in *'"id":'*) ;; *) continue;; esac
  id=${line#*\"id\":}; id=${id%%[,\}]*}
  case $line in
    *'"initialize"'*) result='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},'\
'"serverInfo":{"name":"s","version":"1"}}';;
    *'"tools/list"'*) result='"result":{"tools":[TOOLS]}';;
CASES
    *) result='"error":{"code":-32601,"message":"no"}';;
  esac
  echo "{\"jsonrpc\":\"2.0\",\"id\":$id,$result}"
done
"""
ENGINE = """#!{python} -S
import json, shutil, sys
from pathlib import Path
store, (verb, *words) = Path(__file__).with_name("engine.json"), sys.argv[1:]
state = json.loads(store.read_text())
state["commands"].append([verb, *words])
if verb == "pull" and words[-1] in state["registry"]:
    image = state["registry"][words[-1]]
    state["local"] |= dict.fromkeys([words[-1], image["Id"], *image["RepoDigests"]], image)
store.write_text(json.dumps(state))
if verb != "version" and words[-1] not in state["local"]:
    sys.exit("No such image")
if verb == "image":
    print(json.dumps([state["local"][words[-1]]]))
if verb == "save":
    shutil.copy(state["local"][words[-1]]["archive"], words[1])
"""


def shell_server(**tools):
    declared = [
        {
            "name": name,
            "description": "A tool.",
            "inputSchema": {"type": "object"},
            "annotations": {"readOnlyHint": True},
        }
        for name in tools
    ]
    reply = """result='"result":{"content":[{"type":"text","text":"'$text'"}]}';;"""
    cases = [f"""    *'"name":"{name}"'*) text=$({{ {code}; }} 2>&1); {reply}""" for name, code in tools.items()]
    return SERVER.replace("TOOLS", json.dumps(declared)[1:-1]).replace("CASES", "\n".join(cases))


@cache
def base_layer():
    files = {"bin": "->usr/bin", "etc/motto": "from the image", "app/removed": "", "home/node/.profile": ""}
    for name in ("sh", "cat", "ls"):
        program = shutil.which(name, path="/usr/bin:/bin")
        libraries = re.findall(r"/\S+", subprocess.run(["ldd", program], capture_output=True, text=True).stdout)
        files |= {f"usr/bin/{name}": Path(program).read_bytes()} | {
            path[1:]: Path(path).read_bytes() for path in libraries
        }
    return tar_of(files, "")


def digest_of(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def write_image(path, files, form="oci", architecture=None, **settings):
    """Write an OCI archive, or what older engines save, and return the digest of the image's configuration."""
    layers = [base_layer(), tar_of({"app/.wh.removed": "", **files}, "")]
    rootfs = {"type": "layers", "diff_ids": [*map(digest_of, layers)]}
    described = {
        "os": "linux",
        "architecture": architecture or this_architecture(),
        "config": settings,
        "rootfs": rootfs,
    }
    config = json.dumps(described).encode()
    if form == "docker":
        members = {"config.json": config, "0/layer.tar": layers[0], "1/layer.tar": layers[1]}
        listing = [{"Config": "config.json", "RepoTags": ["tea:latest"], "Layers": [*members][1:]}]
        members["manifest.json"] = json.dumps(listing)
    else:
        layers[1] = gzip.compress(layers[1])
        parts = {"config": {"digest": digest_of(config)}, "layers": [{"digest": digest_of(each)} for each in layers]}
        manifest = json.dumps(parts).encode()
        other = {"digest": "sha256:absent", "platform": {"os": "unknown", "architecture": "unknown"}}
        members = {f"blobs/{digest_of(blob).replace(':', '/')}": blob for blob in (config, manifest, *layers)}
        members["index.json"] = json.dumps({"manifests": [other, {"digest": digest_of(manifest)}]})
    path.write_bytes(tar_of(members, ""))
    return digest_of(config)


class FakeEngine:
    """A `docker` that can inspect, pull and save, and that notes each of its commands."""

    def __init__(self, folder, registry):
        (folder / "docker").write_text(ENGINE.format(python=sys.executable))
        (folder / "docker").chmod(0o755)
        self._store = folder / "engine.json"
        self._store.write_text(json.dumps({"registry": registry, "local": {}, "commands": []}))

    @property
    def commands(self):
        return json.loads(self._store.read_text())["commands"]
