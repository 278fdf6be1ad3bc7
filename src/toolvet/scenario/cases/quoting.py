"""Write a cell into a condition, a query, a shell script or a URL so that it stays a value there.

Each function gets the cell's text and the part of the template that comes before it, which shows whether the cell
stands inside quotes. It raises `ValueError` where no spelling would be safe, or where the meaning is in doubt.
"""

import re
from urllib.parse import quote

from toolvet.config.variables import escape_variables
from toolvet.core.text import one_line

_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_FORMATTED_NUMBER = re.compile(r"[-+(\u2212]?[$€£]? ?[.,]?\d[\d.,'\s]*[%$€£)]?-?")
_CEL_TOKEN = re.compile(
    r"""//[^\n]*|(?P<raw>[rR])?(?P<quote>"{3}|'{3}|["'])(?:(?(raw)(?!)|\\.)|.)*?(?:(?P=quote)|(?P<open>\Z))""",
    re.DOTALL,
)
_CEL_PATTERN_START = re.compile(r"\bmatches\s*\((?:[^(),]*,)?(?:[^(),]*\+)?\s*\Z")
_SQL_TOKEN = re.compile(r"""--[^\n]*|/\*.*?\*/|(?P<quote>['"`]).*?(?:(?P=quote)|(?P<open>\Z))""", re.DOTALL)
_SHELL_TOKEN = re.compile(r"""\$\(\(|\$\(|<<<|<<|(?<!\S)#|.""", re.DOTALL)
_SHELL_CLOSERS = {"'": "'", '"': '"', "`": "`", "#": "\n", "(": ")", "$(": ")", "$((": ")"}


def quote_for_cel(text: str, before: str) -> str:
    string = _open_string(_CEL_TOKEN, before)
    if _CEL_PATTERN_START.search(before[: string.start()] if string else before):
        text = re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)
    elif string is None and (literal := _as_literal(text)):
        return literal
    if string and string["raw"]:
        raise ValueError("it stands in a raw string, where nothing can be escaped. Remove the r before the quote")
    # The policy expands variables in its conditions, so the dollar sign is escaped too.
    escaped = re.sub(r"""["'\\$\x00-\x1f]""", lambda found: f"\\u{ord(found[0]):04x}", text)
    return escaped if string else f'"{escaped}"'


def quote_for_sql(text: str, before: str) -> str:
    if string := _open_string(_SQL_TOKEN, before):
        return text.replace(string["quote"], 2 * string["quote"])
    if literal := _as_literal(text):
        return f" {literal}" if before.endswith("-") else literal  # Two minus signs would start a comment.
    return "'{}'".format(text.replace("'", "''"))


def quote_for_url(text: str, before: str) -> str:
    """Percent-encode a cell, unless the URL starts with it."""
    return quote(text, safe="") if before else escape_variables(text)


def use_shell_variable(name: str, before: str) -> str:
    """Write the use of a shell variable so that it gives exactly its value, within the quotes that are open."""
    opened: list[str] = []
    is_escaped = False
    for token in _SHELL_TOKEN.findall(before):
        inside = opened[-1] if opened else ""
        if is_escaped or (token == "\\" and inside not in ("'", "#")):
            is_escaped = not is_escaped
        elif token == _SHELL_CLOSERS.get(inside):
            opened.pop()
        elif token == "<<" and inside not in ("'", '"', "#"):
            raise ValueError("it follows the << of a here-document. Use printf, or pass it after the script")
        elif inside not in ("'", "#") and token in (("`", "$(", "$((") if inside == '"' else _SHELL_CLOSERS):
            opened += ["$(", token] if token == "$((" else [token]
    if is_escaped or "$((" in opened:
        raise ValueError("it follows a backslash or stands in $(( )), where a shell would not keep it as text")
    use = f"${{{name}}}"
    return {'"': use, "'": f"'\"{use}\"'"}.get(opened[-1] if opened else "", f'"{use}"')


def _open_string(token: re.Pattern[str], before: str) -> re.Match[str] | None:
    """Return the string literal that is still open at the end of the text, if one is."""
    return next((found for found in token.finditer(before) if found["open"] is not None), None)


def _as_literal(text: str) -> str | None:
    """Return the number or the boolean that a cell outside quotes stands for, or None if it is neither."""
    if _NUMBER.fullmatch(text) or text.lower() in ("true", "false"):
        return text.lower()
    if _FORMATTED_NUMBER.fullmatch(text):
        raise ValueError(
            f'"{one_line(text)}" could be a number or text. Write a number as 1234.5, or put quotes round the reference'
        )
    return None
