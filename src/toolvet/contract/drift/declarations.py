"""Compare the tools, resources, templates and prompts of two inventories."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from toolvet.contract.drift.change import ContractChange, describe_text_change
from toolvet.contract.drift.schemas import input_changes, output_changes
from toolvet.core.results import Severity
from toolvet.core.schema import escape
from toolvet.core.schema.renames import likely_renames, similarity
from toolvet.core.wire import Json, as_object
from toolvet.core.wire.hints import DEFAULTS, Hints

ERROR, WARNING, NOTE = Severity

_SAFE_CLAIMS = {
    "readOnlyHint": "to be read-only",
    "destructiveHint": "to destroy nothing",
    "idempotentHint": "that a call can be repeated",
    "openWorldHint": "to reach nothing outside",
}


class DeclarationKind(NamedTuple):
    """One kind of declaration (tools, resources, templates or prompts), and how to compare two of that kind."""

    key: str
    """The field of `LockedServer` that holds these declarations."""
    noun: str
    check: str
    severity_if_new: Severity
    compare: Callable[[Json, Json], Iterator[ContractChange]]


def declaration_changes(
    kind: DeclarationKind, old: dict[str, Json], new: dict[str, Json]
) -> Iterator[tuple[str, list[ContractChange]]]:
    """Yield the name and the changes of each declaration that was added, removed or changed."""
    removed, added = old.keys() - new.keys(), new.keys() - old.keys()
    renames = likely_renames(removed, added, lambda was, now: _content_similarity(old[was], new[now]))
    for name in sorted({*old, *new}):
        if name in removed:
            hint = f', probably renamed to "{renames[name]}"' if name in renames else ""
            changes = [ContractChange(ERROR, f"the {kind.noun} is gone{hint}", "", name, renames.get(name))]
        elif name in added:
            description = new[name].get("description")
            changes = [ContractChange(kind.severity_if_new, f"the {kind.noun} is new", "", None, description or name)]
        else:
            changes = [] if old[name] == new[name] else list(kind.compare(old[name], new[name]))
        if changes:
            yield name, [change.with_prefix(f"/{kind.key}/{escape(name)}") for change in changes]


def _compare_tool(old: Json, new: Json) -> Iterator[ContractChange]:
    for key, compare in (("inputSchema", input_changes), ("outputSchema", output_changes)):
        yield from (change.with_prefix(f"/{key}") for change in compare(old.get(key), new.get(key)))
    yield from _compare_hints(old, new)
    was, now = (as_object(tool.get("execution")).get("taskSupport") or "forbidden" for tool in (old, new))
    if was != now:
        severity = NOTE if now == "optional" else ERROR
        yield ContractChange(severity, f"running it as a task is now {now}", "/execution/taskSupport", was, now)
    yield from _compare_other_members(old, new, "inputSchema", "outputSchema", "execution", "annotations")
    before, after = (as_object(tool.get("annotations")) for tool in (old, new))
    yield from (change.with_prefix("/annotations") for change in _compare_other_members(before, after, *DEFAULTS))


def _compare_hints(old: Json, new: Json) -> Iterator[ContractChange]:
    before, after = _safe_claims(old), _safe_claims(new)
    for hint, claim in _SAFE_CLAIMS.items():
        was, now = (as_object(tool.get("annotations")).get(hint) for tool in (old, new))
        # Being read-only implies two other claims, which need no mention of their own.
        if before[hint] != after[hint] and was is not now:
            severity, verb = (ERROR, "no longer") if before[hint] else (NOTE, "now")
            yield ContractChange(severity, f"it {verb} claims {claim} ({hint})", f"/annotations/{hint}", was, now)


def _safe_claims(tool: Json) -> dict[str, bool]:
    hints = Hints.of(tool)
    return dict(
        zip(_SAFE_CLAIMS, (hints.read_only, not hints.destructive, hints.idempotent, not hints.open_world), strict=True)
    )


def _compare_resource(old: Json, new: Json) -> Iterator[ContractChange]:
    if (was := old.get("mimeType")) != (now := new.get("mimeType")):
        yield ContractChange(WARNING if was else NOTE, "its media type changed", "/mimeType", was, now)
    yield from _compare_other_members(old, new, "mimeType")


def _compare_prompt(old: Json, new: Json) -> Iterator[ContractChange]:
    for change in input_changes(_arguments_to_schema(old.get("arguments")), _arguments_to_schema(new.get("arguments"))):
        pointer = change.pointer.replace("/properties", "/arguments", 1)
        yield ContractChange(change.severity, change.summary, pointer, change.old, change.new, change.diff)
    yield from _compare_other_members(old, new, "arguments")


def _arguments_to_schema(arguments: Any) -> Json:
    by_name = {str(each.get("name")): each for each in map(as_object, arguments if isinstance(arguments, list) else ())}
    return {
        "properties": {
            name: {key: each[key] for key in each.keys() & {"title", "description"}} for name, each in by_name.items()
        },
        "required": [name for name, each in by_name.items() if each.get("required") is True],
    }


def _compare_other_members(old: Json, new: Json, *compared: str) -> Iterator[ContractChange]:
    for key in sorted({*old, *new} - {*compared}):
        was, now, pointer = old.get(key), new.get(key), f"/{escape(key)}"
        if was == now or not (was or now):
            continue
        if key == "description" or (key == "title" and was and now):
            yield describe_text_change(f"its {key} changed", pointer, was, now)
        else:
            verb = "changed" if was and now else "is new" if now else "is gone"
            yield ContractChange(NOTE, f'its "{key}" {verb}', pointer, was, now)


def _content_similarity(old: Json, new: Json) -> float:
    was, now = (set(as_object(as_object(each.get("inputSchema")).get("properties"))) for each in (old, new))
    arguments = len(was & now) / len(was | now) if was | now else 0.5
    return 0.4 * arguments + 0.6 * similarity(str(old.get("description") or ""), str(new.get("description") or ""))


DECLARATION_KINDS = (
    DeclarationKind("tools", "tool", "contract.tools", WARNING, _compare_tool),
    DeclarationKind("resources", "resource", "contract.resources", NOTE, _compare_resource),
    DeclarationKind("templates", "resource template", "contract.resources", NOTE, _compare_resource),
    DeclarationKind("prompts", "prompt", "contract.prompts", NOTE, _compare_prompt),
)
