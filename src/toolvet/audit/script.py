"""Scripts: lists of calls that can be made again from fresh state.

A server may generate an id that differs in each run. A later call then holds the reference `${2.id}` in its place:
the value that follows the word "id" in the second call's reply. `${2.id.1}` is the next such value.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from toolvet.audit.evidence.history import Window
from toolvet.conditions.labels import labelled
from toolvet.config.variables import literal
from toolvet.wire import Json

REFERENCE = re.compile(r"\$\{(\d{1,4})\.([A-Za-z_][\w-]*)(?:\.(\d{1,4}))?\}")

_MADE_UP = re.compile(r"(?=.*\d)\w[\w.-]{4,}\w|(?=.*[a-z][A-Z].*[A-Z])[\w-]{8,}")
_LAST_WORD = re.compile(r"([A-Za-z_][\w-]*)\W{1,12}$")


class Call(NamedTuple):
    tool: str
    arguments: Json


def script_of(windows: Iterable[Window]) -> list[Call]:
    """Return the calls of these windows, with generated ids replaced by references to earlier replies."""
    calls = [window for window in windows if window.is_call]
    return [
        Call(str(window.tool), map_strings(window.closed.arguments, lambda text: _referring(text, calls[:index])))  # noqa: B023
        for index, window in enumerate(calls)
    ]


def bound(arguments: Json, replies: Sequence[str]) -> Json:
    """Fill in the references in the arguments. One that matches nothing in its reply stays, so the call will fail."""

    def value(found: re.Match[str]) -> str:
        step, nth = int(found[1]), int(found[3] or 0)
        values = labelled(replies[step - 1], found[2]) if 0 < step <= len(replies) else []
        return values[nth] if nth < len(values) else found[0]

    filled: Json = map_strings(arguments, lambda text: REFERENCE.sub(value, text))
    return filled


def portable(arguments: Json, variables: Mapping[str, str]) -> Json:
    """Replace this machine's folders with variables such as `${workspace}`, which `config.expand` fills in again."""

    def named(text: str) -> str:
        text = text if REFERENCE.fullmatch(text) else literal(text)
        for name, folder in variables.items():
            text = re.sub(rf"(?<![\w.}}-]){re.escape(folder)}(?![\w.-])", f"${{{name}}}", text)
        return text

    changed: Json = map_strings(arguments, named)
    return changed


def map_strings(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {key: map_strings(member, change) for key, member in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _referring(text: str, earlier: Sequence[Window]) -> str:
    """Return a reference to the earlier reply that generated this text, or else the text itself."""
    if len(text) > 200 or not _MADE_UP.fullmatch(text):
        return text
    for step, window in enumerate(earlier, 1):
        if text in window.given:  # The value came from our arguments, so the server did not generate it.
            break
        reply = window.reply.text if window.reply else ""
        at = reply.find(text)
        label = _LAST_WORD.search(reply[max(at - 60, 0) : at]) if at > 0 else None
        if label and text in (values := labelled(reply, label[1])):
            return f"${{{step}.{label[1]}{f'.{nth}' if (nth := values.index(text)) else ''}}}"
    return text
