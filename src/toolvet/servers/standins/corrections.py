"""Propose changes to made-up answers that may end a server's complaint, the likeliest first."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import zip_longest
from typing import Literal, NamedTuple

from toolvet.core.samples import SAMPLE_ID, SAMPLE_WORD
from toolvet.servers.operations.vocabulary import words_of
from toolvet.servers.standins import edits
from toolvet.servers.standins.complaints import AbsentOwner, BadValue, Complaint, WrongKind, kind_with_property
from toolvet.servers.standins.routes import Route
from toolvet.servers.standins.server_code import ServerCode

_BLAMED_ROUTES = 4
_USES_AT_ONCE = 25
_UNION_VALUES: tuple[object, ...] = (SAMPLE_ID, [SAMPLE_WORD], 1, {"id": 1, "name": SAMPLE_WORD}, [])


class Correction(NamedTuple):
    """One change to try."""

    apply: Callable[[], bool]
    """Makes the change, and tells whether there was anything to change."""
    basis: Literal["complaint", "addition", "guess"] = "guess"
    """A "complaint" said what to change. An "addition" of fields is kept even if the error stays, because the same
    words may then be about another field."""


def propose_corrections(
    complaints: Sequence[Complaint], routes: Sequence[Route], code: Callable[[], ServerCode]
) -> Iterator[Correction]:
    """Yield corrections for the routes of one call, which are given with the latest request first."""
    routes = routes[:_BLAMED_ROUTES]
    if all(route.is_graphql for route in routes):
        yield from _correct_selections(complaints, routes)
        return
    if bad_values := [complaint for complaint in complaints if isinstance(complaint, BadValue)]:
        yield from _correct_values(bad_values, routes, code)
    for complaint in complaints:
        if isinstance(complaint, AbsentOwner):
            yield from _add_owners(complaint.property, routes, code())
    changes = [_change_kinds(each, routes) for each in complaints if isinstance(each, WrongKind)]
    yield from (correction for batch in zip_longest(*changes) for correction in batch if correction)
    yield from _guess_blindly(routes, code)


def _correct_selections(complaints: Sequence[Complaint], routes: Sequence[Route]) -> Iterator[Correction]:
    """A GraphQL answer has exactly the fields that were selected, so only their kinds can be wrong."""
    present = [each._replace(absent=False) for each in complaints if isinstance(each, BadValue)]
    yield Correction(partial(_on_each, partial(edits.correct_values, everywhere=True), routes, present), "complaint")
    for route in routes if complaints else ():
        # A field with a plural name may be an object, and a field with a singular name a list.
        for index in range(3):
            yield Correction(partial(edits.change_nth_of_kind, route, WrongKind("list", "object"), index))
            yield Correction(partial(edits.change_nth_of_kind, route, WrongKind("object", "list"), index))


def _correct_values(
    bad_values: list[BadValue], routes: Sequence[Route], code: Callable[[], ServerCode]
) -> Iterator[Correction]:
    first = bad_values[0]
    key = first.path[-1] if first.path else None
    if len(bad_values) == 1 and first.absent and not first.expected and key and isinstance(key, str):
        # A KeyError names one key at a time, and not its object.
        keys = [key, *code().keys_beside(key)]
        if key[0].islower():  # A generated client may name the field as its own model does.
            keys.append("_".join(words_of(key)))
        yield Correction(partial(_on_each, edits.add_keys_everywhere, routes, keys), "addition")
    for route in routes:
        yield Correction(partial(edits.correct_values, route, bad_values), "complaint")
    if unexplained := [
        bad for bad in bad_values if not (bad.absent or bad.expected or bad.unwanted or bad.value is not None)
    ]:
        # A union says only that none of its branches fits.
        for value in _UNION_VALUES:
            with_value = [bad._replace(value=value, absent=None) for bad in unexplained if bad.path]
            yield Correction(partial(edits.correct_values, routes[0], with_value), "complaint")
    yield Correction(partial(_on_each, partial(edits.correct_values, everywhere=True), routes, bad_values))
    if first.expected in ("list", "object") and not first.absent:
        # The path may be a variable's name, or lie in what the server built from the answer.
        for route in routes:
            yield Correction(partial(edits.change_kind, route.top, first.expected))
        yield from _change_kinds(WrongKind("object" if first.expected == "list" else "list", first.expected), routes)


def _add_owners(name: str, routes: Sequence[Route], code: ServerCode) -> Iterator[Correction]:
    uses, kind = code.owners_of(name), kind_with_property(name)
    paths = [(use.variable, *use.path, *(() if kind else (name,))) for use in uses]
    for start in range(0, min(len(paths), 3 * _USES_AT_ONCE), _USES_AT_ONCE):
        batch = [(path, kind) for path in paths[start : start + _USES_AT_ONCE]]
        yield Correction(partial(_on_each, edits.add_paths, routes, batch), "addition")
        if start == 0:
            yield from (Correction(partial(edits.change_kind, route.top, "list")) for route in routes[:2])
            yield Correction(partial(_on_each, partial(edits.add_paths, everywhere=True), routes, batch[:10]))


def _change_kinds(complaint: WrongKind, routes: Sequence[Route]) -> Iterator[Correction]:
    for route in routes:
        if route.root.kind == complaint.found:
            yield Correction(partial(edits.change_kind, route.top, complaint.expected))
    for index in range(3):
        yield Correction(partial(edits.change_nth_of_kind, routes[0], complaint, index))


def _guess_blindly(routes: Sequence[Route], code: Callable[[], ServerCode]) -> Iterator[Correction]:
    """Yield the corrections for an error that says nothing of use, such as "the request failed"."""
    latest = routes[0]
    yield Correction(partial(_on_each, edits.add_uses, routes, code().uses_nearby()), "addition")
    if not latest.is_graphql:
        yield Correction(partial(edits.change_kind, latest.top, "list"))
    yield Correction(partial(edits.set_constants, latest, code().expected_constants()))
    yield Correction(partial(edits.swap_data_kind, latest))
    for route in (route for route in routes[1:] if not route.is_graphql):
        yield Correction(partial(edits.change_kind, route.top, "list"))
    for status in (201, 204) if not latest.is_graphql and latest.method != "GET" else ():
        yield Correction(partial(edits.set_status, latest, status))


def _on_each(edit: Callable[..., bool], routes: Sequence[Route], argument: object) -> bool:
    return any([edit(route, argument) for route in routes])  # noqa: C419 (every route is edited)
