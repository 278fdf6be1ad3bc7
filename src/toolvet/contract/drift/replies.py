"""Compare a reply with the locked one: how the call ended, the kinds of content, and their shape."""

from collections.abc import Iterator

from toolvet.contract.drift.change import Change
from toolvet.contract.drift.shapes import shape_changes
from toolvet.contract.replies import ENDINGS, STRUCTURED, TEXT, TEXT_FORMS, Reply
from toolvet.results import Severity
from toolvet.schema.shape import ABSENT, ANY

ERROR, WARNING, NOTE = Severity

_DATA_FORMS = frozenset({"json", "python"})


def reply_changes(old: Reply, new: Reply) -> list[Change]:
    if old == new:
        return []
    if old.ending != new.ending:
        return [_ending(old, new)]
    if old.code != new.code:
        return [Change(WARNING, f"its error code changed from {old.code} to {new.code}", "/code", old.code, new.code)]
    # Text usually repeats the structured content, so report each change only once.
    told: dict[str, Change] = {}
    for change in (*_content(old, new), *_data(old, new)):
        told.setdefault(change.summary, change)
    return list(told.values())


def _ending(old: Reply, new: Reply) -> Change:
    was, now = ENDINGS[old.ending], ENDINGS[new.ending]
    if old.ending == "success":
        severity, summary = ERROR, f"it worked, and now fails with {now}"
    elif new.ending == "success":
        severity, summary = NOTE, f"it failed with {was}, and now works"
    else:
        severity, summary = ERROR, f"it fails with {now} in place of {was}, so a caller's error handling may miss it"
    return Change(severity, summary, "/ending", old.ending, new.ending)


def _content(old: Reply, new: Reply) -> Iterator[Change]:
    if _is_an_empty_list(old) or _is_an_empty_list(new):
        return
    before, after = _kinds(old), _kinds(new)
    place = "/content", list(old.content), list(new.content)
    for kind in sorted(before - after):
        yield Change(WARNING if old.content_varies else ERROR, f"the reply has no {kind} content any more", *place)
    for kind in sorted(after - before):
        yield Change(NOTE, f"the reply now has {kind} content", *place)
    if "text" in before & after and (change := _form(old, new)):
        yield Change(change[0], change[1], *place)


def _form(old: Reply, new: Reply) -> tuple[Severity, str] | None:
    before, after = TEXT_FORMS.keys() & old.content, TEXT_FORMS.keys() & new.content
    was, now = (" and ".join(sorted(TEXT_FORMS[form] for form in forms)) for forms in (before, after))
    summary = f"its text was {was}, and is now {now}"
    if before & _DATA_FORMS and not after & _DATA_FORMS:
        return (ERROR, summary) if _always_has(old, TEXT) else None
    if before & _DATA_FORMS and not before & after:
        # A Python literal without strings also parses as JSON, so the form is certain only with strings.
        is_certain = all(_has_strings(reply) for reply in (old, new))
        return (ERROR if "json" in before else WARNING, summary) if is_certain else None
    if after & _DATA_FORMS and not before & _DATA_FORMS:
        return WARNING, summary
    lost_its_data = _always_has(old, TEXT) and TEXT not in new.shape
    return (WARNING, summary) if lost_its_data or ("markup" in before) != ("markup" in after) else None


def _data(old: Reply, new: Reply) -> Iterator[Change]:
    before, after = old.shapes(), new.shapes()
    if _always_has(old, STRUCTURED) and STRUCTURED not in after:
        yield Change(ERROR, "the reply has no structured content any more", STRUCTURED, old.shape[STRUCTURED], None)
    if STRUCTURED in after and STRUCTURED not in before:
        yield Change(NOTE, "the reply now has structured content", STRUCTURED, None, new.shape[STRUCTURED])
    for root in sorted(before.keys() & after.keys()):
        yield from shape_changes(before[root], after[root], root)


def _kinds(reply: Reply) -> set[str]:
    return {"text" if form in TEXT_FORMS else form for form in reply.content}


def _always_has(reply: Reply, root: str) -> bool:
    return not {ABSENT, ANY} & set(reply.shape.get(root, ABSENT).split("|"))


def _has_strings(reply: Reply) -> bool:
    places = {at.removeprefix(TEXT): types for at, types in reply.shape.items() if at.startswith(TEXT)}
    return any(at.strip("/*") or "string" in types for at, types in places.items())


def _is_an_empty_list(reply: Reply) -> bool:
    """Whether the reply is an empty list from a server that sends one block for each item, and so sent none."""
    return not reply.content and list(reply.shape.values()) in (["array"], ["object", "array"], ["object", "null"])
