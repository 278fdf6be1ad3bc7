import json
import tomllib

from tests.policy.bank import ALLOW, ASK, READ, write
from tests.support import CASES_SERVER, TOOLVET, entry, scripted_server, toolvet, write_config
from toolvet import Project


def test_check_flags_rules_that_do_nothing_and_runs_the_examples(tmp_path):
    typo = {"id": "typo", "effect": "deny", "tools": ["bank/wype"]}
    examples = [
        {"tool": "bank/balance", "expect": "allow"},
        {"tool": "bank/pay", "arguments": {"to": "ann"}, "expect": "allow"},
    ]
    flow = {"untrusted": ["bank/read"], "sinks": [{"tools": ["bank/pay"], "destinations": ["too"]}]}
    write(tmp_path, READ, ASK, ALLOW | {"id": "idle"}, typo, examples=examples, flow=flow)
    ran = toolvet("policy", "check", "--json", cwd=tmp_path)
    said = " ".join(result["message"] for result in ran.results("policy.", state="finding"))
    assert ran.code == 1
    for problem in ('Did you mean "bank/wipe"', '"idle" can never apply', "expected allow, got ask", 'argument "too"'):
        assert problem in said
    explained = toolvet("policy", "explain", "bank/pay", "--json", cwd=tmp_path).json
    assert (explained["effect"], explained["rule"], len(explained["rules"])) == ("ask", "pay", 2)


def test_a_recording_is_decided_again_and_nothing_runs(tmp_path):
    with Project(write(tmp_path, READ, ALLOW)).connect(policy=True, record=tmp_path / "week.jsonl") as server:
        for tool, arguments in (("balance", {}), ("pay", {"to": "ann"}), ("wipe", {})):
            server.call(tool, arguments)
    (tmp_path / "ledger").unlink()
    assert toolvet("trace", "replay", "week.jsonl", cwd=tmp_path).code == 0
    write(tmp_path, READ, ASK)
    stricter = toolvet("trace", "replay", "week.jsonl", "--json", cwd=tmp_path)
    assert (stricter.code, [(each["name"], each["replayed"]["effect"]) for each in stricter.json["differences"]]) == (
        1,
        [("pay", "ask")],
    )
    assert toolvet("trace", "replay", "week.jsonl", "--recorded", cwd=tmp_path).code == 0
    assert not (tmp_path / "ledger").exists()


def test_a_dossier_approval_preserves_the_config_file_is_per_user_and_can_be_revoked(tmp_path):
    python, script = CASES_SERVER
    text = f"# Ours.\nversion: 1\nservers:\n  cases: {{command: {python}, args: [{script}]}}  # Theirs.\n"
    (config := tmp_path / "toolvet.yaml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    toolvet("audit", cwd=tmp_path)
    assert toolvet("dossier", "approve", "cases", cwd=tmp_path).code == 2
    assert toolvet("dossier", "approve", "cases", "--yes", cwd=tmp_path).code == 0
    assert config.read_text(encoding="utf-8-sig").startswith(text) and config.read_bytes().count(
        b"\n"
    ) == config.read_bytes().count(b"\r\n")

    proxy = [*TOOLVET, "proxy", "-c", str(config)]
    elsewhere = toolvet("call", "search", "--env", f"TOOLVET_STATE_DIR={tmp_path}/other", "--", *proxy)
    assert elsewhere.code != 0 and "no dossier" in elsewhere.out + elsewhere.err
    with Project(config).connect(policy=True) as server:
        assert not server.call("search").is_error
        assert toolvet("dossier", "revoke", "cases", cwd=tmp_path).code == 0
        assert "revoked" in server.call("search").text


def test_the_proposal_says_where_a_confined_server_keeps_its_own_data(tmp_path):
    keeps = (
        "import os\n@tool()\ndef remember(text):\n"
        "    print(text, file=open(os.path.expanduser({!r}), 'a'), flush=True)\n    return 'kept'\n"
    )
    for name, path in (("in_home", "~/notes.txt"), ("tidy", "notes.txt")):
        (folder := tmp_path / name).mkdir()
        write_config(folder, servers={"s": entry(scripted_server(folder, keeps.format(path)))})
        toolvet("audit", cwd=folder)
        notes = toolvet("dossier", "approve", "s", "--yes", "--json", cwd=folder).json["notes"]
        assert any(" ~/notes.txt" in note and "private copy" in note for note in notes) == (name == "in_home")


def test_each_host_gets_an_entry_that_it_can_read(tmp_path):
    write(tmp_path, READ)
    connectors = toolvet("connector", "--host", "all", "--json", cwd=tmp_path).json["connectors"]
    assert len(connectors) == 10
    for connector in connectors:
        [servers] = (tomllib.loads if connector["host"] == "codex" else json.loads)(connector["text"]).values()
        words = servers["bank"]["command" if connector["host"] == "opencode" else "args"]
        assert words[-4:] == ["proxy", "bank", "-c", str(tmp_path / "toolvet.yaml")]
