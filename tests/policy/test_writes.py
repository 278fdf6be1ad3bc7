"""The proxy, trials, proposals and `policy check` agree on which tools write."""

import pytest
from msgspec import convert

from tests.policy.bank import ALLOW, READ, bank, write
from tests.scenario.test_invariants import call, judged
from tests.support import toolvet
from toolvet.config.policy import Policy
from toolvet.core.trace.policy_events import DecisionGround, PolicyDecided

READS, WRITES = {"read_only": True}, {"read_only": False}


@pytest.mark.parametrize(
    ("tools", "writes"),
    [
        ({}, True),
        ({"*/*": READS}, False),
        ({"*/*": READS, "*/pay": WRITES}, True),
        ({"*/pay": WRITES, "*/*": READS}, False),
        ({"*/*": READS, "*/pay": {"idempotent": True}}, False),
    ],
)
async def test_the_last_match_decides_in_the_proxy_and_in_a_trial(tmp_path, tools, writes):
    async with bank(tmp_path, ALLOW, tools=tools) as harness:
        await (await harness.client())("pay", to="cy")
        assert [event.writes for event in harness.trace.events if isinstance(event, PolicyDecided)] == [writes]
    assert judged(tmp_path, call("pay"), policy={"tools": tools}).writes == writes


@pytest.mark.parametrize(("ground", "writes"), [(DecisionGround.RULE, 1), (DecisionGround.SUSPENDED, 0)])
def test_a_trial_believes_a_policy_that_knows_a_hint_to_be_false(tmp_path, ground, writes):
    request, *others = call("get", "denied")
    others[0].writes, others[0].ground = True, ground
    assert judged(tmp_path, [request, *others]).writes == writes


def test_settings_are_merged_key_by_key():
    policy = convert({"tools": {"s/*": READS | {"prepares": True}, "s/a": WRITES, "t/*": {"prepares": False}}}, Policy)
    settings = policy.tool_settings("s", "a")
    assert (settings.read_only, settings.prepares, settings.idempotent) == (False, True, None)


def test_check_finds_a_state_probe_that_the_proxy_would_not_send(tmp_path):
    tools = {"bank/pay": {"state_probe": {"tool": "balance"}}, "bank/refund": {"state_probe": {"tool": "wipe"}}}
    write(tmp_path, READ, tools=tools)
    [finding] = toolvet("policy", "check", "--json", cwd=tmp_path).results("policy.", state="finding")
    assert '"bank/refund" calls "wipe", which is not known to be read-only' in finding["message"]
