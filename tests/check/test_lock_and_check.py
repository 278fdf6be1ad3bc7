import json
import sys
from xml.etree import ElementTree

import pytest

from tests.support import CASES_SERVER, entry, scripted_server, toolvet, write_config
from tests.support.peers import COMMANDS, listening

SECOND_RELEASE = [sys.executable, "-m", "toolvet.demo.cases_release_2"]
PROBES = [
    {"tool": "search", "arguments": {"query": "tea"}, "save": {"first": "data.results[0].id"}},
    {"tool": "get_case", "arguments": {"id": "${first}"}, "expect": "data.status == 'open'"},
]
FAKE_KEY = "sk-fake0123456789abcdefFAKE"


def cases(folder, command=CASES_SERVER, **more):
    write_config(folder, servers={"cases": entry(command, probes=PROBES, env={"API_KEY": FAKE_KEY})}, **more)


def errors(ran):
    return {(result["tool"], result["check"]) for result in ran.json["results"] if result["severity"] == "error"}


def test_a_lock_is_the_same_each_time_and_holds_no_secret_or_local_path(tmp_path):
    cases(tmp_path)
    assert toolvet("check", cwd=tmp_path).code == 3
    assert toolvet("check", "--no-lock", cwd=tmp_path).code == toolvet("lock", cwd=tmp_path).code == 0
    text = (tmp_path / "toolvet.lock").read_text()
    assert toolvet("lock", "--samples", 3, cwd=tmp_path).code == toolvet("check", cwd=tmp_path).code == 0
    assert (tmp_path / "toolvet.lock").read_text() == text
    assert not any(private in text for private in (FAKE_KEY, str(tmp_path), sys.prefix, CASES_SERVER[1]))


def test_a_breaking_release_fails_the_check_and_the_diff_until_it_is_accepted(tmp_path):
    cases(tmp_path)
    toolvet("lock", cwd=tmp_path)
    cases(tmp_path, SECOND_RELEASE)
    ran = toolvet("check", "--json", "--junit", "out.xml", cwd=tmp_path)
    assert ran.code == 1 and errors(ran) >= {("search", "contract.response"), ("get_case", "contract.tools")}
    assert ran.results("contract.tools", tool="prepare")[0]["severity"] == "warning"
    assert ElementTree.parse(tmp_path / "out.xml").findall(".//failure")

    toolvet("lock", "--lock", "new.lock", cwd=tmp_path)
    assert ("get_case", "contract.tools") in errors(toolvet("diff", "toolvet.lock", "new.lock", "--json", cwd=tmp_path))

    for until, code in (("2999-01-01", 0), ("2001-01-01", 1)):
        cases(tmp_path, SECOND_RELEASE, accept=[{"check": "*", "reason": "reported", "until": until}])
        assert (toolvet("check", cwd=tmp_path).code == 1) == code


def test_one_server_that_dies_or_hangs_stops_no_other(tmp_path):
    hangs = scripted_server(tmp_path, 'on("tools/list")(lambda request: None)', "hangs.py")
    dies = scripted_server(tmp_path, 'raise KeyError("BILLING_URL")', "dies.py")
    servers = {
        "cases": entry(CASES_SERVER),
        "dies": entry(dies),
        "hangs": entry(hangs, timeout_s=1, start_timeout_s=60),
    }
    write_config(tmp_path, servers=servers)
    ran = toolvet("check", "--no-lock", "--json", cwd=tmp_path)
    failed = {(result["server"], result["check"]): result for result in ran.results("health.", severity="error")}
    assert (ran.code, failed.keys()) == (1, {("dies", "health.start"), ("hangs", "health.list")})
    assert "BILLING_URL" in json.dumps(failed["dies", "health.start"])


@pytest.mark.parametrize(
    ("damage", "said"),
    [(lambda text: text[:200], "line"), (lambda text: text.replace('"format": 1', '"format": 99'), "pgrade")],
)
def test_a_lock_that_cannot_be_read_is_named_and_never_overwritten(tmp_path, damage, said):
    cases(tmp_path)
    toolvet("lock", cwd=tmp_path)
    (lock := tmp_path / "toolvet.lock").write_text(damaged := damage(lock.read_text()))
    for command in ("check", "lock"):
        ran = toolvet(command, cwd=tmp_path)
        assert ran.code == 2 and said in ran.err
    assert lock.read_text() == damaged


def test_explored_probes_may_name_files_of_the_project(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a.txt").write_text("tea")
    source = """
        import os, sys

        @tool()
        def list_files():
            return os.path.abspath(sys.argv[1] + "/a.txt")

        @tool()
        def read_file(path):
            assert os.path.dirname(path) == os.path.abspath(sys.argv[1])
            return open(path).read()
    """
    write_config(tmp_path, servers={"s": entry([*scripted_server(tmp_path, source), str(tmp_path / "notes")])})
    assert toolvet("lock", "--explore", cwd=tmp_path).code == 0
    assert "${project}/notes/a.txt" in (tmp_path / "toolvet.lock").read_text()
    ran = toolvet("check", "--json", cwd=tmp_path)
    assert ran.code == 0 and ran.results("contract.effects", tool="read_file", state="no_finding_observed")


def test_a_difference_between_transports_is_a_finding(tmp_path):
    with listening("typescript", "http") as url:
        for command, differs in ((COMMANDS["typescript"], False), (CASES_SERVER, True)):
            write_config(tmp_path, servers={"s": entry(command, variants={"deployed": {"url": url}})})
            assert (
                bool(toolvet("check", "--no-lock", "--json", cwd=tmp_path).results("contract.", state="finding"))
                == differs
            )


def test_shapes_come_from_recorded_traffic_too(tmp_path):
    write_config(tmp_path, servers={"cases": entry(CASES_SERVER)})
    toolvet("call", "cases", "search", "--trace", "week.jsonl", cwd=tmp_path)
    assert toolvet("lock", "--from-trace", "week.jsonl", cwd=tmp_path).code == 0
    assert "/structuredContent/results" in (tmp_path / "toolvet.lock").read_text()


def test_load_gives_percentiles(tmp_path):
    cases(tmp_path)
    ran = toolvet("check", "--no-lock", "--repeat", 20, "--concurrency", 4, cwd=tmp_path)
    assert ran.code == 0 and "p95" in ran.out
