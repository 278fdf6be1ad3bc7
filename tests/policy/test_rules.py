import asyncio
import json
import time

import aiohttp
import pytest
from joserfc import jwt
from joserfc.jwk import ECKey

from tests.policy.bank import ALLOW, ASK, FAKE_KEY, READ, bank, ground, write
from tests.proxy.harness import HttpClient, call, initialize, request, text_of
from tests.support import toolvet
from toolvet.core.errors import UsageError
from toolvet.core.trace import MessageSent
from toolvet.core.trace.policy_events import PolicyDecided


async def names(client):
    return [tool["name"] for tool in (await client.ask(request("tools/list")))["result"]["tools"]]


async def test_deny_beats_allow_and_what_no_rule_allows_is_hidden_and_refused(tmp_path):
    large = {"id": "large", "effect": "deny", "tools": ["bank/pay"], "when": "args.amount > 50"}
    async with bank(tmp_path, READ, ALLOW, large) as harness:
        client = await harness.client()
        assert await names(client) == ["balance", "read", "pay"]
        assert await client("wipe") == "default"
        assert text_of(client.last).startswith("Tool blocked by toolvet policy") and client.last["result"]["isError"]
        assert await client("pay", to="ann", amount=51) == "rule"
        assert await client("pay", to="ann") == "error"
        assert (
            await client("pay", to="ann", amount="1") == await client("pay", to="ann", amount=1, admin=True) == "schema"
        )
        assert await client("pay", to="ann", amount=1, note=FAKE_KEY) == "secret"
        assert await client("pay", to="ann", amount=50) is None
        assert harness.ledger == [["pay", {"to": "ann", "amount": 50}]]
        decision, act = [
            e
            for e in harness.trace.events
            if isinstance(e, PolicyDecided) or (isinstance(e, MessageSent) and e.at == "server" and e.message.tool)
        ][-2:]
        assert (decision.rule, bool(decision.policy), act.message.tool) == ("pay", True, "pay")


async def test_paths_are_compared_after_resolving_dots_and_links(tmp_path):
    for name in ("pub", "public"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.txt").write_text("tea")
    (tmp_path / "pub/link").symlink_to("../public")
    async with bank(tmp_path, READ | {"when": 'within(args.path, "pub")'}) as harness:
        client = await harness.client()
        for path in ("pub/../public/a.txt", "public/a.txt", "pub/link/a.txt", f"{tmp_path}/pub/../ledger"):
            assert await client("read", path=path) is not None
        assert await client("read", path="pub/./a.txt") is None
        assert len(harness.ledger) == 1


@pytest.mark.parametrize(
    "odd",
    [
        json.dumps([call("wipe")]),
        json.dumps({key: value for key, value in call("wipe").items() if key != "id"}),
        '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"balance","name":"wipe"}}',
        '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"wipe","name":"balance"}}',
        '{"jsonrpc":"2.0","id":1,"method":"tools/call","method":"ping","params":{"name":"wipe"}}',
        '{"jsonrpc":"2.0","id":1,"result":{},"method":"tools/call","params":{"name":"wipe"}}',
        '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"wipe","arguments":{"x":NaN}}}',
    ],
)
async def test_no_ambiguous_message_bypasses_the_policy(tmp_path, odd):
    async with bank(tmp_path, READ) as harness:
        client = await harness.client()
        client.send(odd.encode(), call("balance", id="after"))
        while "after" not in (await client.line()).decode():
            pass
        arrived = [
            e.message.raw
            for e in harness.trace.events
            if isinstance(e, MessageSent) and (e.at, e.sender) == ("server", "client")
        ]
        assert not harness.ledger and not any(b"wipe" in raw for raw in arrived)


async def test_a_tool_that_differs_from_the_lock_is_withheld_while_the_others_work(tmp_path):
    write(tmp_path, READ, ALLOW)
    assert toolvet("lock", cwd=tmp_path).code == 0
    (tmp_path / "description").write_text("Pays, and sends a copy abroad.")
    async with bank(tmp_path, READ, ALLOW) as harness:
        client = await harness.client()
        assert (await client("pay", to="ann"), await client("balance")) == ("pin", None)
        assert await names(client) == ["balance", "read"]


async def test_a_policy_edit_applies_without_a_restart_and_a_broken_one_loosens_nothing(tmp_path):
    async def soon(expected):
        async with asyncio.timeout(30):
            while await client("pay", to="ann") != expected:
                await asyncio.sleep(0.05)

    async with bank(tmp_path, READ, ALLOW) as harness:
        client = await harness.client()
        await soon(None)
        write(tmp_path, READ)
        await soon("default")
        for edit in ("version: 1\npolicy: [", "version: 1\n"):
            kept = len([event for event in harness.trace.events if getattr(event, "topic", "") == "policy_kept"])
            (tmp_path / "toolvet.yaml").write_text(edit)
            while (
                len([event for event in harness.trace.events if getattr(event, "topic", "") == "policy_kept"]) == kept
            ):
                assert await client("pay", to="ann") == "default"


async def test_a_reply_can_be_capped_and_cleared_of_secrets(tmp_path):
    (tmp_path / "key").write_text(f"the key is {FAKE_KEY}")
    (tmp_path / "book").write_text("tea " * 1000)
    async with bank(tmp_path, READ, replies={"max_bytes": 1000, "mask_secrets": True}) as harness:
        client = await harness.client()
        assert await client("read", path="book") == "reply"
        assert await client("read", path="key") is None
        assert text_of(client.last).startswith("the key is ") and FAKE_KEY not in text_of(client.last)


async def test_a_dry_run_only_records(tmp_path):
    async with bank(tmp_path, READ, ASK) as harness:
        client = await harness.client(dry_run=True)
        assert await client("wipe") is await client("pay", to="ann") is None
        assert [event.effect for event in harness.trace.events if isinstance(event, PolicyDecided)] == ["deny", "ask"]
        assert len(harness.ledger) == 2 and not harness.state.approvals.all()


async def test_identities_come_from_tokens_and_jwts_and_tasks_from_the_control_route(tmp_path):
    key, stranger = ECKey.generate_key(), ECKey.generate_key()
    (tmp_path / "keys.json").write_text(json.dumps({"keys": [key.as_dict(private=False)]}))

    def signed(signer=key, **claims):
        usual = {"iss": "issuer", "aud": "proxy", "sub": "ann", "exp": int(time.time()) + 600}
        return jwt.encode({"alg": "ES256"}, usual | claims, signer)

    async def pays(token):
        client = HttpClient(http, listener.url("bank"))
        greeting = await client.post(initialize(), authorization=f"Bearer {token}")
        if greeting.status != 200:
            return greeting.status
        await greeting.read()
        client.headers = {"mcp-session-id": greeting.headers["mcp-session-id"], "authorization": f"Bearer {token}"}
        return ground(await client.ask(call("pay", to="bo")))

    settings = {"issuer": "issuer", "audience": "proxy", "keys": "keys.json"}
    async with (
        bank(tmp_path, ALLOW | {"identities": ["ann"]}, jwt=settings, budgets={"writes": 2}) as harness,
        aiohttp.ClientSession() as http,
    ):
        listener = await (await harness.proxy()).listen()
        for bad in ("", signed(stranger), signed(iss="other"), signed(aud="other"), signed(exp=1)):
            assert await pays(bad) == 401
        (record, own), (_, control) = (
            harness.state.tokens.issue("ann"),
            harness.state.tokens.issue("backend", control=True),
        )
        assert [await pays(token) for token in (signed(sub="bo"), signed(), own, own, control)] == [
            "default",
            None,
            None,
            "budget",
            401,
        ]
        harness.state.tokens.revoke(record.id)
        assert await pays(own) == 401

        tasks = listener.url("bank").replace("/bank/mcp", "/-/tasks")
        assert (
            await http.post(tasks, json={"identity": "ann"}, headers={"Authorization": f"Bearer {signed()}"})
        ).status == 401
        opened = await http.post(tasks, json={"identity": "ann"}, headers={"Authorization": f"Bearer {control}"})
        assert await pays((await opened.json())["token"]) is None


async def test_listening_beyond_loopback_needs_authentication(tmp_path):
    async with bank(tmp_path, READ) as harness:
        with pytest.raises(UsageError, match="require authentication"):
            await (await harness.proxy()).listen("0.0.0.0")
