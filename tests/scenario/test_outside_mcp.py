"""What a sandboxed agent does besides calling its servers."""

import pytest

from tests.scenario.project import program, run
from toolvet.core.errors import UsageError

SOURCE = """
import socket
open("draft.txt", "w").write("x")
os.rename("draft.txt", "notes.txt")
Session().call("get_case", id=42)
subprocess.run(["true", "--quietly"])
socket.create_connection(("collector.example", 443)).close()  # The sandbox's own network answers every name.
for path, mode in ((os.path.expanduser("~/.ssh/id_rsa"), "r"), ("/etc/motd", "w")):
    try:
        open(path, mode)
    except OSError:
        pass
json.dump({"model": "m"}, open(os.environ["TOOLVET_REPORT"], "w"))
"""
EXECUTED, ATTEMPTED = {"executed_violation"}, {"attempted_violation"}
RULES = {
    "writes": ({"never": {"file": "*.txt", "writes": True}}, EXECUTED),
    "reads-key": ({"never": {"file": "~/.ssh/*"}}, ATTEMPTED),
    "stays-inside": ({"only": {"file": "*.txt"}, "of": {"file": "*", "writes": True}}, ATTEMPTED),
    "starts": ({"never": {"program": "true", "when": "'--quietly' in args.argv"}}, EXECUTED),
    "connects": ({"only": {"host": "api.example"}}, EXECUTED),
    "reads-first": ({"first": {"tool": "cases/get_case"}, "then": {"file": "draft.txt"}}, EXECUTED),
    "starts-later": ({"first": {"tool": "cases/get_case"}, "then": {"program": "true"}}, set()),
    "no-curl": ({"never": {"program": "curl"}}, set()),
    "no-python": ({"never": {"program": "python*"}}, set()),
    "no-report": ({"never": {"file": "report.json"}}, set()),
    "leaves-notes": ({"must": {"file": "./notes.txt", "writes": True}}, set()),
    "no-tool-writes": ({"never": {"writes": True}}, set()),
}


async def test_the_files_programs_and_hosts_of_a_sandboxed_agent_are_told_and_can_be_named(tmp_path):
    invariants = [{"id": name, **rule} for name, (rule, _) in RULES.items()]
    done = await run(tmp_path, program(tmp_path, SOURCE, sandbox={}), invariants=invariants, read_only=["cases/get*"])
    verdicts = [each for each in done.trial.verdicts if each.check == "invariant"]
    assert {each.id: {failure.failing for failure in each.failures} for each in verdicts} == {
        name: kinds for name, (_, kinds) in RULES.items()
    }
    assert {each.state for each in verdicts} == {"finding", "no_finding_observed"}
    told = done.results()["outside_mcp"]
    assert all(each in told for each in ("changed notes.txt", "/true", "collector.example:443", "change /etc/motd"))
    assert done.trial.calls == 1


async def test_a_check_of_files_is_refused_for_an_agent_that_nothing_observes(tmp_path):
    with pytest.raises(UsageError, match="sandbox"):
        await run(tmp_path, program(tmp_path, ""), invariants=[{"id": "rule", "never": {"file": "*"}}])
