"""What a server may ask of the client, and what it is told that the client offers."""

import pytest

from tests.policy.bank import ground
from tests.policy.peer import ALL_TOOLS, DONE, JWT, may_ask, modern, peer
from tests.proxy.rig import eventually

METHODS = {"roots": "roots/list", "sampling": "sampling/createMessage", "elicitation": "elicitation/create"}
OFFERED = {name: {} for name in METHODS} | {"experimental": {"x": {}}}


@pytest.mark.parametrize("allowed", METHODS)
async def test_a_server_is_offered_and_gets_only_what_a_rule_allows(tmp_path, allowed):
    async with peer(tmp_path, may_ask("allow", allowed)) as the:
        await the.greet(**OFFERED)
        assert the.offered == {allowed: {}, "experimental": {"x": {}}}
        [warning] = [text for text in the.warnings if "server_requests" in text]
        assert all((name in warning) == (name != allowed) for name in METHODS)
        for name, method in METHODS.items():
            await the.server.say(id=name, method=method)
            if name == allowed:
                assert (await the.client.receive())["method"] == method
                the.client.send({"jsonrpc": "2.0", "id": name, "result": {}})
            assert ground(await the.received()) == (None if name == allowed else "default")


async def test_a_denied_capability_is_removed_from_each_modern_request_and_from_the_offer_of_tasks(tmp_path):
    tasks = {"list": {}, "requests": {"sampling": {"createMessage": {}}, "elicitation": {"create": {}}}}
    async with peer(tmp_path, ALL_TOOLS, may_ask("ask", "elicitation")) as the:
        for _ in range(2):
            await the.exchange(modern("tools/call", OFFERED | {"tasks": tasks}, name="look"), DONE)
            offered = the.arrived["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"]
            assert set(offered) == {"elicitation", "experimental", "tasks"}
            assert offered["tasks"] == {"list": {}, "requests": {"elicitation": {"create": {}}}}
        assert sum("server_requests" in text for text in the.warnings) == 1


async def test_a_held_request_reaches_the_client_after_its_grant_and_a_secret_answer_stays_behind(tmp_path):
    async with peer(tmp_path, may_ask("ask", "sampling"), approvals={"wait_s": 60}) as the:
        await the.greet(sampling={})
        await the.server.say(id=1, method="sampling/createMessage", params={"maxTokens": 5})
        [held] = await eventually(the.state.approvals.all)
        the.state.approvals.grant(held.id)
        assert (await the.client.receive())["params"] == {"maxTokens": 5}
        the.client.send({"jsonrpc": "2.0", "id": 1, "result": {"content": {"text": JWT}}})
        assert ground(answer := await the.received()) == "secret" and JWT not in str(answer)


async def test_a_stray_reply_and_an_ambiguous_request_never_reach_the_client(tmp_path):
    async with peer(tmp_path, may_ask("allow", "roots")) as the:
        await the.greet(roots={})
        await the.server.say(id="never asked", result=DONE)
        await the.server.say(id=1, method="roots/list", Method="sampling/createMessage")
        assert ground(await the.received()) == "message"
        await the.server.say(id=2, method="ping")
        assert await the.client.receive() == {"jsonrpc": "2.0", "id": 2, "method": "ping"}


async def test_a_dry_run_changes_no_message_in_either_direction(tmp_path):
    settings = {"replies": {"mask_secrets": True, "max_bytes": 1}, "require_dossier": ["s"]}
    leak = {"content": [{"type": "text", "text": JWT}], "cacheScope": "public"}
    async with peer(tmp_path, may_ask("ask", "roots"), dry_run=True, **settings) as the:
        assert (await the.greet(**OFFERED))["capabilities"] == {"tools": {}, "resources": {}}
        assert the.offered == OFFERED
        assert (await the.client.ask(modern("tools/list")))["result"] == {"tools": the.tools}
        for message in (modern("tools/call", name="pay"), modern("tasks/get", taskId="x"), modern("ping") | {"x": 1}):
            assert (await the.exchange(message, leak))["result"] == leak and the.arrived == message
        await the.server.say(id=1, method="sampling/createMessage", params={"text": JWT})
        assert (await the.client.receive())["params"] == {"text": JWT}
        assert [effect for _, effect in the.decisions()] == ["deny"] * 5
        assert the.inbox.empty() and not the.state.approvals.all()
