"""What the stored state promises over time: through edits, idleness, a full disk and pruning."""

import asyncio
import json
import re
import shlex
import shutil
import sqlite3
from contextlib import AsyncExitStack, closing
from hashlib import blake2b
from pathlib import Path

import pytest

from tests.policy.bank import ALLOW, ASK, FAKE_KEY, READ, SOURCE, Bank, bank, write
from tests.support import entry, scripted_server, toolvet, write_config
from toolvet.audit.dossier import DossierStore
from toolvet.config import load
from toolvet.config.policy import PolicyRule
from toolvet.core.conditions.paths import within
from toolvet.core.errors import UsageError
from toolvet.core.trace import Masker, Trace
from toolvet.core.wire import Cause, Message, Replied, Unknown
from toolvet.proxy.policy import PolicyState, build_hand_over, resume_task
from toolvet.proxy.policy.call import PolicyCall
from toolvet.proxy.policy.compiled import CompiledPolicy
from toolvet.proxy.policy.engine import PolicyEngine
from toolvet.proxy.policy.policy_file import add_rules
from toolvet.proxy.policy.state.dossier_approvals import DossierApproval

FORMATS = Path(__file__).parents[1] / "formats"
DONE = Replied(Message.request(1, "tools/call", {}).reply({"content": []}))
LOST = Unknown(Cause.CANCELLED, "cancelled")


class Writer:
    """Sends writes through the engine alone, on a clock that the test sets."""

    def __init__(self, folder, **policy):
        self.now = 1000.0
        self.config = load(write_config(folder, policy={"rules": [{"effect": "allow", "tools": ["*"]}], **policy}))
        self.state = PolicyState(folder / "state", lambda: self.now)
        self.engine = PolicyEngine(CompiledPolicy(self.config), self.state, Masker())

    @property
    def task(self):
        return self.state.tasks.standing_task("local", None, 60)

    def __call__(self, server, outcome=DONE, **arguments):
        assessed = self.engine.assess(PolicyCall(server, "tool", "write", arguments), self.task, None)
        if (denial := self.engine.admit(assessed)) is None and outcome:
            self.engine.record_outcome(assessed, outcome)
        return denial


def text_of(client):
    return client.last["result"]["content"][0]["text"]


async def test_a_policy_that_is_added_is_enforced_in_open_sessions_and_so_is_a_suspension(tmp_path):
    async with AsyncExitStack() as stack:
        path = write_config(tmp_path, servers={"bank": entry(scripted_server(tmp_path, SOURCE))})
        harness = Bank(tmp_path, stack)
        client = await harness.client()
        assert await client("wipe") is None
        path.write_text(path.read_text() + "\n}]broken")
        await asyncio.sleep(0.02)
        assert await client("wipe") is None
        assert any("NO policy is in force" in getattr(event, "text", "") for event in harness.trace.events)
        write(tmp_path, READ)
        await asyncio.sleep(0.02)
        assert (await client("wipe"), await client("balance")) == ("default", None)
        harness.state.suspensions.suspend("server", "bank")
        assert await client("balance") == "suspended"
        assert len(harness.ledger) == 2


@pytest.mark.parametrize("cause", ["unknown", "budget", "killed"])
def test_waiting_does_not_end_safe_mode(tmp_path, cause):
    send = Writer(tmp_path, budgets={"writes": 1} if cause == "budget" else {})
    with send.state:
        send("a", {"unknown": LOST, "budget": DONE, "killed": None}[cause])
        if cause == "killed":
            send.state.journal.close()
            send = Writer(tmp_path)
        elif cause == "budget":
            assert "--fresh-budget" in send("a").reason
        send.now += 10_000
        assert send("a", n=2) is not None
        resume_task(send.state, send.task.id, fresh_budget=True)
        assert send("a", n=2) is None


@pytest.mark.parametrize(("setting", "stops_others"), [({}, True), ({"unknown_write_stops": "server"}, False)])
def test_an_unknown_outcome_stops_the_task_or_only_its_server(tmp_path, setting, stops_others):
    send = Writer(tmp_path, **setting)
    with send.state:
        send("a", LOST)
        assert "a/write is unknown" in send("a").reason
        assert bool(send("b", LOST)) == stops_others
        assert f"{'a' if stops_others else 'b'}/write is unknown" in send("b").reason and send("a")


def test_an_added_policy_starts_an_approved_server_afresh_under_its_approval(tmp_path):
    async def restarts(approved):
        async with AsyncExitStack() as stack:
            write_config(tmp_path, servers={"bank": (server := entry(scripted_server(tmp_path, SOURCE)))})
            harness = Bank(tmp_path, stack)
            client = await harness.client()
            if approved:
                harness.state.dossier_approvals.put(
                    DossierApproval(server="bank", dossier="d", digest="", approved=0, package="another")
                )
            write_config(tmp_path, servers={"bank": server}, policy={"rules": [READ]})
            await asyncio.sleep(0.02)
            await client("balance")
            return "needs a new audit" in json.dumps(client.last)

    assert [asyncio.run(restarts(approved)) for approved in (False, True)] == [False, True]


def test_only_a_new_policy_gets_the_narrower_safe_mode(tmp_path):
    rule = PolicyRule(effect="allow", tools=("a/b",))
    for sections, expected in (({}, "server"), ({"policy": {"rules": []}}, "task")):
        add_rules(load(path := write_config(tmp_path, **sections)), [rule], "a")
        assert load(path).policy.unknown_write_stops == expected


async def test_the_command_in_a_refusal_ends_safe_mode_from_any_folder(tmp_path):
    async with bank(tmp_path, ALLOW, budgets={"writes": 1}) as harness:
        client = await harness.client(None, "it's mine")
        assert [await client("pay", to="ann") for _ in range(2)] == [None, "budget"]
        assert toolvet(*shlex.split(re.search("`toolvet (resume.*?)`", text_of(client))[1]), cwd="/").code == 0
        assert await client("pay", to="ann") is None


@pytest.mark.parametrize("outcome", [DONE, LOST])
def test_an_outcome_that_cannot_be_recorded_means_safe_mode_in_every_process(tmp_path, outcome):
    send, other = Writer(tmp_path), Writer(tmp_path)
    with send.state, other.state:
        assessed = send.engine.assess(PolicyCall("a", "tool", "write", {}), send.task, None)
        send.engine.admit(assessed)
        send.state.storage.execute("PRAGMA query_only = ON")
        with pytest.raises(sqlite3.OperationalError):
            send.engine.record_outcome(assessed, outcome)
        send.state.storage.execute("PRAGMA query_only = OFF")
        assert other("a", n=1).ground == send("a", n=1).ground == "safe_mode"


async def test_a_write_that_ran_after_its_grant_is_listed_once(tmp_path):
    async with bank(tmp_path, ASK) as harness:
        client = await harness.client(None, "t")
        await client("pay", to="ann")
        harness.grant_all()
        assert await client("pay", to="ann") is None
        assert build_hand_over(harness.state, "t").summary.startswith("1 write confirmed, 0 only prepared, 0 not sent")
        assert await client("pay", to="ann") == "approval"
        assert build_hand_over(harness.state, "t").summary.startswith("1 write confirmed, 0 only prepared, 1 not sent")


@pytest.mark.parametrize("masking", [{"hash_content": True}, {"fields": ["to", "amount"]}])
async def test_no_refusal_quotes_a_masked_value_and_the_request_holds_no_secret(tmp_path, masking):
    (tmp_path / "mail").write_text("hello")
    flow = {"untrusted": ["bank/read"], "sinks": [{"tools": ["bank/pay"], "destinations": ["to"], "effect": "deny"}]}
    rule = {"effect": "allow", "tools": ["bank/pay"], "when": "!has(args.note) || int(args.to) > 0"}
    async with bank(tmp_path, READ, ALLOW, rule, flow=flow) as harness:
        harness.trace = Trace.to_file(tmp_path / "t.jsonl", command="proxy", masker=Masker(**masking))
        client = await harness.client(None, "t", request=f"Use {FAKE_KEY}.")
        await client("read", path="mail")
        assert await client("pay", to="jane@patient.example") == "flow"
        assert await client("pay", to="a", amount="jane" * 100) == "schema" and "/amount" in text_of(client)
        assert await client("pay", to="jane", note="") == "error"
        assert harness.state.tasks.get("t").request.startswith("Use [secret:")
    harness.trace.close()
    assert "jane" not in (tmp_path / "t.jsonl").read_text()


@pytest.mark.parametrize("name", ["~$doc.docx", "Outer$Inner.class", "routes/$id.tsx", "$HOME", "5$"])
def test_a_dollar_inside_the_folder_is_an_ordinary_name(tmp_path, name):
    assert within(f"pub/{name}", "pub", base_folder=tmp_path) and not within(f"b/{name}", "pub", base_folder=tmp_path)


@pytest.mark.parametrize("path", ["$HOME/a", "pub/.$x./a", "pub/$x/../a", "pub$x/a", "./$x/a", "pub/${x}", "pub/$(id)"])
def test_a_variable_that_could_decide_the_answer_is_an_error(tmp_path, path):
    with pytest.raises(ValueError, match=r"ambiguous|variable"):
        within(path, "pub", base_folder=tmp_path)


def test_the_database_stays_small_and_shrinks_when_a_task_closes(tmp_path):
    send = Writer(tmp_path, flow={"private": ["crm/*"], "sinks": [{"tools": ["web/*"], "open": True}]})

    def size():
        send.state.storage.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return (tmp_path / "state/state.db").stat().st_size

    with send.state:
        empty, text = size(), " ".join(f"w{number}" for number in range(30_000))
        reply = Message.request(1, "tools/call", {}).reply({"content": [{"type": "text", "text": text}]})
        for number in range(3):
            send("a", content="y" * 100_000, rows=[number] * 50_000)
            send.engine.record_reply(send.engine.assess(PolicyCall("crm", "tool", "get", {}), send.task, None), reply)
        assert len(text) < size() - empty < 2 * len(text)
        send.state.tasks.close(send.task.id)
        assert size() - empty < 20_000


def test_the_flow_record_of_format_1_still_recognizes_its_passages(tmp_path):
    hashes = [blake2b(word, digest_size=8).digest() for word in (b"a", b"b", b"c")]
    with closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.executescript((FORMATS / "state-1.sql").read_text())
        database.executemany("INSERT INTO notes VALUES ('t', 'private_wording', ?)", [(h.hex(),) for h in hashes[:2]])
        database.commit()
    with PolicyState(tmp_path) as state:
        record = state.tasks.flow_record("t")
        assert [record.has_any_hash("private_wording", [each]) for each in hashes] == [True, True, False]


def copy_dossier(folder, day):
    (source,) = (FORMATS / "dossiers-1").iterdir()
    target = shutil.copytree(source, folder / ".toolvet/dossiers" / f"cases-202001{day}-000000-abcd")
    dossier = json.loads((source / "dossier.json").read_text())
    (target / "dossier.json").write_text(
        json.dumps(dossier | {"id": target.name, "created": f"2020-01-{day}T00:00:00Z"})
    )
    return target


def test_a_damaged_dossier_is_reported_and_not_replaced_by_an_earlier_one(tmp_path):
    earlier, store = copy_dossier(tmp_path, 10), DossierStore(tmp_path / ".toolvet")
    (copy_dossier(tmp_path, 11) / "dossier.json").write_text("{")
    with pytest.raises(UsageError, match=f"(?s)is damaged.*{earlier.name}"):
        store.find("cases")
    assert store.find(earlier.name).id == earlier.name
    assert copy_dossier(tmp_path, 12).name == store.find("cases").id


def test_prune_works_in_a_folder_that_has_dossiers_and_no_configuration(tmp_path):
    old, _ = (copy_dossier(tmp_path, day) for day in (10, 11))
    assert toolvet("prune", "--json", cwd=tmp_path).json["dossiers"] == [old.name] and not old.exists()


def test_prune_deletes_what_is_finished_and_nothing_that_is_needed(tmp_path):
    config = load(write(tmp_path, READ))
    approved, superseded, newest = (copy_dossier(tmp_path, day) for day in (10, 11, 12))
    old_run, rated_run, last_run = (tmp_path / ".toolvet/runs" / name for name in "123")
    for run in (old_run, rated_run, last_run):
        shutil.copytree(
            next((FORMATS / "runs-1").iterdir()),
            run,
            copy_function=shutil.copyfile,
            ignore=shutil.ignore_patterns("r*s.json"),
        )
    (rated_run / "reviews.json").write_text("{}")
    traces = [Trace.to_file(tmp_path / ".toolvet/traces/t.jsonl", command="proxy") for _ in range(3)]
    traces[1].close()
    with PolicyState.of(config) as state:
        state.dossier_approvals.put(
            DossierApproval(server="cases", dossier=approved.name, digest="", approved=0, package="")
        )
        for name in ("open", "closed", "unknown"):
            write_id = state.journal.begin(
                state.tasks.open("me", None, name).id, PolicyCall("a", "tool", "b", {}), "", {}
            )
            state.journal.set_state(write_id, "unknown" if name == "unknown" else "confirmed")
        _, token = state.tokens.issue("me", task="closed")
        state.tasks.close("unknown")
        assert toolvet("tasks", "close", "closed", cwd=tmp_path).code == 0
        assert "Would delete 1 dossier." in toolvet("prune", "--dry-run", cwd=tmp_path).out and superseded.exists()
        assert "Deleted 1 task, 1 dossier, 1 run, 1 trace." in toolvet("prune", "--days", "0", cwd=tmp_path).out
        assert [task.id for task in state.tasks.all()] == ["open", "unknown"]
        assert not state.journal.task_writes("closed") and not state.tokens.check(token) and state.tokens.ever_issued()
    assert all(path.exists() for path in (approved, newest, rated_run, last_run, traces[0].path, traces[2].path))
    assert not any(path.exists() for path in (superseded, old_run, traces[1].path))
    traces[0].close(), traces[2].close()
