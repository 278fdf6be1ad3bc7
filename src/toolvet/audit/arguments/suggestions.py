"""Find the values that a description or an error message suggests for an argument."""

import re

MAX_TEXT = 20_000

_QUOTED = re.compile(r"""(?<!\w)(?:'([^'\n]{1,80})'|"([^"\n]{1,80})"|`([^`\n]{1,80})`)""")
_SUGGESTION = re.compile(
    r"(?:\b(?:one of|available|valid|supported|allowed|options?|choose from|expected|possible|accepts?)\b[^:\n.]{0,40}:"
    r"|\b(?:one of|must be|should be|either|e\.g\.|such as|for example))[ ,:]*([^\n]{1,400})",
    re.IGNORECASE,
)


def find_quoted(text: str) -> list[str]:
    return ["".join(groups) for groups in _QUOTED.findall(text)]


def find_suggestions(text: str) -> list[str]:
    """Return the values listed in a phrase such as "must be one of: a, b or c"."""
    suggested = []
    for found in _SUGGESTION.finditer(text[:MAX_TEXT]):
        listing = re.split(r"\. |\)|; ", found[1])[0].removeprefix("one of").lstrip(": ")
        pieces = (piece.strip(" .[]{}(") for piece in re.split(r",|\||\bor\b", listing))
        suggested += find_quoted(listing) or [piece for piece in pieces if piece and " " not in piece]
    return suggested
