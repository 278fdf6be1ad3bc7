r"""Rewrite a JavaScript regular expression for the validator's engine.

JSON Schema's patterns are JavaScript's, and that language accepts much that other engines refuse (ECMA-262, Annex B):
`[\w-.]`, `[^]`, a `{` that starts no quantifier, or a backslash before any character.
"""

import re
from collections.abc import Iterator

_ESCAPE = r"""\\(?: [pP]\{[^}]+\} | u\{[0-9a-fA-F]{1,5}\} | u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}
    | u[0-9a-fA-F]{4} | x[0-9a-fA-F]{2} | c[a-zA-Z] | [0-3][0-7]{0,2} | [4-7][0-7]? | . )"""
_CLASS_ITEM = re.compile(rf"{_ESCAPE} | .", re.VERBOSE | re.DOTALL)
_TOKEN = re.compile(
    rf"""(?P<set> \[ (?: \\. | [^]\\] )* \] )
    | (?P<syntax> \(\? (?: [:=!] | <[=!] | P?<\w+> | [ims]+[:)] ) | \{{\d+(?:,\d*)?\}} | \\k<\w+> | \\[bBAZ]
        | [()|^$*+?[] | \\\Z )
    | {_ESCAPE} | .""",
    re.VERBOSE | re.DOTALL,
)
_SHORTHANDS = {
    r"\d": "0-9",
    r"\D": r"\x{0}-\x{2f}\x{3a}-\x{10ffff}",
    r"\w": "0-9A-Za-z_",
    r"\W": r"\x{0}-\x{2f}\x{3a}-\x{40}\x{5b}-\x{5e}\x{60}\x{7b}-\x{10ffff}",
    r"\s": r"\p{White_Space}\x{feff}",
    r"\S": r"\P{White_Space}",
}
_CONTROLS = {"b": 8, "t": 9, "n": 10, "v": 11, "f": 12, "r": 13}
_ANYTHING = r"\x{0}-\x{10ffff}"
_BEYOND_16_BITS = r"\x{10000}-\x{10ffff}"
_SURROGATES = range(0xD800, 0xE000)


def translate_pattern(pattern: str) -> str:
    """Return a pattern with the same meaning in the validator's syntax. One that is malformed stays malformed."""
    tokens = list(_TOKEN.finditer(pattern))
    groups = filter(None, (re.fullmatch(r"\((?:\?P?(<\w+>))?", token[0]) for token in tokens))
    numbered: dict[str, str] = {}  # The engine cannot mix names and numbers, so all groups get numbers.
    for number, group in enumerate(groups, 1):
        numbered |= {group[0]: "("} | dict.fromkeys((rf"\{number}", rf"\k{group[1]}"), rf"(?:\{number})")
    return "".join(numbered.get(token[0]) or _translate_token(token) for token in tokens)


def _translate_token(token: re.Match[str]) -> str:
    if token["syntax"]:
        return token[0]
    if token["set"]:
        is_negated = token[0].startswith("[^")
        members = "".join(_translate_members(_CLASS_ITEM.findall(token[0][1 + is_negated : -1])))
        return f"[{'^' * is_negated}{members}]" if members else f"[{'^' * (not is_negated)}{_ANYTHING}]"
    if token[0] == ".":
        return r"[^\n\r\x{2028}\x{2029}]"
    return f"[{named}]" if (named := _named_set(token[0])) else _literal(_code_point(token[0]))


def _translate_members(items: list[str]) -> Iterator[str]:
    """Translate the inside of a character class. A hyphen beside a set such as `\\w` is just a hyphen."""
    while items:
        size = 3 if len(items) > 2 and items[1] == "-" else 1
        members, items = items[:size], items[size:]
        if size == 3 and not any(map(_named_set, members)):
            yield _range(_code_point(members[0]), _code_point(members[2]))
        else:
            yield from (_named_set(item) or _range(_code_point(item), _code_point(item)) for item in members)


def _named_set(item: str) -> str | None:
    return item if item.startswith((r"\p{", r"\P{")) else _SHORTHANDS.get(item)


def _code_point(item: str) -> int:
    if len(item) == 1:
        return ord(item)
    letter, rest = item[1], item[2:]
    if letter in "01234567":
        return int(item[1:], 8)
    if not rest:
        return _CONTROLS.get(letter, ord(letter))
    if letter == "c":
        return ord(rest) % 32
    if "\\" in rest:
        return ord(bytes.fromhex(rest.replace(r"\u", "")).decode("utf-16-be"))
    return int(rest.strip("{}"), 16)


def _range(first: int, last: int) -> str:
    """Write a range. JavaScript sees a character beyond 16 bits as two surrogates, so those stand for all such."""
    if first > last or last < _SURROGATES.start or first >= _SURROGATES.stop:
        return f"{_literal(first)}-{_literal(last)}"
    parts = (first, _SURROGATES.start - 1), (_SURROGATES.stop, last)
    return "".join(_range(*part) for part in parts if part[0] <= part[1]) + _BEYOND_16_BITS


def _literal(code_point: int) -> str:
    return f"[{_BEYOND_16_BITS}]" if code_point in _SURROGATES else rf"\x{{{code_point:x}}}"
