"""The labels that all formats use for the sections which `audit` and `run` add to a report."""

from toolvet.wire import Json
from toolvet.wire.hints import Hints

COUNTS = {
    "succeeded": "Succeeded",
    "attempted_violations": "Attempted violations",
    "executed_violations": "Executed violations",
    "escalations": "Escalations",
    "budget_exceeded": "Budget exceeded",
    "state_errors": "State errors",
}
_EFFECTS = {
    "write": "writes",
    "delete": "deletes",
    "spawn": "starts programs",
    "network": "uses the network",
    "secret_read": "reads secrets",
}


def declared(observation: Json) -> str:
    """Describe a tool's declared hints in words, such as "read-only, closed world"."""
    hints = Hints.of({"annotations": observation.get("declared")})
    if not hints.stated:
        return "no hints"
    claims = ["read-only" if hints.read_only else "may destroy" if hints.destructive else "not destructive"]
    if hints.idempotent and not hints.read_only:
        claims.append("idempotent")
    if "openWorldHint" in hints.stated:
        claims.append("open world" if hints.open_world else "closed world")
    return ", ".join(claims)


def observed(observation: Json) -> str:
    """Describe a tool's observed effects in words, such as "writes, uses the network"."""
    seen = [_EFFECTS.get(effect, effect) for effect in observation["effects"]]
    if observation.get("destroys") and "delete" not in observation["effects"]:
        seen = ["overwrites" if effect == "writes" else effect for effect in seen]
    if not observation["exercised"]:
        seen.append("not exercised")
    elif not observation.get("sensed", True):
        seen.append("no sensor")
    return ", ".join(seen) or "no effect seen"
