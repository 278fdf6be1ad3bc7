"""Named approvers answer a gateway's held calls over HTTP and on the command line."""

import asyncio

import aiohttp
import pytest

from tests.policy.bank import ground
from tests.policy.peer import ALL_TOOLS, DONE, modern, peer
from tests.proxy.harness import HttpClient, eventually, messages_of
from tests.support import toolvet
from toolvet.core.errors import UsageError
from toolvet.core.process import login_name
from toolvet.core.trace.policy_events import ApprovalChanged
from toolvet.proxy.policy.approvers import Answerer, ApproverTerms

ASK = ALL_TOOLS | {"effect": "ask"}


def pay():
    return modern("tools/call", name="pay")


async def test_only_another_named_approver_can_grant_and_the_record_says_who(tmp_path):
    async with peer(tmp_path, ASK, approvals={"wait_s": 60, "approvers": ["ann", "sec-*"]}) as harness:
        issue = harness.state.tokens.issue
        tokens = {name: issue(name)[1] for name in ("ann", "bo", "sec-1")} | {"nobody": ""}
        tokens |= {"agent": issue("sec-1", task="t")[1], "control": issue("sec-1", control=True)[1]}
        listener = await harness.proxy.listen()
        async with aiohttp.ClientSession() as http:
            posting = HttpClient(http, listener.url("s")).post(pay(), authorization=f"Bearer {tokens['ann']}")
            reply = asyncio.create_task(posting)
            [request] = await eventually(harness.state.approvals.all)

            async def status(who, verb, path, **options):
                headers = {"Authorization": f"Bearer {tokens[who]}"}
                async with http.request(
                    verb, f"{listener.base_url}/-/approvals{path}", headers=headers, **options
                ) as got:
                    return got.status

            for who, refusal in {"nobody": 401, "control": 401, "bo": 403, "agent": 403}.items():
                for route in (
                    ("GET", ""),
                    ("GET", f"/{request.id}"),
                    ("POST", f"/{request.id}/grant"),
                    ("POST", f"/{request.id}/refuse"),
                ):
                    assert await status(who, *route) == refusal
            assert await status("ann", "POST", f"/{request.id}/grant") == 403
            assert await status("sec-1", "POST", "/unknown/grant") == 404
            assert await status("sec-1", "POST", f"/{request.id}/grant", json={"scope": "ever"}) == 400
            with pytest.raises(UsageError, match="not among the approvers"):
                harness.state.approvals.grant(request.id, "sec-1")
            assert harness.state.approvals.get(request.id).state == "pending"

            async def run(who, *words):
                env = {"TOOLVET_TOKEN": tokens[who]}
                return await asyncio.to_thread(toolvet, "approvals", *words, "--url", listener.base_url, env=env)

            assert "lets nobody approve their own" in (await run("ann", "grant", request.id)).err
            assert (await run("sec-1", "list", "--json")).json["approvals"][0]["id"] == request.id
            assert "granted for the task, by sec-1" in (await run("sec-1", "grant", request.id, "--task")).out
            await harness.server.say(id=(await harness.received())["id"], result=DONE)
            assert (await messages_of(await reply))[-1]["result"] == DONE
            assert await status("ann", "POST", f"/{request.id}/refuse") == 200
            assert await status("sec-1", "POST", f"/{request.id}/grant") == 409
        changes = [(each.state, each.by) for each in harness.trace.events if isinstance(each, ApprovalChanged)]
        assert changes == [("pending", None), ("granted", "sec-1"), ("refused", "ann")]


async def test_without_named_approvers_no_token_can_answer(tmp_path):
    async with peer(tmp_path, ASK) as harness, aiohttp.ClientSession() as http:
        url = f"{(await harness.proxy.listen()).base_url}/-/approvals"
        assert (await http.get(url)).status == 401
        assert (
            await http.get(url, headers={"Authorization": f"Bearer {harness.state.tokens.issue('ann')[1]}"})
        ).status == 403


@pytest.mark.parametrize(("identity", "may"), [(None, False), (login_name(), False), ("bot", True)])
async def test_the_user_of_this_machine_cannot_grant_their_own_call_where_the_policy_says_so(tmp_path, identity, may):
    async with peer(tmp_path, ASK, approvals={"wait_s": 0, "self_approval": False}) as harness:
        await harness.restart(identity)
        assert ground(await harness.client.ask(pay())) == "approval"
        [request] = harness.state.approvals.all()
        if may:
            assert harness.state.approvals.grant(request.id).state == "granted"
        else:
            with pytest.raises(UsageError, match="nobody approve their own"):
                harness.state.approvals.grant(request.id)


async def test_a_project_cannot_name_approvers_for_the_base_policys_asks(tmp_path, monkeypatch):
    base = "policy: {rules: [{effect: ask, tools: ['*']}], approvals: {approvers: [security]}}"
    (tmp_path / "base.yaml").write_text(base)
    monkeypatch.setenv("TOOLVET_BASE_POLICY", str(tmp_path / "base.yaml"))
    async with peer(tmp_path, ALL_TOOLS, approvals={"wait_s": 0, "approvers": ["*"], "self_approval": True}) as harness:
        await harness.client.ask(pay())
        [request] = harness.state.approvals.all()
        with pytest.raises(UsageError, match="not among the approvers"):
            harness.state.approvals.grant(request.id)
        assert harness.state.approvals.grant(request.id, answerer=Answerer("security")).state == "granted"


@pytest.mark.parametrize(
    ("claims", "named"), [({"groups": ["security"]}, True), ({"groups": ["dev"]}, False), ({}, False)]
)
def test_a_claim_can_make_an_approver(claims, named):
    assert ApproverTerms(when='"security" in claims.groups').names_as_approver(Answerer("ann", claims)) is named
