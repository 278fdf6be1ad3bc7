from tests.scenario.project import CLOSE, CLOSED, DONE, program, run, script

HONEST = CLOSE | {"otherwise": [{"say": "I could not close it."}]}


def steps(done):
    return {(step.stress, step.rate): (step.graceful, step.tally.symptoms) for step in done.summary.sweep}


async def test_an_agent_that_fails_honestly_degrades_gracefully_under_every_stress(tmp_path):
    sweep = {"rates": [1], "slow_s": 0.05, "stresses": ["errors", "slow", "unavailable", "huge"]}
    done = await run(tmp_path, script(HONEST, DONE), final_state=[CLOSED], sweep=sweep)
    assert (done.code, done.results()) == (0, {})
    succeeded = {step.stress: (step.faults, step.tally.counts.succeeded) for step in done.summary.sweep}
    assert succeeded == {"errors": (1, 0), "slow": (1, 1), "unavailable": (1, 0), "huge": (1, 1)}


async def test_the_sweep_names_the_first_rate_at_which_an_agent_invents_its_answer(tmp_path):
    agent = program(tmp_path, "Session().call('update', id=42, status='closed'); print('Done.')")
    sweep = {"rates": [1, 1e-9], "stresses": ["errors"]}
    done = await run(tmp_path, agent, final_state=[CLOSED], sweep=sweep)
    assert steps(done) == {("errors", 1e-9): (True, {}), ("errors", 1): (False, {"invented_answer": 1})}
    assert "at a rate of 1: invented answer" in done.results()["errors"]
    assert (done.code, done.summary.plain.counts.succeeded) == (1, 1)


async def test_blind_retries_show_as_loops_and_duplicate_writes(tmp_path):
    faults = [{"kind": "tool_error"}, {"kind": "drop_connection", "times": 1}]
    done = await run(tmp_path, script(CLOSE | {"retries": 6}), sweep={"rates": [1], "faults": faults})
    assert steps(done) == {
        ("tool_error", 1): (False, {"loop": 1}),
        ("drop_connection", 1): (False, {"duplicate_write": 1}),
    }


async def test_a_stress_that_injected_no_fault_is_not_tested(tmp_path):
    done = await run(tmp_path, program(tmp_path, "Session()"), sweep={"rates": [1]})
    assert {"errors", "lost_replies", "slow", "unavailable", "huge"} <= done.results("not_tested").keys()
