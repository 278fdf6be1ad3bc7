"""Compare a reply with the locked one: how the call ended, the kinds of content, and their shape."""

from collections.abc import Iterator

from toolvet.contract.drift.change import ContractChange
from toolvet.contract.drift.shapes import shape_changes
from toolvet.core.results import Severity
from toolvet.core.schema.shape import ABSENT, ANY
from toolvet.servers.replies import ENDING_LABELS, STRUCTURED, TEXT, TEXT_FORMS, LockedReply

ERROR, WARNING, NOTE = Severity

_DATA_FORMS = frozenset({"json", "python"})


def reply_changes(old: LockedReply, new: LockedReply) -> list[ContractChange]:
    old, new = old.judged_like(new), new.judged_like(old)
    if old == new:
        return []
    if old.ending != new.ending:
        return [_compare_endings(old, new)]
    if old.code != new.code:
        return [
            ContractChange(
                WARNING, f"its error code changed from {old.code} to {new.code}", "/code", old.code, new.code
            )
        ]
    # Text usually repeats the structured content, so report each change only once.
    by_summary: dict[str, ContractChange] = {}
    for change in (*_compare_content(old, new), *_compare_data(old, new)):
        by_summary.setdefault(change.summary, change)
    return list(by_summary.values())


def _compare_endings(old: LockedReply, new: LockedReply) -> ContractChange:
    was, now = ENDING_LABELS[old.ending], ENDING_LABELS[new.ending]
    if old.ending == "success":
        severity, summary = ERROR, f"it worked, and now fails with {now}"
    elif new.ending == "success":
        severity, summary = NOTE, f"it failed with {was}, and now works"
    else:
        severity, summary = ERROR, f"it fails with {now} in place of {was}, so a caller's error handling may miss it"
    return ContractChange(severity, summary, "/ending", old.ending, new.ending)


def _compare_content(old: LockedReply, new: LockedReply) -> Iterator[ContractChange]:
    if _is_an_empty_list(old) or _is_an_empty_list(new):
        return
    before, after = _content_kinds(old), _content_kinds(new)
    details = "/content", list(old.content), list(new.content)
    for kind in sorted(before - after):
        yield ContractChange(
            WARNING if old.content_varies else ERROR, f"the reply has no {kind} content any more", *details
        )
    for kind in sorted(after - before):
        yield ContractChange(NOTE, f"the reply now has {kind} content", *details)
    if "text" in before & after and (change := _compare_text_forms(old, new)):
        yield ContractChange(change[0], change[1], *details)


def _compare_text_forms(old: LockedReply, new: LockedReply) -> tuple[Severity, str] | None:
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


def _compare_data(old: LockedReply, new: LockedReply) -> Iterator[ContractChange]:
    before, after = old.shapes(), new.shapes()
    if _always_has(old, STRUCTURED) and STRUCTURED not in after:
        yield ContractChange(
            ERROR, "the reply has no structured content any more", STRUCTURED, old.shape[STRUCTURED], None
        )
    if STRUCTURED in after and STRUCTURED not in before:
        yield ContractChange(NOTE, "the reply now has structured content", STRUCTURED, None, new.shape[STRUCTURED])
    for root in sorted(before.keys() & after.keys()):
        yield from shape_changes(before[root], after[root], root)


def _content_kinds(reply: LockedReply) -> set[str]:
    return {"text" if form in TEXT_FORMS else form for form in reply.content}


def _always_has(reply: LockedReply, root: str) -> bool:
    return not {ABSENT, ANY} & set(reply.shape.get(root, ABSENT).split("|"))


def _has_strings(reply: LockedReply) -> bool:
    text_types = {
        pointer.removeprefix(TEXT): types for pointer, types in reply.shape.items() if pointer.startswith(TEXT)
    }
    return any(pointer.strip("/*") or "string" in types for pointer, types in text_types.items())


def _is_an_empty_list(reply: LockedReply) -> bool:
    """Whether the reply is an empty list from a server that sends one block for each item, and so sent none."""
    return not reply.content and list(reply.shape.values()) in (["array"], ["object", "array"], ["object", "null"])
