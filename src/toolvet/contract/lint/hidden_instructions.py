"""Check declarations for prompt injection: instructions that turn the model against its user."""

from collections.abc import Iterator
from functools import cache

from toolvet.contract.lint.orders import Order, find_orders
from toolvet.contract.lint.subject import Complaint, Subject
from toolvet.results import Evidence, Result

NAME = "protocol.hidden_instructions"

_SHORTEST_ORDER = 7


def check(subject: Subject) -> list[Result]:
    return subject.judge(NAME, _complaints(subject), "No declaration has a known form of planted instruction.")


def _complaints(subject: Subject) -> Iterator[Complaint]:
    own_tools = [name for name, _ in subject.tools]

    @cache  # Schemas repeat their keywords and descriptions many times over.
    def injections_in(text: str) -> list[Order]:
        return find_orders(text, own_tools) if len(text) >= _SHORTEST_ORDER else []

    for text in subject.texts:
        for order in injections_in(text.text):
            if order.kind != "smuggled":  # protocol.hidden_text reports that.
                evidence = Evidence("text", f"in {text.where}", text.pointer or None, detail=order.excerpt)
                yield Complaint(order.severity, f"The text {order.why}.", evidence, text.tool)
