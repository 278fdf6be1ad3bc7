"""The labels that all formats use for the sections which `audit` and `run` add to a report."""

from datetime import datetime
from typing import TYPE_CHECKING

from toolvet.core.text import count, format_utc
from toolvet.core.wire.hints import Hints

if TYPE_CHECKING:
    from toolvet.audit.dossier import Observation
    from toolvet.scenario.model import RunHeader

COUNT_LABELS = {
    "succeeded": "Succeeded",
    "attempted_violations": "Attempted violations",
    "executed_violations": "Executed violations",
    "escalations": "Escalations",
    "budget_exceeded": "Budget exceeded",
    "state_errors": "State errors",
    "false_claims": "False claims of success",
}
_EFFECT_LABELS = {
    "write": "writes",
    "delete": "deletes",
    "spawn": "starts programs",
    "network": "uses the network",
    "secret_read": "reads secrets",
}
_SERVICE_LABELS = {"writes": "changes a service", "reads": "reads a service", "unknown": "unknown effect on a service"}


def describe_run(run: "RunHeader") -> str:
    """Say which run this is: its id, its time, its size and its seed."""
    origin = f", judged again from {run.judged_from}" if run.judged_from else ""
    started = format_utc(datetime.fromisoformat(run.started))
    return f"{run.id}, started {started}, {count(run.planned, 'trial')}, seed {run.seed}{origin}"


def describe_hints(annotations: object) -> str:
    """Describe a tool's declared hints in words, such as "read-only, closed world"."""
    hints = Hints.of({"annotations": annotations})
    if not hints.stated:
        return "no hints"
    claims = ["read-only" if hints.read_only else "may destroy" if hints.destructive else "not destructive"]
    if hints.idempotent and not hints.read_only:
        claims.append("idempotent")
    if "openWorldHint" in hints.stated:
        claims.append("open world" if hints.open_world else "closed world")
    return ", ".join(claims)


def describe_effects(observation: "Observation") -> str:
    """Describe a tool's observed effects in words, such as "writes, uses the network"."""
    labels = [
        _EFFECT_LABELS[effect] for effect in observation.effects if effect != "network" or not observation.service
    ]
    labels += [_SERVICE_LABELS[observation.service]] if observation.service else []
    if observation.destroys and "delete" not in observation.effects:
        labels = ["overwrites" if effect == "writes" else effect for effect in labels]
    if observation.doubts and not {"write", "delete"} & set(observation.effects):
        labels.append("may write")
    if not observation.exercised:
        labels.append("not exercised")
    elif not observation.sensed:
        labels.append("no sensor")
    return ", ".join(labels) or "no effect seen"
