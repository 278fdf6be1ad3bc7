"""The changes that can be made to a made-up answer. Each tells whether it changed anything."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from toolvet.servers.operations.vocabulary import words_of
from toolvet.servers.standins.complaints import BadValue, WrongKind, kind_with_property
from toolvet.servers.standins.guesses import guess_kind, new_shape, signals_trouble
from toolvet.servers.standins.routes import Route
from toolvet.servers.standins.server_code import FieldUse
from toolvet.servers.standins.shapes import MAX_DEPTH, AnswerShape, Kind, Place, Step

_MAX_OBJECTS = 60
_RESPONSE_PROPERTIES = ("data", "body", "json")
"""HTTP libraries put the parsed answer under these, so they may or may not be part of the answer."""
_CODE_VARIABLES = frozenset({"this", "self", "args", "params", "process", "os", "z", "console", "logger", "schema"})


def correct_values(route: Route, bad_values: Sequence[BadValue], everywhere: bool = False) -> bool:
    """Correct each value at the likeliest place that fits its path, or at all such places."""
    found = [
        (place, bad) for bad in bad_values for place in islice(_locate(route, bad), _MAX_OBJECTS if everywhere else 1)
    ]
    return any([_mend(place, bad) for place, bad in found])  # noqa: C419 (every value is mended)


def change_kind(place: Place, kind: Kind) -> bool:
    """Give a place another kind of value. An object becomes the item of a list, and the reverse."""
    old = place.shape
    if old and old.kind == kind:
        return False
    item = old.get(0) if old else None
    if old and old.kind == "object" and kind == "list":
        new = AnswerShape("list", members={0: old.shared or old})
    else:
        new = item if item and item.kind == kind else new_shape(place.name, kind)
    new.learnt = new.learnt or (new is not item and bool(place.name))
    place.parent.put(place.step, new)
    return True


def change_nth_of_kind(route: Route, complaint: WrongKind, index: int) -> bool:
    """Change one of the values of the wrong kind. Those that were guessed last are suspected first."""
    places = [place for place in route.holder.places() if place.kind == complaint.found and place.name]
    places = [place for place in places if not route.is_graphql or (place.name != "data" and place.step != 0)]
    places = [place for place in places[::-1] if place.shape and place.shape.learnt] + places
    names = list(dict.fromkeys(place.name for place in places))[index : index + 1]
    return any([change_kind(place, complaint.expected) for place in places if place.name in names])  # noqa: C419


def add_keys_everywhere(route: Route, keys: Sequence[str]) -> bool:
    """Give the keys to the objects of the answer, and to the objects that those keys bring."""
    changed = False
    for kinds in ({"object", "list"}, {"string", "number", "boolean"}):
        for owner in route.objects()[:_MAX_OBJECTS]:
            for key in keys:
                if (kind := guess_kind(key, "object")) in kinds and not owner.get(key):
                    changed |= change_kind(Place(owner, key, key), kind)
    return changed


def add_paths(route: Route, paths: Sequence[tuple[tuple[Step, ...], Kind | None]], everywhere: bool = False) -> bool:
    """Add the fields that expressions in the server's code read. Each path starts with a variable's name."""
    changed, objects = False, route.objects()[:_MAX_OBJECTS]
    by_name: dict[str, list[AnswerShape]] = {}
    for place in route.holder.places():
        if place.shape in objects and place.shape:
            by_name.setdefault(_singular(place.name), []).append(place.shape)
    for (variable, *steps), kind in paths:
        if variable in _CODE_VARIABLES or any(signals_trouble(str(step)) for step in steps):
            continue
        main = objects[:1] if route.record else []
        for owner in objects if everywhere else [*main, *by_name.get(_singular(str(variable)), [])]:
            # A lone variable may have been taken out of the answer under its own name.
            changed |= _add_path(owner, steps or [variable], kind)
        for owner in main if len(steps) > 1 and steps[0] in _RESPONSE_PROPERTIES else ():
            changed |= _add_path(owner, steps[1:], kind)
        for owner in main if steps and not kind and len(str(variable)) > 3 else ():
            changed |= _add_path(owner, [variable, *steps], kind)
    return changed


def add_uses(route: Route, uses: Sequence[FieldUse]) -> bool:
    """Add every field that the expressions read, as the kind of value that its use or its name suggests."""
    paths: list[tuple[tuple[Step, ...], Kind | None]] = []
    for variable, path, following in uses:
        kind = kind_with_property(str(path[-1]))
        if kind and len(path) > 1:
            paths.append(((variable, *path[:-1]), kind))
        elif not kind and "(" not in following[:5]:
            paths.append(((variable, *path), "list" if "[]" in following else None))
    return add_paths(route, paths[:150])


def set_constants(route: Route, constants: Sequence[tuple[str, str | int]]) -> bool:
    owners = route.objects()[:_MAX_OBJECTS]
    for name, value in reversed(constants):
        for owner in owners if name != "length" and not signals_trouble(name) else ():
            if owner is owners[0] or owner.get(name):
                _mend(Place(owner, name, name), BadValue((name,), value=value))
    return bool(constants and owners)


def swap_data_kind(route: Route) -> bool:
    place = Place(route.root, "data", "data")
    return (
        route.record is not None
        and bool(place.kind)
        and change_kind(place, "object" if place.kind == "list" else "list")
    )


def set_status(route: Route, status: int) -> bool:
    changed, route.status = route.status != status, status
    return changed


def _locate(route: Route, bad: BadValue) -> Iterator[Place]:
    """Yield the places that fit a complaint, those that match more of its path first."""
    places = list(route.holder.places())
    anchors = list(dict.fromkeys(place.shape for place in places if place.shape))
    if not bad.path and _needs_mending(route.top, bad):
        yield route.top
    for start in range(len(bad.path)):
        *parents, last = path = bad.path[start:]
        name = next((step for step in reversed(bad.path) if isinstance(step, str)), "")
        owners = [owner for anchor in anchors if (owner := anchor.follow(tuple(parents))) and owner.can_hold(last)]
        candidates = [Place(owner, _own_spelling(owner, last), name) for owner in dict.fromkeys(owners)]
        # Where the error does not say that the value is absent, a value that is there is the better suspect.
        candidates.sort(key=lambda place: bad.absent is None and len(path) == 1 and place.shape is None)
        if fitting := [place for place in candidates if _needs_mending(place, bad)]:
            yield from fitting
            return


def _needs_mending(place: Place, bad: BadValue) -> bool:
    shape = place.shape
    if shape is None:
        return bad.absent is not False and not bad.unwanted
    if bad.absent or bad.unwanted:
        return bad.unwanted
    return shape.value != bad.value if bad.value is not None else shape.kind != bad.expected


def _mend(place: Place, bad: BadValue) -> bool:
    if bad.unwanted:
        place.parent.remove(place.step)
    elif bad.value is not None:
        place.parent.put(place.step, replace(AnswerShape.of(bad.value), learnt=True))
    elif bad.expected or not place.kind:
        return change_kind(place, bad.expected or guess_kind(place.name))
    else:
        return False
    return True


def _add_path(owner: AnswerShape, path: Sequence[Step], kind: Kind | None) -> bool:
    changed, name = False, ""
    for step, following in zip(path[:MAX_DEPTH], [*path[1:], None], strict=False):
        if not owner.can_hold(step):
            break
        name = step if isinstance(step, str) else name
        place = Place(owner, step, name)
        container: Kind = "list" if isinstance(following, int) else "object"
        # A scalar with no value was only a guess from its name, which a longer path corrects.
        was_guessed = (
            place.shape and place.kind == "string" and place.shape.value is None and name not in ("id", "name")
        )
        if place.shape is None or (was_guessed and following is not None):
            changed |= change_kind(place, container if following is not None else kind or guess_kind(name))
        owner = place.shape or owner
    return changed


def _own_spelling(owner: AnswerShape, step: Step) -> Step:
    """Return the owner's spelling of a field, since an error may say `userName` for `user_name`."""
    if isinstance(step, int) or owner.get(step):
        return step
    similar = (
        key for key, member in owner.all_members.items() if member.learnt and words_of(str(key)) == words_of(step)
    )
    return next(similar, step)


def _singular(name: str) -> str:
    return "".join(words_of(name)).removesuffix("s")
