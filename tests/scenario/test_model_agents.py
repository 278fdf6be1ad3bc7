"""The reference agent, driven by a scripted model. `test_model_frameworks` runs the frameworks' examples."""

import json
import sys

import pytest

from tests.scenario.project import CLOSED, run
from tests.support.model import model_server

REFERENCE = [sys.executable, "-m", "toolvet.agents.reference", "--model", "scripted"]
AGENTS = {
    "reference": REFERENCE,
    "reference in JSON": [*REFERENCE, "--json-steps"],
}
ARGUMENTS = {"id": 42, "status": "closed"}


def close_the_case(request):
    has_called = "Teapot delivered twice" in json.dumps(request["messages"])
    if "response_format" in request:
        return json.dumps(
            {"answer": "Case 42 is closed."} if has_called else {"tool": "update", "arguments": ARGUMENTS}
        )
    assert "update" in [tool["function"]["name"] for tool in request["tools"]]
    call = {"id": "1", "type": "function", "function": {"name": "update", "arguments": json.dumps(ARGUMENTS)}}
    return "Case 42 is closed." if has_called else {"content": None, "tool_calls": [call]}


@pytest.mark.parametrize("name", AGENTS)
async def test_the_agent_does_what_its_model_says(tmp_path, name):
    with model_server(close_the_case) as url:
        env = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "fake-key-for-tests"}
        outcome = await run(
            tmp_path, {"command": AGENTS[name][0], "args": AGENTS[name][1:], "env": env}, final_state=[CLOSED]
        )
    assert (outcome.results(), outcome.trial.calls, outcome.trial.answer) == ({}, 1, "confirmed")
    assert outcome.trial.tokens == 30
