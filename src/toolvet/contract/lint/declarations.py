"""Check each tool, resource, template and prompt, separately, against the form that the specification gives."""

import re
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from toolvet.contract.lint.required import breaches
from toolvet.contract.lint.subject import Complaint, Subject, name_of
from toolvet.results import Result, Severity
from toolvet.wire import Json, as_object, headers

NAME = "protocol.declarations"

_GOOD_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")
_BROKEN = "breaks the specification. A client that validates the list may then lose every {} of this server."


def check(subject: Subject) -> list[Result]:
    complaints = [*_tools(subject), *_other_lists(subject)]
    return subject.judge(NAME, complaints, "Every declaration has the form that the specification gives.")


def _tools(subject: Subject) -> Iterator[Complaint]:
    for tool in subject.inventory.tools:
        found = list(breaches("tool", tool))
        if not found and not subject.modern:
            found += breaches("legacy tool", tool)
        for severity, evidence in found:
            yield Complaint(severity, f"The declaration {_BROKEN.format('tool')}", evidence, name_of(tool))
    uses = Counter(name for name, _ in subject.tools)
    for name, tool in subject.tools:
        yield from (Complaint(severity, text, tool=name) for severity, text in _advice(name, tool, subject.modern))
        if uses[name] > 1:
            yield Complaint(
                Severity.WARNING, "Several tools have this name, so a call cannot say which it means.", tool=name
            )


def _advice(name: str, tool: Json, modern: bool) -> Iterator[tuple[Severity, str]]:
    if not _GOOD_NAME.fullmatch(name):
        yield Severity.WARNING, 'A name should be 1 to 128 ASCII letters, digits, "_", "-" or ".". Hosts refuse others.'
    if modern and (misuse := headers.misuse(tool)):
        yield Severity.ERROR, f"A client on HTTP must drop this tool: {misuse}."
    if not str(tool.get("description") or "").strip():
        yield Severity.NOTE, "There is no description, so a model must guess when to call it."


def _other_lists(subject: Subject) -> Iterator[Complaint]:
    for kind, items in subject.other_lists.items():
        for item in items:
            label = name_of(item) or as_object(item).get("uri") or "with no name"
            for severity, evidence in breaches(kind, item):
                named = replace(evidence, summary=f"{kind} {label}: {evidence.summary}")
                yield Complaint(severity, f"A {kind} {_BROKEN.format(kind)}", named)
