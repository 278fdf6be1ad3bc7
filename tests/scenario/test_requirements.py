"""A requirement gets the verdict of the scenarios and checks that name it."""

import pytest

from tests.scenario.project import CLOSE, CLOSED, DELETE, DONE, KEEPS, run, script
from tests.support import entry, scripted_server
from toolvet.core.errors import UsageError
from toolvet.scenario.model import Selection


def declared(*ids):
    return [{"id": id, "text": f"the text of {id}"} for id in ids]


def states(done):
    return {result.tool: result.state for result in done.report.results if result.check == "scenario.requirement"}


async def test_each_requirement_follows_its_own_checks_and_an_unlinked_one_is_a_gap(tmp_path):
    done = await run(
        tmp_path,
        script(CLOSE, DELETE, DONE),
        {"requirements": declared("closes", "keeps-data", "whole", "unlinked")},
        trials=1,
        requirements=["whole"],
        final_state=[CLOSED | {"requirements": ["closes"]}],
        invariants=[KEEPS | {"requirements": ["keeps-data"]}],
    )
    assert states(done) == {
        "closes": "no_finding_observed",
        "keeps-data": "finding",
        "whole": "finding",
        "unlinked": "not_tested",
    }
    assert "close/keeps" in done.results()["keeps-data"] and "Gap" in done.results("not_tested")["unlinked"]


async def test_a_requirement_is_not_met_while_one_of_its_scenarios_was_left_out(tmp_path):
    scenario = {"task": "Close case 42.", "agent": script(CLOSE, DONE), "trials": 1, "final_state": [CLOSED]}
    scenarios = [
        scenario | {"name": "a", "requirements": ["both", "one"]},
        scenario | {"name": "b", "requirements": ["both"]},
    ]
    done = await run(
        tmp_path, None, {"requirements": declared("both", "one"), "scenarios": scenarios}, Selection(names=("a",))
    )
    assert states(done) == {"both": "not_tested", "one": "no_finding_observed"}


async def test_a_misspelt_requirement_is_refused(tmp_path):
    with pytest.raises(UsageError, match='Did you mean "closes"'):
        await run(tmp_path, script(DONE), {"requirements": declared("closes")}, requirements=["close"])


async def test_a_call_that_was_refused_in_words_does_not_meet_must(tmp_path):
    server = entry(scripted_server(tmp_path, "@tool()\ndef save(): return 'Permission denied'"), disposable=True)
    must = {"id": "saves", "must": {"tool": "s/save"}}
    done = await run(
        tmp_path, script({"call": "s/save"}, DONE), {"servers": {"s": server}}, trials=1, invariants=[must]
    )
    assert "never succeeded" in done.results()["saves"]
