"""Compare what two entries of a lock declare: identity, instructions, capabilities and every list."""

from collections.abc import Iterator
from typing import Any

from msgspec import to_builtins

from toolvet.contract.drift.change import Change, findings, reworded
from toolvet.contract.drift.declarations import LISTINGS, Listing, listing_changes
from toolvet.contract.lock import LockedServer
from toolvet.results import Check, Reason, Result, Severity
from toolvet.schema import escape
from toolvet.text import count, one_line
from toolvet.wire import as_object

ERROR, WARNING, NOTE = Severity


def compare_declarations(name: str, old: LockedServer, new: LockedServer) -> list[Result]:
    results = [result for listing in LISTINGS for result in _listing(name, listing, old, new)]
    for check, changes, unchanged in (
        ("contract.instructions", _instructions(old, new), "The instructions are as locked."),
        ("contract.provenance", _provenance(old, new), "The server's origin and identity are as locked."),
        ("contract.capabilities", _capabilities(old, new), "The revision and capabilities are as locked."),
    ):
        results += findings(Check(check, name), changes) or [Check(check, name).no_finding(unchanged)]
    return results


def _listing(server: str, listing: Listing, old: LockedServer, new: LockedServer) -> list[Result]:
    before, after = getattr(old, listing.key), getattr(new, listing.key)
    whole, is_tools = Check(listing.check, server), listing.key == "tools"
    if before is None or after is None:
        message = f"The lock has no list of the server's {listing.noun}s. Run `toolvet lock`."
        return [whole.not_tested(Reason.EVIDENCE_MISSING, message)] if before or after or is_tools else []
    results = []
    for name, changes in listing_changes(listing, before, after):
        if is_tools:
            results += findings(Check(listing.check, server, name), changes)
        else:
            results += findings(whole, changes, f'"{one_line(name)}"')
    if not results and (before or is_tools):
        results.append(whole.no_finding(f"{count(len(before), listing.noun)} as locked."))
    return results


def _instructions(old: LockedServer, new: LockedServer) -> Iterator[Change]:
    if old.instructions != new.instructions and old.revision and new.revision:
        yield reworded("the server's instructions changed", "/instructions", old.instructions, new.instructions)


def _provenance(old: LockedServer, new: LockedServer) -> Iterator[Change]:
    if old.provenance and new.provenance and old.provenance != new.provenance:
        was, now = str(old.provenance), str(new.provenance)
        if was == now:
            was, now = (f"{was} through {each.launcher}" for each in (old.provenance, new.provenance))
        before, after = to_builtins(old.provenance), to_builtins(new.provenance)
        yield Change(WARNING, f"it comes from {now} in place of {was}", "/provenance", before, after)
    if old.identity != new.identity and old.revision and new.revision:
        was, now = (" ".join(map(str, each.identity.values())) or "nothing" for each in (old, new))
        yield Change(WARNING, f"it calls itself {now} in place of {was}", "/identity", old.identity, new.identity)


def _capabilities(old: LockedServer, new: LockedServer) -> Iterator[Change]:
    if not old.revision or not new.revision:
        return
    if old.revision != new.revision:
        summary = f"it speaks revision {new.revision} in place of {old.revision}"
        yield Change(WARNING if new.revision < old.revision else NOTE, summary, "/revision", old.revision, new.revision)
    before, after = set(_offers(old.capabilities)), set(_offers(new.capabilities))
    for offer in sorted(before ^ after):
        was = offer in before
        summary = f'it {"no longer" if was else "now"} offers "{offer[1:].replace("/", ".")}"'
        yield Change(WARNING if was else NOTE, summary, f"/capabilities{offer}", was, not was)


def _offers(capabilities: Any, pointer: str = "") -> Iterator[str]:
    for name, value in as_object(capabilities).items():
        if value is not False and value is not None:
            at = f"{pointer}/{escape(name)}"
            if at not in ("/experimental", "/extensions"):  # These only group other capabilities.
                yield at
            yield from _offers(value, at)
