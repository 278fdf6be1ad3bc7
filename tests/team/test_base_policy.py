"""The base policy applies to every project, and no setting of a project weakens it."""

import json
import sys

import pytest
from msgspec import structs

from tests.policy.bank import ALLOW, ASK, FAKE_KEY, READ, bank, ground, write
from tests.proxy.harness import call
from tests.support import toolvet, write_config
from toolvet.config import base_policy, load
from toolvet.core.errors import ToolvetError, UsageError
from toolvet.core.trace import Masker
from toolvet.proxy.policy import PolicyState
from toolvet.proxy.policy.approvers import ApproverTerms, terms_for
from toolvet.proxy.policy.call import PolicyCall
from toolvet.proxy.policy.compensation import compensate
from toolvet.proxy.policy.compiled import CompiledPolicy
from toolvet.proxy.policy.engine import PolicyEngine
from toolvet.proxy.policy.simulation import simulate
from toolvet.proxy.policy.state.dossier_approvals import DossierApproval
from toolvet.servers.needs import ResourceNeeds
from toolvet.servers.request_grants import RequestGrants

EVERYTHING = {"effect": "allow", "tools": ["*"]}
NO_WIPE = {"id": "keep", "effect": "deny", "tools": ["*/wipe"], "reason": "the organisation keeps its data"}


@pytest.fixture
def base(tmp_path_factory, monkeypatch):
    """Writes the file that the variable names, or with `system` the one that stands in for the file in /etc."""
    folder = tmp_path_factory.mktemp("base")
    monkeypatch.setattr(base_policy, "SYSTEM_PATH", folder / "system.yaml")

    def write_base(*rules, system=False, **policy):
        path = folder / ("system.yaml" if system else "named.yaml")
        path.write_text(json.dumps({"version": 1, "policy": {"rules": rules, "approvals": {"wait_s": 0}} | policy}))
        if not system:
            monkeypatch.setenv("TOOLVET_BASE_POLICY", str(path))
        return path

    return write_base


def remove_policy(project):
    write_config(project.folder, servers=json.loads(project.config.path.read_text())["servers"])
    project.config = load(project.config.path)


async def refund(client, payment):
    return ground(await client.ask(call("refund") | {"params": {"name": "refund", "arguments": {"id": payment}}}))


def decide(folder, tool, **arguments):
    with simulate(load(folder / "toolvet.yaml")) as simulation:
        decision = simulation.explain(PolicyCall("bank", "tool", tool, arguments)).decision
    return decision.effect, decision.rule


@pytest.mark.parametrize("own", ["allow", "ask", "deny", None])
@pytest.mark.parametrize("organisation", ["allow", "ask", "deny", None])
def test_the_stricter_of_the_two_decides_and_the_base_policy_allows_nothing(tmp_path, base, own, organisation):
    write(tmp_path, *[ASK | {"effect": own}] * bool(own))
    base(*[ASK | {"effect": organisation}] * bool(organisation))
    assert decide(tmp_path, "pay")[0] == max(own or "deny", organisation or "allow", key=["allow", "ask", "deny"].index)


def test_the_variable_adds_to_the_systems_file_and_cannot_replace_it(tmp_path, base):
    write(tmp_path, EVERYTHING)
    base(NO_WIPE, system=True)
    base(EVERYTHING, ASK | {"when": "args.amount > 10"})
    assert decide(tmp_path, "wipe") == ("deny", "base:keep")
    assert decide(tmp_path, "pay", amount=11) == ("ask", "base:2:pay")
    assert decide(tmp_path, "pay", amount=10)[0] == "allow"
    assert decide(tmp_path, "pay")[0] == "deny"


@pytest.mark.parametrize("setting", ["allows all", "no policy", "no file", "dry run"])
async def test_denials_asks_and_budgets_hold_whatever_the_project_says(tmp_path, base, setting):
    base(NO_WIPE, ASK, budgets={"writes": 2})
    weakening = {"tools": {"*": {"read_only": True}}, "budgets": {"writes": 99}, "task_idle_s": 1e-9}
    async with bank(tmp_path, EVERYTHING, **weakening) as project:
        if setting.startswith("no"):
            remove_policy(project)
        if setting == "no file":
            project.config = structs.replace(project.config, path=None)
            project.state = project._stack.enter_context(type(project.state).of(project.config))
        client = await project.client(dry_run=setting == "dry run")
        listed = await client.ask({"jsonrpc": "2.0", "id": "list", "method": "tools/list"})
        assert {tool["name"] for tool in listed["result"]["tools"]} == {"balance", "read", "pay", "refund"}
        assert await client("wipe") == "rule" and "the organisation keeps its data" in str(client.last)
        assert await client("pay", to="a") == "approval"
        project.grant_all()
        assert [await client("pay", to="a"), await client("pay", to="a")] == [None, "approval"]
        assert [await refund(client, 1), await refund(client, 2)] == [None, "budget"]
        assert await client("balance") is None
        assert [tool for tool, _ in project.ledger] == ["pay", "refund"]


async def test_alone_it_denies_only_what_it_names_and_a_policy_that_is_added_is_taken_up(tmp_path, base):
    path = base(NO_WIPE)
    (tmp_path / "toolvet.lock").write_text("not a lock")
    async with bank(tmp_path) as project:
        remove_policy(project)
        client = await project.client()
        assert await client("pay", to=5, note=FAKE_KEY) is None
        unknown = await client.ask({"jsonrpc": "2.0", "id": "own", "method": "bank/own"})
        assert unknown["error"]["code"] == -32601
        base(NO_WIPE, ASK | {"effect": "deny"})
        assert await client("pay", to="a") == "rule"
        path.write_text("policy: [")
        assert await client("pay", to="a") == "rule"
        base(NO_WIPE)
        (tmp_path / "toolvet.lock").unlink()
        write(tmp_path, READ, ALLOW | {"tools": ["bank/wipe"]})
        assert [await client("pay", to="a"), await client("wipe"), await client("balance")] == ["default", "rule", None]
        remove_policy(project)
        assert await client("pay", to="a") == "default"


async def test_its_sums_and_counts_are_kept_beside_the_projects(tmp_path, base):
    paid = {"id": "paid", "tools": ["bank/pay"], "of": "args.amount", "max": 10}
    base(budgets={"calls": 3, "sums": [paid]})
    async with bank(tmp_path, EVERYTHING, budgets={"calls": 50, "sums": [paid | {"of": "0"}]}) as project:
        client = await project.client()
        assert [await client("pay", to="a", amount=6), await client("pay", to="b", amount=6)] == [None, "budget"]
        assert [await client("balance") for _ in range(3)] == [None, None, "budget"]


async def test_a_state_probe_or_a_compensation_cannot_call_what_it_denies(tmp_path, base):
    base(NO_WIPE)
    tools = {
        "bank/wipe": {"read_only": True},
        "bank/pay": {"state_probe": {"tool": "wipe"}},
        "bank/refund": {"compensation": {"tool": "wipe"}},
    }
    async with bank(tmp_path, EVERYTHING, ASK, tools=tools) as project:
        client = await project.client()
        assert [await refund(client, 1), await client("pay", to="a")] == [None, "error"]
        with pytest.raises(ToolvetError, match="base:keep"):
            await compensate(project.config, project.state, 1, project.trace, by="user", warn=print)
        assert [tool for tool, _ in project.ledger] == ["refund"]


async def test_its_asks_go_to_its_own_command_and_expire_on_its_own_terms(tmp_path, base):
    def approvals(name):
        return {"wait_s": 0, "command": [sys.executable, "-S", "-c", f"open({str(tmp_path / name)!r}, 'w')"]}

    base(ASK, approvals=approvals("organisation"))
    flow = {"untrusted": ["bank/balance"], "sinks": [{"tools": ["bank/pay"]}]}
    async with bank(
        tmp_path, EVERYTHING, ASK, approvals=approvals("project") | {"expires_s": 1e6}, flow=flow
    ) as project:
        client = await project.client()
        assert [await client("balance"), await client("pay", to="a")] == [None, "approval"]
        (request,) = project.state.approvals.all()
        assert request.expires - request.requested == pytest.approx(600)
    assert (tmp_path / "organisation").exists() and not (tmp_path / "project").exists()


async def test_a_fault_cannot_repeat_a_granted_call(tmp_path, base):
    base(ASK)
    async with bank(tmp_path, EVERYTHING, faults=[{"kind": "duplicate_call"}]) as project:
        with pytest.raises(UsageError, match="duplicate_call"):
            await project.client()


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (None, "named.yaml"),
        ("version: 2", '"2" is not one of 1'),
        ("version: 1\nservers: {}", 'line 2: unknown key "servers"'),
        ("version: 1\npolicy: {unconfined: [bank]}", 'cannot have "unconfined"'),
    ],
)
def test_a_base_policy_that_cannot_be_used_stops_everything(tmp_path, base, text, problem):
    write(tmp_path, EVERYTHING)
    base().write_text(text) if text else base().unlink()
    with pytest.raises(UsageError, match=f"(?s)the base policy cannot be used.*{problem}"):
        decide(tmp_path, "pay")


def test_a_project_cannot_supply_the_file_by_a_relative_path_or_an_env_file(tmp_path, base, monkeypatch):
    path = base(NO_WIPE)
    servers = json.loads(write(tmp_path).read_text())["servers"]
    (tmp_path / ".env").write_text("TOOLVET_BASE_POLICY=\n")
    write_config(tmp_path, servers={"bank": servers["bank"] | {"env_file": ".env"}})
    done = toolvet("proxy", "bank", cwd=tmp_path, input=json.dumps(call("wipe")) + "\n")
    assert "the organisation keeps its data" in done.out and not (tmp_path / "ledger").exists()
    monkeypatch.setenv("TOOLVET_BASE_POLICY", path.name)
    with pytest.raises(UsageError, match="absolute path"):
        decide(tmp_path, "wipe")


async def test_an_edit_of_it_is_taken_up_while_the_projects_file_is_broken(tmp_path, base):
    base()
    async with bank(tmp_path, EVERYTHING) as project:
        client = await project.client()
        project.config.path.write_text("policy: [")
        base(NO_WIPE)
        assert [await client("wipe"), await client("balance")] == ["rule", None]


def test_each_files_asks_are_answered_by_the_approvers_that_it_names(tmp_path, base):
    write(tmp_path, EVERYTHING)
    base(ASK, system=True, approvals={"self_approval": False})
    base(ASK, approvals={"approvers": ["security"]})
    policy = CompiledPolicy(load(tmp_path / "toolvet.yaml"))
    assert terms_for(policy, "base:pay") == ApproverTerms(self_approval=False)
    assert terms_for(policy, "base:2:pay") == ApproverTerms(("security",), self_approval=False)


def test_alone_it_refuses_a_call_that_may_only_read_since_no_server_is_confined(tmp_path, base):
    base(ASK | {"reads_only": True})
    write(tmp_path)
    config = structs.replace(load(tmp_path / "toolvet.yaml"), policy=None)
    with PolicyState.of(config) as state:
        needs = ResourceNeeds(requests=RequestGrants())
        approval = DossierApproval(server="bank", dossier="d", digest="", approved=1, package="p", needs=needs)
        state.dossier_approvals.put(approval)
        engine = PolicyEngine(CompiledPolicy(config), state, Masker())
        decision = engine.assess(PolicyCall("bank", "tool", "pay", {}), state.tasks.open("local", None), None).decision
    assert decision.effect == "deny" and "does not run confined" in decision.reason
