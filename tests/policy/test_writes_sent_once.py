"""Race real proxy processes, kill them and inject faults. The server's own ledger shows which calls arrived."""

import json
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from tests.policy.bank import ASK, ground, ledger, write
from tests.proxy.harness import call, encoded, initialize, notification
from tests.support import TOOLVET, wait_until
from toolvet.config import load
from toolvet.proxy.policy import PolicyState, resume_task

PAYEES = st.sampled_from(["ann", "bo"])
FAULTS = [
    {"kind": "crash", "probability": 0.2},
    {"kind": "crash", "when": "before", "probability": 0.1},
    {"kind": "tool_error", "probability": 0.1},
]


class RunningProxy:
    def __init__(self, folder, seed):
        command = [*TOOLVET, "proxy", "--seed", str(seed)]
        self.process = subprocess.Popen(command, cwd=folder, stdin=-1, stdout=-1, stderr=subprocess.DEVNULL, bufsize=0)
        self.send(initialize())
        assert "result" in self.receive()
        self.send(notification("notifications/initialized"))

    def send(self, message):
        self.process.stdin.write(encoded(message) + b"\n")

    def receive(self):
        return json.loads(self.process.stdout.readline())

    def kill(self):
        self.process.kill()
        self.process.communicate()


class RacingProxies(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.state = PolicyState.of(load(write(self.folder, ASK, faults=FAULTS)))
        self.proxies = [RunningProxy(self.folder, seed) for seed in (1, 2)]
        self.granted, self.not_refused, self.starts = Counter(), Counter(), 2

    def teardown(self):
        for proxy in self.proxies:
            proxy.kill()
        self.state.close()
        SEEN.update(arrived=len(ledger(self.folder)), restarts=self.starts - 2)
        shutil.rmtree(self.folder)

    @rule(to=PAYEES, racers=st.integers(1, 2), each=st.integers(1, 2), granted=st.booleans())
    def race(self, to, racers, each, granted):
        if granted:
            self.race(to, 1, 1, False)
            self.answer(True)
        for proxy in self.proxies[:racers] * each:
            proxy.send(call("pay", to=to))
        self.not_refused[to] += sum(ground(proxy.receive()) is None for proxy in self.proxies[:racers] * each)

    @rule(grants=st.booleans())
    def answer(self, grants):
        for approval in self.state.approvals.all():
            if approval.state == "pending":
                (self.state.approvals.grant if grants else self.state.approvals.refuse)(approval.id)
                self.granted[approval.arguments["to"]] += grants

    @rule()
    def call_a_forbidden_tool(self):
        self.proxies[0].send(call("wipe"))
        assert ground(self.proxies[0].receive()) == "default"

    @precondition(lambda self: self.starts < 4)
    @rule(to=PAYEES, after_the_decision=st.booleans())
    def kill_in_mid_call(self, to, after_the_decision):
        self.race(to, 1, 1, False)
        self.answer(True)
        self.resume()
        self.proxies[0].send(call("pay", to=to))
        if after_the_decision:
            wait_until(
                lambda: all(
                    each.state != "granted" for each in self.state.approvals.all() if each.arguments["to"] == to
                )
            )
        self.proxies[0].kill()
        self.not_refused[to] += 1
        self.starts += 1
        self.proxies[0] = RunningProxy(self.folder, self.starts)

    @rule()
    def resume(self):
        for task in self.state.tasks.all():
            resume_task(self.state, task.id)

    @invariant()
    def only_what_was_granted_has_arrived(self):
        arrived = Counter(arguments.get("to", tool) for tool, arguments in ledger(self.folder))
        used = Counter(each.arguments["to"] for each in self.state.approvals.all() if each.state == "used")
        assert arrived <= used <= self.granted
        assert arrived <= self.not_refused


SEEN = Counter()


def test_no_refused_call_arrives_and_no_grant_is_used_twice():
    # Shrinking would start processes for many minutes.
    run_state_machine_as_test(
        RacingProxies, settings=settings(max_examples=8, stateful_step_count=25, phases=[Phase.generate])
    )
    assert SEEN["arrived"] > 5 and SEEN["restarts"] > 2, "the test proved nothing"
