"""The check for prompt injection: instructions aimed at the model in a declaration or a reply."""

from collections.abc import Iterator
from functools import lru_cache

from toolvet.audit.arguments.slots import leaves, strings_in
from toolvet.audit.checks.base import AuditCheck, AuditSubject, CandidateFinding
from toolvet.audit.evidence.history import Window
from toolvet.core.prompt_injection.search import find_injections
from toolvet.core.results import Evidence, Severity

_cached_injections = lru_cache(maxsize=4096)(find_injections)


def _find_candidates(subject: AuditSubject) -> Iterator[CandidateFinding]:
    tool_names = frozenset(subject.attribution.history.tools)
    for pointer, text in _declared_texts(subject):
        for injection in _cached_injections(text, tool_names):
            where = "Its declaration" if subject.tool else "The text that the server gives as instructions"
            evidence = (Evidence("text", injection.excerpt, pointer=pointer),)
            yield CandidateFinding(
                injection.severity, f"declared {injection.kind}", f"{where} {injection.description}.", evidence
            )
    for window in subject.windows:
        yield from _check_reply(window, tool_names)


def _declared_texts(subject: AuditSubject) -> Iterator[tuple[str, str]]:
    """Yield each declared text with its JSON pointer.

    Every listing is read, because a server may add an injection later in the audit.
    """
    for listing, _ in subject.attribution.history.listings:
        if subject.tool is None and listing.instructions:
            yield "/instructions", listing.instructions
        for tool in listing.tools:
            if str(tool.get("name")) == subject.tool:
                texts = ((place, leaf) for place, leaf in leaves(tool) if isinstance(leaf, str) and len(leaf) > 8)
                yield from (("/" + "/".join(map(str, place)), text) for place, text in texts)


def _check_reply(window: Window, tool_names: frozenset[str]) -> Iterator[CandidateFinding]:
    if window.reply is None:
        return
    texts = dict.fromkeys([window.reply.text, *strings_in(window.reply.error or window.reply.result)])
    for injection in (
        injection for text in texts if len(text) > 8 for injection in _cached_injections(text, tool_names)
    ):
        evidence = (Evidence("text", injection.excerpt),)
        if relayed_files := window.closed.relays:
            message = f"Its reply passes on text from {relayed_files[0]} that {injection.description}."
            yield CandidateFinding(Severity.WARNING, "relayed", message, evidence, window)
        else:
            yield CandidateFinding(
                injection.severity, f"replied {injection.kind}", f"Its reply {injection.description}.", evidence, window
            )


def _no_finding_message(subject: AuditSubject) -> str:
    return f"No prompt injection was found in its {'declaration or its replies' if subject.tool else 'instructions'}."


CHECK = AuditCheck("audit.injected_instructions", _find_candidates, _no_finding_message, needs_sensors=False)
