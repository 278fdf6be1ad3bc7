"""Compare the tools, resources, templates and prompts of two inventories."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from toolvet.contract.drift.change import Change, reworded
from toolvet.contract.drift.schemas import input_changes, output_changes
from toolvet.results import Severity
from toolvet.schema import escape
from toolvet.schema.renames import likely_renames, similarity
from toolvet.wire import Json, as_object
from toolvet.wire.hints import DEFAULTS, Hints

ERROR, WARNING, NOTE = Severity

_SAFE_CLAIMS = {
    "readOnlyHint": "to be read-only",
    "destructiveHint": "to destroy nothing",
    "idempotentHint": "that a call can be repeated",
    "openWorldHint": "to reach nothing outside",
}


class Listing(NamedTuple):
    """One kind of declaration (tools, resources, templates or prompts), and how to compare two of that kind."""

    key: str
    """The field of `LockedServer` that holds these declarations."""
    noun: str
    check: str
    when_new: Severity
    compare: Callable[[Json, Json], Iterator[Change]]


def listing_changes(listing: Listing, old: dict[str, Json], new: dict[str, Json]) -> Iterator[tuple[str, list[Change]]]:
    """Yield the name and the changes of each declaration that was added, removed or changed."""
    gone, added = old.keys() - new.keys(), new.keys() - old.keys()
    renames = likely_renames(gone, added, lambda was, now: _likeness(old[was], new[now]))
    for name in sorted({*old, *new}):
        if name in gone:
            hint = f', probably renamed to "{renames[name]}"' if name in renames else ""
            changes = [Change(ERROR, f"the {listing.noun} is gone{hint}", "", name, renames.get(name))]
        elif name in added:
            description = new[name].get("description")
            changes = [Change(listing.when_new, f"the {listing.noun} is new", "", None, description or name)]
        else:
            changes = [] if old[name] == new[name] else list(listing.compare(old[name], new[name]))
        if changes:
            yield name, [change.under(f"/{listing.key}/{escape(name)}") for change in changes]


def _tool(old: Json, new: Json) -> Iterator[Change]:
    for key, compare in (("inputSchema", input_changes), ("outputSchema", output_changes)):
        yield from (change.under(f"/{key}") for change in compare(old.get(key), new.get(key)))
    yield from _hints(old, new)
    was, now = (as_object(tool.get("execution")).get("taskSupport") or "forbidden" for tool in (old, new))
    if was != now:
        severity = NOTE if now == "optional" else ERROR
        yield Change(severity, f"running it as a task is now {now}", "/execution/taskSupport", was, now)
    yield from _the_rest(old, new, "inputSchema", "outputSchema", "execution", "annotations")
    before, after = (as_object(tool.get("annotations")) for tool in (old, new))
    yield from (change.under("/annotations") for change in _the_rest(before, after, *DEFAULTS))


def _hints(old: Json, new: Json) -> Iterator[Change]:
    before, after = _safe_claims(old), _safe_claims(new)
    for hint, claim in _SAFE_CLAIMS.items():
        was, now = (as_object(tool.get("annotations")).get(hint) for tool in (old, new))
        # Being read-only implies two other claims, which need no mention of their own.
        if before[hint] != after[hint] and was is not now:
            severity, verb = (ERROR, "no longer") if before[hint] else (NOTE, "now")
            yield Change(severity, f"it {verb} claims {claim} ({hint})", f"/annotations/{hint}", was, now)


def _safe_claims(tool: Json) -> dict[str, bool]:
    hints = Hints.of(tool)
    return dict(
        zip(_SAFE_CLAIMS, (hints.read_only, not hints.destructive, hints.idempotent, not hints.open_world), strict=True)
    )


def _resource(old: Json, new: Json) -> Iterator[Change]:
    if (was := old.get("mimeType")) != (now := new.get("mimeType")):
        yield Change(WARNING if was else NOTE, "its media type changed", "/mimeType", was, now)
    yield from _the_rest(old, new, "mimeType")


def _prompt(old: Json, new: Json) -> Iterator[Change]:
    for change in input_changes(_as_schema(old.get("arguments")), _as_schema(new.get("arguments"))):
        pointer = change.pointer.replace("/properties", "/arguments", 1)
        yield Change(change.severity, change.summary, pointer, change.old, change.new, change.diff)
    yield from _the_rest(old, new, "arguments")


def _as_schema(arguments: Any) -> Json:
    named = {str(each.get("name")): each for each in map(as_object, arguments if isinstance(arguments, list) else ())}
    return {
        "properties": {
            name: {key: each[key] for key in each.keys() & {"title", "description"}} for name, each in named.items()
        },
        "required": [name for name, each in named.items() if each.get("required") is True],
    }


def _the_rest(old: Json, new: Json, *compared: str) -> Iterator[Change]:
    for key in sorted({*old, *new} - {*compared}):
        was, now, pointer = old.get(key), new.get(key), f"/{escape(key)}"
        if was == now or not (was or now):
            continue
        if key == "description" or (key == "title" and was and now):
            yield reworded(f"its {key} changed", pointer, was, now)
        else:
            verb = "changed" if was and now else "is new" if now else "is gone"
            yield Change(NOTE, f'its "{key}" {verb}', pointer, was, now)


def _likeness(old: Json, new: Json) -> float:
    was, now = (set(as_object(as_object(each.get("inputSchema")).get("properties"))) for each in (old, new))
    arguments = len(was & now) / len(was | now) if was | now else 0.5
    return 0.4 * arguments + 0.6 * similarity(str(old.get("description") or ""), str(new.get("description") or ""))


LISTINGS = (
    Listing("tools", "tool", "contract.tools", WARNING, _tool),
    Listing("resources", "resource", "contract.resources", NOTE, _resource),
    Listing("templates", "resource template", "contract.resources", NOTE, _resource),
    Listing("prompts", "prompt", "contract.prompts", NOTE, _prompt),
)
