"""Find a value in a reply by the word before it, whether the reply is JSON or prose."""

import re


def labelled(text: str, label: str) -> list[str]:
    """Return the values that follow a label. `id: a1`, `"id": "a1"` and `id=a1` all give "a1" for the label "id"."""
    return re.findall(rf"""(?<![\w-]){re.escape(label)}[\s"'`*:=#\\[(]{{1,12}}(\w(?:[\w.-]*\w)?)""", text)
