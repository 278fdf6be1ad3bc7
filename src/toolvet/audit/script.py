"""Scripts: lists of calls that can be made again from fresh state.

A server may generate an id that differs in each run. A later call then holds the reference `${2.id}` in its place:
the value that follows the word "id" in the second call's reply. `${2.id.1}` is the next such value.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from toolvet.audit.evidence.history import Window
from toolvet.config.variables import escape_variables
from toolvet.core.conditions.labels import labelled
from toolvet.core.wire import Json, map_strings

REFERENCE = re.compile(r"\$\{(\d{1,4})\.([A-Za-z_][\w-]*)(?:\.(\d{1,4}))?\}")

_GENERATED_ID = re.compile(r"(?=.*\d)\w[\w.-]{4,}\w|(?=.*[a-z][A-Z].*[A-Z])[\w-]{8,}")
_LAST_WORD = re.compile(r"([A-Za-z_][\w-]*)\W{1,12}$")


class ScriptCall(NamedTuple):
    tool: str
    arguments: Json


def build_script(windows: Iterable[Window]) -> list[ScriptCall]:
    """Return the calls of these windows, with generated ids replaced by references to earlier replies."""
    calls = [window for window in windows if window.is_call]
    return [
        ScriptCall(
            str(window.tool), map_strings(window.closed.arguments, partial(_to_reference, earlier=calls[:index]))
        )
        for index, window in enumerate(calls)
    ]


def resolve_references(arguments: Json, replies: Sequence[str]) -> Json:
    """Fill in the references in the arguments. One that matches nothing in its reply stays, so the call will fail."""

    def value(found: re.Match[str]) -> str:
        step, nth = int(found[1]), int(found[3] or 0)
        values = labelled(replies[step - 1], found[2]) if 0 < step <= len(replies) else []
        return values[nth] if nth < len(values) else found[0]

    filled: Json = map_strings(arguments, lambda text: REFERENCE.sub(value, text))
    return filled


def make_portable(arguments: Json, variables: Mapping[str, str]) -> Json:
    """Replace this machine's folders with variables such as `${workspace}`, which `config.expand` fills in again."""

    def insert_variables(text: str) -> str:
        text = text if REFERENCE.fullmatch(text) else escape_variables(text)
        for name, folder in variables.items():
            text = re.sub(rf"(?<![\w.}}-]){re.escape(folder)}(?![\w.-])", f"${{{name}}}", text)
        return text

    changed: Json = map_strings(arguments, insert_variables)
    return changed


def _to_reference(text: str, earlier: Sequence[Window]) -> str:
    """Return a reference to the earlier reply that generated this text, or else the text itself."""
    if len(text) > 200 or not _GENERATED_ID.fullmatch(text):
        return text
    for step, window in enumerate(earlier, 1):
        if text in window.argument_strings:  # The value came from our arguments, so the server did not generate it.
            break
        reply = window.reply.text if window.reply else ""
        position = reply.find(text)
        label = _LAST_WORD.search(reply[max(position - 60, 0) : position]) if position > 0 else None
        if label and text in (values := labelled(reply, label[1])):
            return f"${{{step}.{label[1]}{f'.{nth}' if (nth := values.index(text)) else ''}}}"
    return text
