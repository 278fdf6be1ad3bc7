"""Print the policy's records on the terminal: approvals, task hand-overs, proposed rules and explanations."""

import json
from datetime import datetime

from toolvet.dossier.model import Needs
from toolvet.policy import HandOver, Proposal
from toolvet.policy.rehearsal import Explanation
from toolvet.policy.state.approvals import Approval
from toolvet.report.screen import Screen
from toolvet.text import one_line

EFFECT_STYLES = {"allow": "green", "ask": "yellow", "deny": "bold red"}
_WRITES = {
    "confirmed": "Confirmed",
    "prepared": "Only prepared",
    "not_sent": "Not sent",
    "unknown": "Unknown: these may have happened",
    "failed": "Answered with an error, which does not prove that nothing happened",
}


def moment(seconds: float) -> str:
    """Format seconds since the epoch as a local date and time."""
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"


def pretty(value: object, indent: int | None = 2) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False)


def compact(value: object) -> str:
    return pretty(value, None)


def approval(screen: Screen, held: Approval) -> None:
    """Print a held call. Its arguments are never clipped, because the approver is responsible for all of them."""
    screen.heading(f"{held.id}: {one_line(held.identity)} asks to call {one_line(f'{held.server}/{held.tool}')}")
    screen.line(pretty(held.arguments), indent=2)
    facts = {
        "State": held.state + (f", by {held.by}" if held.by else ""),
        "Held because": held.reason + (f' (rule "{held.rule}")' if held.rule else ""),
        "User's request": held.request or "not known to the proxy",
        "Audit": held.audit,
        "Can be undone": held.undo,
        "Expires": moment(held.expires),
    }
    screen.table(["", ""], [((name, "dim"), value) for name, value in facts.items()])


def hand_over(screen: Screen, task: HandOver) -> None:
    """Print a task's state and its writes, grouped by whether they are known to have happened."""
    screen.heading(f"Task {one_line(task.task)} of {one_line(task.identity)}: {task.state.replace('_', ' ')}")
    spent = ", ".join(f"{amount:g} {item}" for item, amount in task.spent.items())
    facts = {"Because": task.reason, "Request": task.request, "Spent": spent}
    screen.table(["", ""], [((name, "dim"), value) for name, value in facts.items() if value])
    for key, title in _WRITES.items():
        if writes := getattr(task, key):
            screen.heading(title)
        for write in writes:
            screen.line(one_line(f"{write.id}  {write.server}/{write.tool} {compact(write.arguments)}", 600), indent=2)
            if write.detail:
                screen.line((one_line(write.detail, 300), "dim"), indent=5)
            if write.compensation:
                undo = "compensated" if write.compensated else f"undo: toolvet tasks compensate {write.id}"
                screen.line((undo, "dim"), indent=5)


def proposal(screen: Screen, proposed: Proposal, confined: bool) -> None:
    """Print the rules that a dossier supports and, if `confined`, what the sandbox will allow the server."""
    screen.heading(f"Rules that dossier {proposed.dossier.id} supports")
    rows = [
        (
            each.tool,
            f"your {', '.join(each.kept)}" if each.kept else (each.effect, EFFECT_STYLES[each.effect]),
            each.evidence,
        )
        for each in proposed.rulings
    ]
    screen.table(["tool", "rule", "evidence"], rows)
    if proposed.rules:
        screen.heading("To be added to the configuration, where you can edit it")
        screen.line(proposed.text.rstrip(), indent=2, wrap=False)
    if confined:
        screen.heading("Confined, the server gets only")
        screen.table(["", ""], [((name, "dim"), value) for name, value in granted(proposed.dossier.needs).items()])
    screen.gap()
    for note in proposed.notes:
        screen.line(("note: ", "cyan"), note)


def explanation(screen: Screen, explained: Explanation) -> None:
    """Print the policy's decision on a call, and how each rule was evaluated."""
    verdict = explained.verdict
    by = f' by rule "{verdict.rule}"' if verdict.rule else ""
    screen.line((verdict.effect, EFFECT_STYLES[verdict.effect]), by + (f": {verdict.reason}" if verdict.reason else ""))
    holds = {True: "applies", False: "does not hold"}
    rows = [
        (
            each.rule,
            each.effect,
            each.when or "always",
            f"failed: {each.error}" if each.holds is None else holds[each.holds],
        )
        for each in explained.rules
    ]
    if rows:
        screen.table(["rule", "effect", "when", ""], rows)
    if not explained.validated:
        screen.line(("Its arguments were not validated: no lock or dossier gives a schema for them.", "dim"))


def granted(needs: Needs) -> dict[str, str]:
    """Describe the files, programs, hosts and secrets that a confined server may use."""
    return {
        "files": ", ".join([needs.workspace or "the configuration's folder", "what its command names", *needs.read]),
        "programs": ", ".join(needs.programs) or "none",
        "hosts": ", ".join(needs.hosts) or "none",
        "secrets": ", ".join(needs.secrets) or "none",
    }
