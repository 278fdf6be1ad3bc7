"""A call that takes several `input_required` rounds is decided and charged once."""

import pytest

from tests.policy.bank import FAKE_KEY, ground
from tests.policy.peer import ALL_TOOLS, DONE, JWT, may_ask, modern, peer
from toolvet.proxy.policy import safe_mode

ELICIT = may_ask("allow", "elicitation")
ANSWERS = {"sure": {"action": "accept"}}


def question(state="one", method="elicitation/create"):
    asked = {"sure": {"method": method, "params": {"message": "Sure?"}}}
    return {"resultType": "input_required", "requestState": state, "inputRequests": asked}


def pay(to="cy", **params):
    return modern("tools/call", name="pay", arguments={"to": to}, **params)


def answer(state="one", answers=ANSWERS, **arguments):
    return pay(requestState=state, inputResponses=answers, **arguments)


async def test_three_rounds_spend_one_write_and_one_grant(tmp_path):
    async with peer(tmp_path, ALL_TOOLS | {"effect": "ask"}, ELICIT, budgets={"writes": 1}) as harness:
        assert ground(await harness.client.ask(pay())) == "approval"
        harness.state.approvals.grant(harness.state.approvals.all()[0].id)
        assert (await harness.exchange(pay(), question()))["result"] == question()
        assert "prepared" in harness.writes()
        await harness.exchange(answer(), question("two"))
        assert (await harness.exchange(answer("two"), DONE))["result"] == DONE
        assert harness.writes().count("confirmed") == 1 and "prepared" not in harness.writes()


@pytest.mark.parametrize("forged", [answer("other"), answer(to="eve")], ids=["state", "arguments"])
async def test_a_round_that_continues_nothing_is_a_new_call(tmp_path, forged):
    async with peer(tmp_path, ALL_TOOLS, ELICIT, budgets={"writes": 1}) as harness:
        await harness.exchange(pay(), question())
        assert ground(await harness.client.ask(forged)) == "budget"


async def test_a_question_is_answered_once(tmp_path):
    async with peer(tmp_path, ALL_TOOLS, ELICIT, budgets={"writes": 1}) as harness:
        await harness.exchange(pay(), question())
        await harness.exchange(answer(), DONE)
        assert ground(await harness.client.ask(answer())) == "budget"


@pytest.mark.parametrize("method", ["sampling/createMessage", "roots/list", "made/up"])
async def test_a_question_that_no_rule_allows_never_reaches_the_client(tmp_path, method):
    async with peer(tmp_path, ALL_TOOLS, ELICIT) as harness:
        reply = await harness.exchange(pay(), question(method=method))
        assert ground(reply) == "default" and "Sure?" not in str(reply)


@pytest.mark.parametrize("reason", ["secret", "suspended", "safe_mode"])
async def test_a_later_round_is_stopped_by_what_happened_since_the_first(tmp_path, reason):
    async with peer(tmp_path, ALL_TOOLS, ELICIT) as harness:
        await harness.exchange(pay(), question())
        [task] = harness.state.tasks.all()
        if reason == "suspended":
            harness.state.suspensions.suspend("server", "s", "incident")
        elif reason == "safe_mode":
            safe_mode.enter(harness.state, task.id, "budget", "it was spent")
        answers = {"sure": {"content": {"key": JWT}}} if reason == "secret" else ANSWERS
        assert ground(await harness.client.ask(answer(answers=answers))) == reason
        assert harness.inbox.empty()


async def test_signed_state_and_cursors_survive_masking_and_the_same_token_in_text_does_not(tmp_path):
    async with peer(tmp_path, ALL_TOOLS, ELICIT, replies={"mask_secrets": True}) as harness:
        assert (await harness.exchange(pay(), question(JWT)))["result"]["requestState"] == JWT
        leak = {"content": [{"type": "text", "text": JWT}], "structuredContent": {"nextCursor": JWT, "taskId": JWT}}
        assert JWT not in str(await harness.exchange(answer(JWT), leak | {"nextCursor": [JWT, FAKE_KEY]}))
        page = await harness.exchange(modern("prompts/list", cursor=JWT), {"prompts": [], "nextCursor": JWT})
        assert page["result"]["nextCursor"] == harness.arrived["params"]["cursor"] == JWT
