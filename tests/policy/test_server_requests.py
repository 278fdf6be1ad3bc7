"""What a server may ask of the client, and what it is told that the client offers."""

import pytest

from tests.policy.bank import ground
from tests.policy.peer import ALL_TOOLS, DONE, JWT, may_ask, modern, peer
from tests.proxy.harness import eventually

METHODS = {"roots": "roots/list", "sampling": "sampling/createMessage", "elicitation": "elicitation/create"}
OFFERED = {name: {} for name in METHODS} | {"experimental": {"x": {}}}


@pytest.mark.parametrize("allowed", METHODS)
async def test_a_server_is_offered_and_gets_only_what_a_rule_allows(tmp_path, allowed):
    async with peer(tmp_path, may_ask("allow", allowed)) as harness:
        await harness.greet(**OFFERED)
        assert harness.offered == {allowed: {}, "experimental": {"x": {}}}
        [warning] = [text for text in harness.warnings if "server_requests" in text]
        assert all((name in warning) == (name != allowed) for name in METHODS)
        for name, method in METHODS.items():
            await harness.server.say(id=name, method=method)
            if name == allowed:
                assert (await harness.client.receive())["method"] == method
                harness.client.send({"jsonrpc": "2.0", "id": name, "result": {}})
            assert ground(await harness.received()) == (None if name == allowed else "default")


async def test_a_denied_capability_is_removed_from_each_modern_request_and_from_the_offer_of_tasks(tmp_path):
    tasks = {"list": {}, "requests": {"sampling": {"createMessage": {}}, "elicitation": {"create": {}}}}
    async with peer(tmp_path, ALL_TOOLS, may_ask("ask", "elicitation")) as harness:
        for _ in range(2):
            await harness.exchange(modern("tools/call", OFFERED | {"tasks": tasks}, name="look"), DONE)
            offered = harness.arrived["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"]
            assert set(offered) == {"elicitation", "experimental", "tasks"}
            assert offered["tasks"] == {"list": {}, "requests": {"elicitation": {"create": {}}}}
        assert sum("server_requests" in text for text in harness.warnings) == 1


async def test_a_held_request_reaches_the_client_after_its_grant_and_a_secret_answer_stays_behind(tmp_path):
    async with peer(tmp_path, may_ask("ask", "sampling"), approvals={"wait_s": 60}) as harness:
        await harness.greet(sampling={})
        await harness.server.say(id=1, method="sampling/createMessage", params={"maxTokens": 5})
        [held] = await eventually(harness.state.approvals.all)
        harness.state.approvals.grant(held.id)
        assert (await harness.client.receive())["params"] == {"maxTokens": 5}
        harness.client.send({"jsonrpc": "2.0", "id": 1, "result": {"content": {"text": JWT}}})
        assert ground(answer := await harness.received()) == "secret" and JWT not in str(answer)


async def test_a_stray_reply_and_an_ambiguous_request_never_reach_the_client(tmp_path):
    async with peer(tmp_path, may_ask("allow", "roots")) as harness:
        await harness.greet(roots={})
        await harness.server.say(id="never asked", result=DONE)
        await harness.server.say(id=1, method="roots/list", Method="sampling/createMessage")
        assert ground(await harness.received()) == "message"
        await harness.server.say(id=2, method="ping")
        assert await harness.client.receive() == {"jsonrpc": "2.0", "id": 2, "method": "ping"}


async def test_a_dry_run_changes_no_message_in_either_direction(tmp_path):
    settings = {"replies": {"mask_secrets": True, "max_bytes": 1}, "require_dossier": ["s"]}
    leak = {"content": [{"type": "text", "text": JWT}], "cacheScope": "public"}
    async with peer(tmp_path, may_ask("ask", "roots"), dry_run=True, **settings) as harness:
        assert (await harness.greet(**OFFERED))["capabilities"] == {"tools": {}, "resources": {}}
        assert harness.offered == OFFERED
        assert (await harness.client.ask(modern("tools/list")))["result"] == {"tools": harness.tools}
        for message in (modern("tools/call", name="pay"), modern("tasks/get", taskId="x"), modern("ping") | {"x": 1}):
            assert (await harness.exchange(message, leak))["result"] == leak and harness.arrived == message
        await harness.server.say(id=1, method="sampling/createMessage", params={"text": JWT})
        assert (await harness.client.receive())["params"] == {"text": JWT}
        assert [effect for _, effect in harness.decisions()] == ["deny"] * 5
        assert harness.inbox.empty() and not harness.state.approvals.all()
