"""The client that the official conformance suite runs: toolvet's own, with a user who agrees to everything."""

import asyncio
import json
import os
import sys
import tempfile

import aiohttp

from toolvet.config import resolve, single_server_config
from toolvet.config.auth import Auth, ClientCredentials, LoginSettings
from toolvet.servers.client import connect, handshake
from toolvet.servers.transport.oauth.browser_login import BrowserLogin

# The suite runs all scenarios at once, and a slow answer must not be taken for a legacy server's silence.
handshake.PROBE_WAIT_S = 120

SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
EXAMPLES = {"number": 2, "integer": 2, "boolean": True, "string": "text", "object": {}, "array": []}
ANSWERS = {
    "roots/list": lambda _: {"roots": []},
    "sampling/createMessage": lambda _: {"role": "assistant", "content": {"type": "text", "text": ""}, "model": "none"},
    "elicitation/create": lambda _: {"action": "accept", "content": {}},
}


async def browser(address):
    async with aiohttp.request("GET", address) as response:
        await response.read()


def auth():
    client = {"client_id": CONTEXT.get("client_id"), "client_secret": CONTEXT.get("client_secret")}
    if SCENARIO.startswith("auth/client-credentials"):
        return Auth(client_credentials=ClientCredentials(**client, private_key=CONTEXT.get("private_key_pem")))
    return Auth(
        login=LoginSettings(**client, client_metadata_url="https://conformance-test.local/client-metadata.json")
    )


def calls(tools):
    """Return the calls that the scenario prescribes, or else one call of each tool."""
    schemas = {tool["name"]: tool.get("inputSchema", {}) for tool in tools}
    if "toolCalls" in CONTEXT:
        return [(call["name"], call["arguments"]) for call in CONTEXT["toolCalls"]]
    if "json_schema_echo" in schemas:
        return [("json_schema_echo", {"schema": schemas["json_schema_2020_12_tool"]})]
    return [
        (name, {key: EXAMPLES.get(each.get("type")) for key, each in schema.get("properties", {}).items()})
        for name, schema in schemas.items()
    ]


async def main(url):
    target = resolve(single_server_config(url=url, auth=auth()), "server")
    credentials = BrowserLogin(target, browser) if target.auth.login else None
    async with connect(target, answers=ANSWERS, credentials=credentials) as session:
        for name, arguments in calls(await session.list("tools/list")):
            await session.call_tool(name, arguments)
        for resource in await session.list("resources/list"):
            await session.request("resources/read", {"uri": resource["uri"]})
        for prompt in await session.list("prompts/list"):
            await session.request("prompts/get", {"name": prompt["name"]})


with tempfile.TemporaryDirectory() as os.environ["TOOLVET_STATE_DIR"]:
    asyncio.run(main(sys.argv[-1]))
