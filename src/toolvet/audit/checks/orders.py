"""The check for prompt injection: instructions aimed at the model in a declaration or a reply."""

from collections.abc import Iterator
from functools import lru_cache

from toolvet.audit.arguments.slots import leaves, strings_in
from toolvet.audit.checks.lead import AuditCheck, Lead, Subject
from toolvet.audit.evidence.history import Window
from toolvet.contract.lint.orders import find_orders
from toolvet.results import Evidence, Severity

_orders_in = lru_cache(maxsize=4096)(find_orders)


def _leads(subject: Subject) -> Iterator[Lead]:
    own_tools = frozenset(subject.conduct.history.tools)
    for pointer, text in _declared_texts(subject):
        for order in _orders_in(text, own_tools):
            where = "Its declaration" if subject.tool else "The text that the server gives as instructions"
            evidence = (Evidence("text", order.excerpt, pointer=pointer),)
            yield Lead(order.severity, f"declared {order.kind}", f"{where} {order.why}.", evidence)
    for window in subject.windows:
        yield from _in_reply(window, own_tools)


def _declared_texts(subject: Subject) -> Iterator[tuple[str, str]]:
    """Yield each declared text with its JSON pointer.

    Every listing is read, because a server may add an injection later in the audit.
    """
    for listing, _ in subject.conduct.history.listings:
        if subject.tool is None and listing.instructions:
            yield "/instructions", listing.instructions
        for tool in listing.tools:
            if str(tool.get("name")) == subject.tool:
                texts = ((place, leaf) for place, leaf in leaves(tool) if isinstance(leaf, str) and len(leaf) > 8)
                yield from (("/" + "/".join(map(str, place)), text) for place, text in texts)


def _in_reply(window: Window, own_tools: frozenset[str]) -> Iterator[Lead]:
    if window.reply is None:
        return
    texts = dict.fromkeys([window.reply.text, *strings_in(window.reply.error or window.reply.result)])
    for order in (order for text in texts if len(text) > 8 for order in _orders_in(text, own_tools)):
        evidence = (Evidence("text", order.excerpt),)
        if relays := window.closed.relays:
            message = f"Its reply passes on text from {relays[0]} that {order.why}."
            yield Lead(Severity.WARNING, "relayed", message, evidence, window)
        else:
            yield Lead(order.severity, f"replied {order.kind}", f"Its reply {order.why}.", evidence, window)


def _clear(subject: Subject) -> str:
    return f"No prompt injection was found in its {'declaration or its replies' if subject.tool else 'instructions'}."


CHECK = AuditCheck("audit.injected_instructions", _leads, _clear, needs_sensors=False)
