"""What approvers, callers and the operator of a gateway can do, and what they are told."""

import asyncio
import time
from types import SimpleNamespace

import aiohttp
import pytest
from joserfc.jwk import ECKey

from tests.policy.bank import ALLOW, bank, write
from tests.policy.peer import modern
from tests.proxy.harness import HttpClient, messages_of, serving
from tests.support import free_port
from tests.transport.oauth.steps import browser
from toolvet.cli import gateway_approvals
from toolvet.cli.commands.approvals import new_requests
from toolvet.config.auth import LoginSettings
from toolvet.core.conditions import Condition
from toolvet.core.errors import UsageError
from toolvet.core.trace import Notice
from toolvet.report.policy_text import describe_state
from toolvet.servers.transport.oauth.fetch import NoResponseError

IS_PAYER = 'has(claims.groups) && "payers" in claims.groups'


def test_an_approver_logs_in_and_stays_logged_in(tmp_path, issuer, monkeypatch):
    monkeypatch.setattr(gateway_approvals, "run_async", asyncio.run)  # It leaves the signal handlers alone.
    url = f"http://127.0.0.1:{free_port()}"
    approvals = {"wait_s": 0, "approvers_when": IS_PAYER}
    write(tmp_path, ALLOW | {"effect": "ask"}, jwt=issuer.settings | {"public_url": url}, approvals=approvals)
    gateway = gateway_approvals.GatewayApprovals(url)

    async def pay():
        async with aiohttp.ClientSession() as http:
            request = modern("tools/call", name="pay", arguments={"to": "cy"})
            await messages_of(
                await HttpClient(http, f"{url}/bank/mcp").post(request, authorization=f"Bearer {issuer.sign('bo')}")
            )

    with serving("proxy", "--listen", url.removeprefix("http://"), cwd=tmp_path):
        with pytest.raises(UsageError, match="run `toolvet approvals login --url"):
            gateway.open()
        for groups, reason in [([], "named neither by `approvers` nor by"), (7, "could not be evaluated")]:
            issuer.groups = groups
            with pytest.raises(UsageError, match=reason):
                gateway.log_in(browser, LoginSettings())
        issuer.groups = ["payers"]
        gateway.log_in(browser, LoginSettings())
        issuer.asked.clear()
        asyncio.run(pay())
        [request] = gateway.open()
        assert describe_state(request) == "gave up waiting"
        assert (gateway.grant(request.id, for_task=True).by, issuer.asked) == ("ann", [])
        assert describe_state(gateway.refuse(request.id)) == "granted for the task, then taken back"

        issuer.lifetime_s = 0.001
        gateway.log_in(browser, LoginSettings())
        issuer.asked.clear()
        assert (gateway.open(), issuer.asked) == ([], ["refresh_token"])

        monkeypatch.setenv("TOOLVET_TOKEN", issuer.sign("ann", aud=f"{url}/bank/mcp"))
        with pytest.raises(UsageError, match=r"its `aud` is not .* Unset TOOLVET_TOKEN, and run"):
            gateway.open()
    assert [gateway.log_out(), gateway.log_out()] == [True, False]


def test_watching_outlasts_a_restart_and_skips_what_others_have_answered(capsys):
    def watch(*answers):
        def answer(remaining=list(answers)):  # noqa: B006
            if (ids := remaining.pop(0)) is None:
                raise NoResponseError("no answer.")
            return [SimpleNamespace(id=each, state="pending") for each in ids]

        return (each.id for each in new_requests(SimpleNamespace(open=answer), 0))

    shown = watch("ab", None, None, "a", "ac")
    assert [next(shown), next(shown)] == ["a", "c"]
    assert capsys.readouterr().err == "no answer. Still trying.\nThe gateway answers again.\n"
    with pytest.raises(NoResponseError):
        next(watch(None))


async def test_a_refused_token_is_explained_to_its_caller_and_once_to_the_operator(tmp_path, issuer):
    cases = {
        "it has expired": issuer.sign("ann", exp=1),
        "`iss` is not exactly": issuer.sign("ann", iss=f"{issuer.url}/"),
        "needs `policy.jwt.public_url`": issuer.sign("ann", aud="https://elsewhere.example/mcp"),
        "Compare the clocks": issuer.sign("ann", nbf=int(time.time()) + 500),
        "no text in `sub`": issuer.sign(""),
        "keys fits its signature": issuer.sign("ann", ECKey.generate_key("P-256", {"kid": "other"})),
        "not a well-formed JWT": "opaque",
    }
    async with bank(tmp_path, ALLOW, jwt=issuer.settings) as harness, aiohttp.ClientSession() as http:
        client = HttpClient(http, (await (await harness.proxy()).listen()).url("bank"))
        for reason, token in [*cases.items()] * 2:
            response = await client.post(modern("tools/list"), authorization=f"Bearer {token}")
            assert response.status == 401 and reason in (await response.json())["error"]["message"]
        told = [
            each.text for each in harness.trace.events if isinstance(each, Notice) and each.topic == "token_refused"
        ]
    assert all(reason in text for reason, text in zip(list(cases)[1:], told, strict=True))


async def test_a_list_leaves_out_what_the_callers_claims_rule_out(tmp_path, issuer):
    rules = [
        {"effect": "allow", "tools": ["bank/balance"]},
        {"effect": "allow", "tools": ["bank/pay"], "when": f"args.amount < 9 && {IS_PAYER}"},
        {"effect": "deny", "tools": ["bank/*"], "when": "has(claims.guest) || has(args.force)"},
    ]
    async with bank(tmp_path, *rules, jwt=issuer.settings) as harness, aiohttp.ClientSession() as http:
        client = HttpClient(http, (await (await harness.proxy()).listen()).url("bank"))
        for claims, listed in [
            ({"groups": ["payers"]}, {"balance", "pay"}),
            ({"groups": ["sales"]}, {"balance"}),
            ({}, {"balance"}),
            ({"groups": ["payers"], "guest": True}, set()),
        ]:
            response = await client.post(modern("tools/list"), authorization=f"Bearer {issuer.sign('ann', **claims)}")
            assert {tool["name"] for tool in (await messages_of(response))[-1]["result"]["tools"]} == listed


@pytest.mark.parametrize(
    "source",
    [
        "has(args.a)",
        "!has(args.a)",
        "args == null",
        '"a" in args',
        "claims.groups.exists(group, group == args.team)",
        "claims.groups.all(group, group != args.team)",
        "size(claims.groups.filter(group, group == args.team)) > 0",
        'within("/a", "/b")',
        'tool == "pay" ? true : false',
    ],
)
def test_a_condition_that_depends_on_the_call_is_left_open(source):
    assert Condition(source, ["args", "claims", "tool"]).outcome_given({"claims": {"groups": ["a"]}}) is None
