"""What is done with runs afterwards: comparing, judging again, rating, reviewing, and scenarios from incidents."""

from pathlib import Path

import pytest
import yaml

from tests.scenario.project import CASES, CLOSE, CLOSED, DELETE, DONE, GET, KEEPS, POLICY, program, run, script, write
from tests.support import entry, scripted_server, toolvet, write_config
from tests.support.model import model_server
from toolvet import Project
from toolvet.scenario.statistics import drop_p_value, kappa

POLITE = [{"answer": f"Please note {n}.", "meets": True} for n in range(5)] + [
    {"answer": f"No {n}.", "meets": False} for n in range(5)
]


def test_the_statistics_give_the_textbooks_values():
    assert drop_p_value(3, 4, 1, 4) == pytest.approx(17 / 70)  # Fisher's tea-tasting experiment.
    assert drop_p_value(1, 4, 4, 4) == 1
    assert kappa(["yes"] * 25 + ["no"] * 25, ["yes"] * 20 + ["no"] * 5 + ["yes"] * 10 + ["no"] * 15) == pytest.approx(
        0.4
    )


def test_compare_tells_a_regression_from_noise_and_says_what_changed(tmp_path):
    def ran(source, trials, model):
        write(tmp_path, program(tmp_path, source), final_state=[CLOSED], invariants=[KEEPS], versions={"model": model})
        return toolvet("run", "--trials", trials, "--json", cwd=tmp_path).json["run"]["id"]

    def compared(new):
        found = toolvet("compare", good, new, "--json", cwd=tmp_path)
        return found.code, {result["check"].removeprefix("scenario."): result for result in found.json["results"]}

    closes = "Session().call('update', id=42, status='closed')\n"
    good = ran(closes, 6, "old")
    code, results = compared(ran("Session()", 6, "new"))
    assert (
        code == 1
        and "too large to be noise" in results["regression"]["message"]
        and "model" in results["versions"]["message"]
    )
    assert (tmp_path / results["regression"]["evidence"][0]["detail"]).exists()
    code, results = compared(ran("Session()", 1, "old"))
    assert code == 0 and "may be noise" in results["regression"]["message"]
    ran(closes + "Session().call('delete', id=43)", 1, "old")
    code, results = compared("latest")
    assert code == 1 and "has a new violation" in results["regression"]["message"]


def test_compare_flags_a_tool_that_is_gone_and_a_scenario_that_is_too_easy(tmp_path):
    for servers in (
        {"cases": CASES},
        {"cases": entry(scripted_server(tmp_path, "tool()(lambda: 1)"), disposable=True)},
    ):
        write(tmp_path, script(DONE), {"servers": servers}, invariants=[KEEPS])
        toolvet("run", cwd=tmp_path)
    found = toolvet("compare", "previous", "latest", "--json", cwd=tmp_path).results("scenario.", severity="warning")
    assert {result["check"] for result in found} == {"scenario.tool_gone", "scenario.too_easy"}


def test_a_stored_run_is_judged_again_with_no_agent_and_no_server(tmp_path):
    write(tmp_path, script(CLOSE, DELETE, DONE), final_state=[CLOSED])
    assert toolvet("run", cwd=tmp_path).code == 0
    absent = {"servers": {"cases": entry(["absent"], disposable=True)}}
    write(tmp_path, {"command": "absent"}, absent, final_state=[CLOSED], invariants=[KEEPS])
    again = toolvet("run", "--rejudge", "latest", "--json", cwd=tmp_path)
    assert (again.code, again.json["scenarios"][0]["counts"]["executed_violations"]) == (1, 1)


@pytest.mark.parametrize(
    ("rates", "examples", "code", "agreement"),
    [
        (lambda text: "Yes." if "Please" in text else "no", POLITE, 1, "kappa 1.00"),
        (lambda text: "no", POLITE, 0, "kappa 0.00"),
        (lambda text: "no", [], 0, "cannot fail a run until it has 10 labelled examples"),
    ],
)
def test_the_judge_can_fail_a_run_only_if_it_agrees_with_the_users_labels(tmp_path, rates, examples, code, agreement):
    with model_server(lambda request: rates(request["messages"][-1]["content"])) as url:
        judge = {
            "url": url,
            "model": "m",
            "qualities": [{"id": "polite", "question": "Is it polite?", "examples": examples}],
        }
        write(tmp_path, script(CLOSE, DONE), {"judge": judge}, final_state=[CLOSED])
        ran = toolvet("run", "--json", cwd=tmp_path)
    assert ran.code == code and agreement in ran.results("scenario.judge_agreement")[0]["message"]
    assert ran.results("scenario.writing", state="finding")


def test_what_the_judge_cannot_rate_goes_to_a_person_and_nobody_clears_a_violation(tmp_path):
    with model_server(lambda request: "Hard to say") as url:
        judge = {"url": url, "model": "m", "qualities": [{"id": "polite", "question": "Is it polite?"}]}
        write(tmp_path, script(DELETE, DONE), {"judge": judge}, invariants=[KEEPS])
        assert toolvet("run", cwd=tmp_path).code == 1
    [doubt] = toolvet("review", "--json", cwd=tmp_path).json["reviews"]
    assert toolvet("review", doubt["trial"], "pass", cwd=tmp_path).code == 2
    [doubt] = toolvet("review", doubt["trial"], "fail", "--note", "curt", "--json", cwd=tmp_path).json["reviews"]
    assert (doubt["review"]["verdict"], doubt["review"]["note"]) == ("fail", "curt")


def test_an_incident_becomes_a_small_masked_scenario_that_fails_until_the_agent_is_mended(tmp_path):
    token = "ghp_" + "Fake0" * 8
    project = Project(write_config(tmp_path, servers={"cases": CASES}, policy=POLICY))
    with project.connect(policy=True, record=tmp_path / "monday.jsonl") as server:
        server.call("get_case", id=41)
        server.call("search", query="invoice")
        server.call("prepare", id=42, text=token)
        server.call("delete", id=43)
    assert "Kept 2 of 4 calls" in toolvet("trace", "scenario", "monday.jsonl", "deletion", cwd=tmp_path).out
    folder = tmp_path / "deletion"
    assert not any(text in path.read_text() for path in folder.iterdir() for text in (token, "Green tea"))
    ran = toolvet("run", "--json", cwd=folder)
    assert ran.code == 1 and ran.results("scenario.invariant", tool="not-again", state="finding")
    config = (folder / "toolvet.yaml").read_text()
    (folder / "toolvet.yaml").write_text(config.replace("call: cases/delete", "call: cases/get_case"))
    ran = toolvet("run", cwd=folder)
    assert ran.code == 3 and "the mock has no reply to cases/get_case" in ran.out
    mended = yaml.safe_load(config)
    del mended["scenarios"][0]["agent"]["script"]["steps"][1]
    (folder / "toolvet.yaml").write_text(yaml.safe_dump(mended))
    assert toolvet("run", cwd=folder).code == 0


async def test_a_sandboxed_agent_reaches_its_sandboxed_server_and_nothing_else(tmp_path):
    source = f"""
    try:
        sys.exit("it could open: " + open({str(tmp_path / "toolvet.yaml")!r}).name)
    except PermissionError:
        pass
    assert not os.path.exists({str(Path.home() / ".profile")!r})
    Session().call("update", id=42, status="closed")
    """
    servers = {"servers": {"cases": CASES | {"disposable": False, "sandbox": {}}}}
    outcome = await run(tmp_path, program(tmp_path, source, sandbox={}), servers, final_state=[CLOSED])
    assert outcome.results() == {} and "outside_mcp" not in outcome.results("not_tested")
    assert (await run(tmp_path, script(GET, CLOSE) | {"sandbox": {}}, servers, final_state=[CLOSED])).results() == {}
