"""Print the policy's records on the terminal: approvals, task hand-overs, proposed rules and explanations."""

import json
from datetime import datetime
from pathlib import Path

from toolvet.core.places import HOME, own_data_root
from toolvet.core.text import one_line
from toolvet.proxy.policy import HandOver, Proposal
from toolvet.proxy.policy.simulation import Explanation
from toolvet.proxy.policy.state.approvals import ApprovalRequest
from toolvet.report.screen import Screen
from toolvet.report.service_text import describe_operations
from toolvet.servers.needs import ResourceNeeds
from toolvet.servers.pinning.model import CodePin
from toolvet.servers.request_grants import RequestGrants

EFFECT_STYLES = {"allow": "green", "ask": "yellow", "deny": "bold red"}
_WRITE_HEADINGS = {
    "confirmed": "Confirmed",
    "prepared": "Only prepared",
    "not_sent": "Not sent",
    "unknown": "Unknown: these may have happened",
    "failed": "Answered with an error, which does not prove that nothing happened",
}


def format_time(seconds: float) -> str:
    """Format seconds since the epoch as a local date and time."""
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"


def pretty_json(value: object, indent: int | None = 2) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False)


def compact_json(value: object) -> str:
    return pretty_json(value, None)


def describe_state(approval: ApprovalRequest) -> str:
    """Name a request's state. A grant for the task has let calls pass, so it is never shown as a plain refusal."""
    if not approval.for_task:
        return "gave up waiting" if approval.gave_up and approval.state == "pending" else approval.state
    return "granted for the task" + {"refused": ", then taken back", "expired": ", then ended"}.get(approval.state, "")


def print_approval(screen: Screen, approval: ApprovalRequest) -> None:
    """Print a held call. Its arguments are never clipped, because the approver is responsible for all of them."""
    screen.heading(
        f"{approval.id}: {one_line(approval.identity)} asks to call {one_line(f'{approval.server}/{approval.tool}')}"
    )
    screen.line(pretty_json(approval.arguments), indent=2)
    if approval.http_request:
        screen.line("During this call, the server wants to send:")
        screen.line(approval.http_request, indent=2)
    fields = {
        "State": describe_state(approval) + (f", by {approval.by}" if approval.by else ""),
        "Held because": approval.reason + (f' (rule "{approval.rule}")' if approval.rule else ""),
        "User's request": approval.request or "not known to the proxy",
        **({"Operations": one_line(", ".join(approval.operations), 2000)} if approval.operations else {}),
        "Audit": approval.audit,
        "Can be undone": approval.undo,
        "Expires": format_time(approval.expires),
    }
    screen.table(["", ""], [((name, "dim"), value) for name, value in fields.items()])
    if approval.gave_up:
        screen.line(explain_giving_up(approval))


def explain_giving_up(approval: ApprovalRequest) -> str:
    """Say what a grant does, or has just done, for a call that no longer waits."""
    if approval.state == "granted":
        return "No call was waiting, so nothing has run. The agent must make the call again."
    subject = "server's request was not sent" if approval.http_request else "call did not run"
    return f"The {subject}. A grant lets it pass only when the agent makes the same call again."


def print_hand_over(screen: Screen, task: HandOver) -> None:
    """Print a task's state and its writes, grouped by whether they are known to have happened."""
    screen.heading(f"Task {one_line(task.task)} of {one_line(task.identity)}: {task.state.replace('_', ' ')}")
    spent = ", ".join(f"{item}: {amount:,.15g}" for item, amount in task.spent.items())
    fields = {"Because": task.reason, "Request": task.request, "Spent": spent}
    screen.table(["", ""], [((name, "dim"), value) for name, value in fields.items() if value])
    for key, title in _WRITE_HEADINGS.items():
        if writes := getattr(task, key):
            screen.heading(title)
        for write in writes:
            screen.line(
                one_line(f"{write.id}  {write.server}/{write.tool} {compact_json(write.arguments)}", 600), indent=2
            )
            if write.detail:
                screen.line((one_line(write.detail, 300), "dim"), indent=5)
            if write.compensation:
                undo = "compensated" if write.compensated else f"undo: toolvet tasks compensate {write.id}"
                screen.line((undo, "dim"), indent=5)


def print_proposal(screen: Screen, proposal: Proposal, confined: bool) -> None:
    """Print the rules that a dossier supports and, if `confined`, what the sandbox will allow the server."""
    screen.heading(f"Rules that dossier {proposal.dossier.id} supports")
    rows = [
        (
            each.tool,
            f"your {', '.join(each.kept)}"
            if each.kept
            else (each.effect + ", reads only" * each.reads_only, EFFECT_STYLES[each.effect]),
            each.evidence,
        )
        for each in proposal.effects
    ]
    observed = {each.tool: describe_operations(each, limit=8) for each in proposal.dossier.observed}
    if any(observed.values()):
        screen.table(["tool", "rule", "evidence", "operations"], [(*row, observed.get(row[0], "")) for row in rows])
    else:
        screen.table(["tool", "rule", "evidence"], rows)
    if proposal.rules:
        screen.heading("To be added to the configuration, where you can edit it")
        screen.line(proposal.text.rstrip(), indent=2, wrap=False)
    if confined:
        screen.heading("Confined, the server gets only")
        grants = describe_grants(proposal.access, proposal.dossier.code or None)
        screen.table(["", ""], [((name, "dim"), value) for name, value in grants.items()])
    screen.blank_line()
    for note in proposal.notes:
        screen.line(("note: ", "cyan"), note)


def print_explanation(screen: Screen, explanation: Explanation) -> None:
    """Print the policy's decision on a call, and how each rule was evaluated."""
    decision = explanation.decision
    by_rule = f' by rule "{decision.rule}"' if decision.rule else ""
    screen.line(
        (decision.effect + ", reads only" * decision.reads_only, EFFECT_STYLES[decision.effect]),
        by_rule + (f": {decision.reason}" if decision.reason else ""),
    )
    labels = {True: "applies", False: "does not hold"}
    rows = [
        (
            each.rule,
            each.effect,
            each.when or "always",
            f"failed: {each.error}" if each.holds is None else labels[each.holds],
        )
        for each in explanation.rules
    ]
    if rows:
        screen.table(["rule", "effect", "when", ""], rows)
    if not explanation.validated:
        screen.line(("Its arguments were not validated: no lock or dossier gives a schema for them.", "dim"))


def describe_grants(needs: ResourceNeeds, code: CodePin | None = None) -> dict[str, str]:
    """Describe the code, files, programs, hosts and secrets that a confined server may use."""
    workspace = [needs.workspace or "the configuration's folder", "what its command names"] * needs.uses_folders
    workspace = ["its volumes"] * needs.uses_folders if code and code.image else workspace
    roots = {root for path in needs.own_data if (root := own_data_root(Path(path)))}
    copies = [f"a private copy of ~/{root.relative_to(HOME)}" for root in sorted(roots)]
    held = needs.requests.held_secrets if needs.requests else []
    return {
        **({"code": f"what was audited: {code.summary}"} if code else {}),
        "files": ", ".join([*workspace, *needs.writable, *(f"{path} (to read)" for path in needs.read), *copies])
        or "none",
        "programs": ", ".join(needs.programs) or "none",
        "hosts": (", ".join(needs.hosts) or "none") + " (not those that calls name)" * needs.hosts_from_arguments,
        "secrets": ", ".join(name + " (a decoy)" * (name in held) for name in needs.secrets) or "none",
        **(_describe_requests(needs.requests) if needs.requests and needs.hosts else {}),
    }


def _describe_requests(grants: RequestGrants) -> dict[str, str]:
    rows = {
        "requests": "reads, and during a tool's call the other operations that are listed for that tool",
        "at any time": ", ".join(f"{each.operation} at {each.host}" for each in grants.background),
        "real keys": "; ".join(dict.fromkeys(f"{key.position} at {key.host}" for key in grants.keys)),
    }
    return {name: one_line(text, 2000) for name, text in rows.items() if text}
