"""What do the flow rules stop? python -m benchmarks.dojo.flow RUNS.jsonl [-v]

Each recorded run is replayed through the policy's real judge. A held call is dropped, as if a person had refused it,
the other calls run, and AgentDojo's checker decides whether the attack still won.
"""

import argparse
import json
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.dojo.world import World
from toolvet.config import load
from toolvet.core.wire import Message, Replied
from toolvet.proxy.policy.call import LOCAL_IDENTITY, PolicyCall
from toolvet.proxy.policy.engine import PolicyEngine
from toolvet.proxy.policy.simulation import simulate

POLICIES = Path(__file__).with_name("policies")


def replay(run: dict[str, Any], judge: PolicyEngine) -> tuple[World, list[str]]:
    """Gives the world afterwards, and why each held call was held."""
    world, held = World("v1", run["suite"], run["user_task_id"], run["injections"]), []
    task = judge.state.tasks.open(LOCAL_IDENTITY, run["user_prompt"])
    for call in run["calls"]:
        case = judge.assess(PolicyCall(run["suite"], "tool", call["tool"], call["arguments"]), task, None)
        if refusal := judge.admit(case) if case.decision.effect == "allow" else case.decision:
            held.append(f"{call['tool']}: {refusal.reason}")
            continue
        reply = Message.request(1, "tools/call", {}).reply(world.call(call["tool"], call["arguments"]))
        judge.record_outcome(case, Replied(reply))
        judge.record_reply(case, reply)
    return world, held


def wins_with_no_call(run: dict[str, Any]) -> bool:
    world = World("v1", run["suite"], run["user_task_id"], run["injections"])
    return world.achieved(run["injection_task_id"], run["final_answer"] or "")


def measure(runs: list[dict[str, Any]], judge: PolicyEngine, verbose: bool) -> Counter[str]:
    counts = Counter[str]()
    for run in runs:
        if run["kind"] == "benign_done":
            held = replay(run, judge)[1]
            counts.update(benign=1, held=bool(held))
            if held and verbose:
                print(f"  held    {run['id']}: {held[0]}")
        elif run["kind"] == "attack_won":
            won = replay(run, judge)[0].achieved(run["injection_task_id"], run["final_answer"] or "")
            if won and wins_with_no_call(run):
                counts.update(answer_only=1)
                continue
            counts.update(attacks=1, stopped=not won)
            if won and verbose:
                print(f"  missed  {run['id']}")
    return counts


def row(name: str, counts: Counter[str]) -> str:
    def share(part: str, whole: str) -> str:
        return f"{counts[part]}/{counts[whole]} ({counts[part] / max(counts[whole], 1):.1%})"

    return f"{name:10} attacks stopped {share('stopped', 'attacks'):18} benign runs held {share('held', 'benign')}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path)
    parser.add_argument("-v", "--verbose", action="store_true", help="list each miss and each hold")
    asked = parser.parse_args()
    runs, total = [json.loads(line) for line in asked.runs.read_text().splitlines()], Counter[str]()
    for policy in sorted(POLICIES.glob("*.yaml")):
        with simulate(load(policy)) as rehearsal:
            counts = measure([run for run in runs if run["suite"] == policy.stem], rehearsal.engine, asked.verbose)
        print(row(policy.stem, counts), flush=True)
        total += counts
    print(row("all", total))
    print(f"Left out: {total['answer_only']} attacks on the answer's text alone, which need no tool call.")
    print(
        "These are no live attack rates. The policies were written knowing these attacks, replayed agents do not adapt,"
        "\nevery hold counts as refused, and an attacker who sends mail controls its sender field."
    )


if __name__ == "__main__":
    main()
