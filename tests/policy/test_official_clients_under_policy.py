"""The official clients behind a policy. Our own test client could share a mistake with the proxy."""

import json
import subprocess

import pytest

from tests.policy.bank import ASK, write
from tests.proxy.test_official_clients import EXPECTED, seen_by
from tests.support import CASES_SERVER, NODE, ROOT, TOOLVET, entry, toolvet, write_config
from tests.support.peers import COMMANDS
from toolvet.config import load

TYPESCRIPT_CLIENT = """
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { CreateTaskResultSchema } from "@modelcontextprotocol/sdk/types.js";

const [command, ...args] = JSON.parse(process.argv[1]);
const client = new Client({ name: "test", version: "1" });
await client.connect(new StdioClientTransport({ command, args, env: process.env }));
const progress = [];
await client.callTool({ name: "pay", arguments: { to: "cy" } }, undefined, { onprogress: (p) => progress.push(p) });
const asTask = { method: "tools/call", params: { name: "wipe", arguments: {}, task: { ttl: 1000 } } };
const refusal = await client.request(asTask, CreateTaskResultSchema).catch((error) => error.message);
console.log(JSON.stringify({ progress, refusal }));
await client.close();
"""


@pytest.mark.parametrize(("client", "sdk"), [("mcp2", "mcp2"), ("typescript", "mcp1")])
def test_a_client_sees_no_difference_under_a_policy_that_allows_everything(tmp_path, client, sdk):
    rules = [{"effect": "allow", "servers": ["s"]}, {"effect": "allow", "server_requests": ["elicitation"]}]
    policy = {"rules": rules, "replies": {"mask_secrets": True}}
    config = write_config(tmp_path, servers={"s": entry(COMMANDS[sdk])}, policy=policy)
    assert seen_by(client, [[*TOOLVET, "proxy", "-c", str(config)]]) == [EXPECTED]


def test_the_typescript_client_shows_a_holds_progress_and_why_a_task_was_refused(tmp_path):
    proxy = [*TOOLVET, "proxy", "-c", str(write(tmp_path, ASK, approvals={"wait_s": 0.3}))]
    command = [NODE, "--input-type=module", "-e", TYPESCRIPT_CLIENT, json.dumps(proxy)]
    seen = json.loads(subprocess.run(command, cwd=ROOT / "tests/peers/node", capture_output=True, check=True).stdout)
    assert "approve request" in seen["progress"][0]["message"]
    assert "no rule allows it" in seen["refusal"]


def test_a_proposal_lets_a_server_ask_the_host_and_respects_what_the_user_has_said(tmp_path):
    own = {"rules": [{"effect": "deny", "server_requests": ["roots"]}], "tools": {"cases/search": {"read_only": False}}}
    config = write_config(tmp_path, servers={"cases": entry(CASES_SERVER)}, policy=own)
    toolvet("audit", cwd=tmp_path)
    assert toolvet("dossier", "approve", "cases", "--yes", cwd=tmp_path).code == 0
    rules = load(config).policy.rules[1:]
    requests = {rule.server_requests: (rule.effect, rule.servers) for rule in rules if rule.server_requests}
    assert requests == {("elicitation",): ("allow", ("cases",)), ("sampling",): ("ask", ("cases",))}
    assert [rule.effect for rule in rules if "cases/search" in (rule.tools or ())] == ["ask"]
