"""The command of each program that is measured. All of them stand in front of the same server."""

import json
import shlex
import sys
import tempfile
from pathlib import Path

from benchmarks.programs import NODE, ROOT, TOOLVET

HERE = Path(__file__).parent
SERVER = [sys.executable, str(HERE / "programs/server.py")]
RELAY = [sys.executable, HERE / "programs/relay.py", *SERVER]
BARE_TOOLS = [sys.executable, HERE / "programs/list_tools.py", *SERVER]
FASTMCP = [ROOT / ".cache/fastmcp/bin/python", HERE / "programs/fastmcp_proxy.py", *SERVER]
SUPERGATEWAY = HERE / "node/node_modules/supergateway/dist/index.js"

# Each call that is measured meets two conditions: that of a rule which denies, and that of the rule which allows it.
_MEASURED = ["server/echo", "server/save"]
POLICY = {
    "rules": [
        *(
            {"effect": effect, "tools": [f"server/other_{number}"], "when": 'within(args.path, "/srv")'}
            for number, effect in enumerate(["allow", "ask", "deny"] * 6)
        ),
        {"effect": "deny", "tools": _MEASURED, "when": 'args.text.startsWith("DROP")'},
        {"effect": "allow", "tools": _MEASURED, "when": 'args.text.startsWith("hello") && size(args.text) < 100'},
    ],
    "budgets": {"calls": 10**9, "writes": 10**9},
}


def toolvet_proxy(scratch: Path, *, policy: bool, port: int | None = None) -> list[object]:
    """Always with its trace."""
    config = Path(tempfile.mkdtemp(dir=scratch)) / "toolvet.yaml"
    servers = {"server": {"command": SERVER[0], "args": SERVER[1:]}}
    config.write_text(json.dumps({"version": 1, "servers": servers} | ({"policy": POLICY} if policy else {})))
    return [*TOOLVET, "proxy", "-c", config, *(["--listen", f"127.0.0.1:{port}"] if port else [])]


def supergateway(port: int) -> list[object]:
    options = ["--outputTransport", "streamableHttp", "--stateful", "--logLevel", "none", "--port", port]
    return [NODE, SUPERGATEWAY, "--stdio", shlex.join(SERVER), "--streamableHttpPath", "/server/mcp", *options]
