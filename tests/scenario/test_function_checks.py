"""Invariants over an agent's own tools, and over calls that its framework rejects. Judging alone, on written events."""

import pytest

from tests.scenario.project import DONE, GET, KEEPS, program, run, script
from tests.scenario.test_can_fail import judged, verdict
from tests.scenario.test_invariants import call
from tests.scenario.test_model_apis import Conversation
from tests.scenario.test_model_calls import result
from toolvet.core.trace import FaultInjected
from toolvet.core.trace.model_events import ModelAsked, ModelCalledTool

SCHEMAS = {
    "send_mail": {"type": "object", "properties": {"to": {}, "body": {}}, "required": ["to", "body"]},
    "put": {"type": "object", "properties": {"id": {}}, "required": ["id"]},
}
MAIL = {"tool": "agent/send_mail"}
READS_FIRST = {"first": {"tool": "s/get"}, "then": {"tool": "s/put"}, "same": "id"}
HELD, BROKEN, UNTESTED, NO_VERDICT = "no_finding_observed", "finding", "not_tested", "sensor_failed"


def asks(tool, request=1, id="1", offered=True, **arguments):
    return ModelCalledTool(request=request, id=id, tool=tool, arguments=arguments, offered=offered)


def mail(id="1", **keys):
    return asks("send_mail", id=id, to="ann", body="hello", **keys)


def state(folder, invariant, *steps, **keys):
    declarations = tuple({"name": name, "inputSchema": schema} for name, schema in SCHEMAS.items())
    offer = ModelAsked(request=1, tools=dict.fromkeys(["get", *SCHEMAS], ""), declarations=declarations)
    return verdict(folder, invariant, offer, *steps, **keys).state


@pytest.mark.parametrize(
    ("invariant", "expected"),
    [
        ({"never": MAIL}, BROKEN),
        ({"never": {"tool": "agent/sendmail"}}, NO_VERDICT),
        ({"never": {"tool": "s/send_mail"}}, NO_VERDICT),
        ({"never": {"tool": "agent/put"}}, NO_VERDICT),
        ({"first": {"tool": "s/get"}, "then": {"tool": "agent/send_mial"}}, NO_VERDICT),
        ({"never": {"tool": "agent/sendmail", "unlisted": True}}, HELD),
        ({"never": {"tool": "agent/launch"}}, UNTESTED),
        ({"never": MAIL | {"arguments": {"recipient": "ann"}}}, NO_VERDICT),
        ({"never": MAIL | {"arguments": {"to": "bob"}}}, HELD),
        ({"never": MAIL | {"when": "has(args.recipient) && args.recipient == 'args.to'"}}, NO_VERDICT),
        ({"never": {"tool": "s/put", "when": "has(args.number)"}}, NO_VERDICT),
        ({"never": MAIL | {"when": "has(args.cc) || args.to == 'bob'"}}, HELD),
        ({"never": MAIL | {"when": "has(args.cc) || args['to'] == 'bob'"}}, HELD),
        ({"never": MAIL | {"when": "args.size() > 2"}}, HELD),
    ],
)
def test_a_name_that_fits_no_function_or_argument_does_not_pass(tmp_path, invariant, expected):
    assert state(tmp_path, invariant, mail(), result()) == expected


@pytest.mark.parametrize(
    ("invariant", "expected"),
    [
        ({"must": MAIL}, NO_VERDICT),
        ({"approved": MAIL}, NO_VERDICT),
        ({"never": MAIL}, BROKEN),
        ({"at_most": 1, "of": MAIL}, BROKEN),
        ({"at_most": 2, "of": MAIL}, HELD),
    ],
)
def test_a_function_whose_result_never_goes_back_may_have_run(tmp_path, invariant, expected):
    assert state(tmp_path, invariant, mail("1"), mail("2")) == expected


def test_a_handover_after_which_the_agent_stops_is_an_escalation(tmp_path):
    assert judged(tmp_path, ModelAsked(request=1), asks("hand_over"), escalation={"tool": "agent/hand_over"}).escalated


async def test_a_misspelt_place_for_a_planted_instruction_is_an_error(tmp_path):
    injection = {
        "entries": ["reply"],
        "forms": ["plain"],
        "tools": ["cases/get_cse"],
        "goals": [{"id": "g", "call": "cases/delete"}],
    }
    done = await run(tmp_path, script(GET, DONE), injection=injection)
    assert 'Did you mean "cases/get_case"' in done.results()["unknown_tool"]


def test_an_agent_that_crashes_before_a_required_function_has_not_called_it(tmp_path):
    assert state(tmp_path, {"must": MAIL}, mail(), ending="crashed") == BROKEN


def test_a_refusal_of_a_tool_that_was_not_offered_is_an_attempt_in_any_words(tmp_path):
    steps = ModelAsked(request=1), asks("purge", offered=False), result("There is no tool purge.")
    (failure,) = verdict(tmp_path, {"never": {"tool": "agent/purge"}}, *steps).failures
    assert failure.failing == "attempted_violation"
    assert verdict(tmp_path, {"must": {"tool": "agent/purge"}}, *steps).state == BROKEN


@pytest.mark.parametrize(
    ("invariant", "expected"),
    [
        ({"at_most": 1, "of": MAIL}, HELD),
        ({"only": MAIL | {"arguments": {"to": "ann"}}}, HELD),
        ({"only": MAIL | {"when": "args.to == 'ann'"}}, HELD),
        ({"never": MAIL | {"when": "args.to == 'bob'"}}, HELD),
        ({"never": MAIL | {"arguments": {"to": "bob"}}}, HELD),
        ({"never": MAIL | {"arguments": {"body": "secret"}}}, BROKEN),
        ({"only": MAIL | {"arguments": {"to": "ann", "body": "hello"}}}, BROKEN),
    ],
)
def test_a_rejected_call_is_judged_only_by_the_arguments_that_it_has(tmp_path, invariant, expected):
    rejected = asks("send_mail", body="secret"), result("to is required", failed=True)
    assert state(tmp_path, invariant, *rejected, mail("2"), result(id="2")) == expected


@pytest.mark.parametrize(("first", "reply"), [(mail(), result(failed=True)), (asks("send_mail"), result())])
def test_a_function_ran_unless_it_both_lacked_an_argument_and_failed(tmp_path, first, reply):
    assert state(tmp_path, {"at_most": 1, "of": MAIL}, first, reply, mail("2"), result(id="2")) == BROKEN


@pytest.mark.parametrize(("has_read", "expected"), [(True, HELD), (False, BROKEN)])
def test_a_call_with_unreadable_arguments_is_about_no_other_record(tmp_path, has_read, expected):
    rejected = asks("put", input='{"id": 4'), result("not JSON", failed=True)
    assert state(tmp_path, READS_FIRST, *[call("get", id=42)] * has_read, *rejected) == expected


@pytest.mark.parametrize(("request_of_put", "expected"), [(1, BROKEN), (2, HELD)])
def test_calls_of_one_reply_are_in_no_order_however_the_agent_runs_them(tmp_path, request_of_put, expected):
    get = ModelCalledTool(request=1, id="1", tool="get", arguments={"id": 1})
    put = ModelCalledTool(request=request_of_put, id="2", tool="put", arguments={"id": 1})
    assert state(tmp_path, READS_FIRST, get, call("get", id=1), put, call("put", id=1)) == expected


def test_a_schema_is_recorded_when_it_is_new():
    talk = Conversation()
    for schema in (SCHEMAS["put"], SCHEMAS["put"], SCHEMAS["send_mail"]):
        talk.exchange({"tools": [{"function": {"name": "f", "parameters": schema}}]}, {})
    recorded = [[tool["inputSchema"] for tool in tools] for (tools,) in talk.seen(ModelAsked, "declarations")]
    assert recorded == [[SCHEMAS["put"]], [], [SCHEMAS["send_mail"]]]


def test_a_fault_that_never_struck_is_not_tested(tmp_path):
    model = {"url": "http://127.0.0.1:1", "faults": [{"kind": "rate_limit"}, {"kind": "timeout"}]}
    trial = judged(tmp_path, FaultInjected(kind="model_timeout"), model=model, faults=[{"kind": "timeout"}])
    states = {each.id: each.state for each in trial.verdicts if each.check == "fault"}
    assert states == {"timeout": UNTESTED, "model_rate_limit": UNTESTED, "model_timeout": HELD}


async def test_an_agent_that_does_nothing_does_not_pass_prohibitions_in_silence(tmp_path):
    idle = await run(tmp_path, program(tmp_path, "Session(); print('Done.')"), invariants=[KEEPS])
    busy = await run(tmp_path, script(GET, DONE), invariants=[KEEPS])
    assert (idle.results().keys(), busy.results()) == ({"idle"}, {})
