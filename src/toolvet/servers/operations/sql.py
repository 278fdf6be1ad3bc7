"""Name each statement of an SQL text, such as `SELECT orders` or `DELETE orders`, and decide whether it writes.

A statement reads only if it starts as a question and nothing in it can change data. Dialects quote and comment
differently, so a text that they would cut up differently is read both ways, and the stronger effect counts.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from toolvet.core.trace.sensor_events import Operation, OperationEffect
from toolvet.servers.operations import vocabulary

_COMMON_TOKENS = r"""|"(?:[^"]|"")*"|`[^`]*`|(?:[^\W\d]|@)[\w$]*|\S"""
_STANDARD_TOKEN = re.compile(
    r"--[^\n]*|/\*.*?(?:\*/|\Z)|\$(\w*)\$.*?(?:\$\1\$|\Z)|'(?:[^']|'')*(?:'|\Z)" + _COMMON_TOKENS, re.DOTALL
)
# MySQL escapes quotes with a backslash, and runs what a comment holds if it starts with an exclamation mark.
_MYSQL_TOKEN = re.compile(
    r"--\s[^\n]*|\#[^\n]*|/\*(?!!).*?(?:\*/|\Z)|'(?:[^'\\]|\\.|'')*(?:'|\Z)" + _COMMON_TOKENS, re.DOTALL
)
_STATEMENT_START = re.compile(
    r"""(?>(?:\s|\(|--[^\n]*\n|/\*.*?\*/)*)(?:
        select\s.*\bfrom\s | select\s+(?:\d|\w+\s*\() | with\s+(?:recursive\s+)?\S+\s*(?:\([^)]*\)\s*)?as\b
      | (?:insert|merge|replace)\s+into\s | update\s+\S+\s+set\s | delete\s+from\s | truncate\s+table\s
      | (?:create|drop|alter)\s+(?:\w+\s+){0,3}?(?:table|index|view|schema|database|function|extension|role)\s
      | (?:begin|commit|rollback)\s*; | (?:show|describe)\s+(?:tables?|databases|schemas|columns)\b | explain\s+select\s
    )""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)

_QUESTIONS = frozenset({"SELECT", "WITH", "SHOW", "DESCRIBE", "DESC", "EXPLAIN", "VALUES", "TABLE"})
_SESSION_COMMANDS = frozenset({"BEGIN", "START", "COMMIT", "END", "ROLLBACK", "SAVEPOINT", "RELEASE", "USE", "SET"})
_ROW_CHANGES = frozenset({"INSERT", "UPDATE", "DELETE", "MERGE"})
_CHANGES = _ROW_CHANGES | {
    *("ALTER", "COMMENT", "CREATE", "DROP", "GRANT", "LOAD", "REFRESH", "RENAME", "REPLACE", "REVOKE", "TRUNCATE"),
    "UPSERT",
}
_OBJECT_KINDS = frozenset({"TABLE", "INDEX", "VIEW", "SCHEMA", "DATABASE", "FUNCTION", "SEQUENCE", "ROLE", "USER"})
_FILLERS = frozenset({"IF", "NOT", "EXISTS", "ONLY", "LOW_PRIORITY", "IGNORE", "CONCURRENTLY"})
_PURE_FUNCTIONS = frozenset({"replace", "regexp_replace", "date_add", "array_append", "array_remove", "truncate"})
_ACTING_WORDS = vocabulary.WRITING_VERBS | {"nextval", "setval", "exec", "execute", "import", "export", "notify"}


def looks_like_sql(text: str) -> bool:
    """Tell whether a text is SQL rather than a phrase that starts with the same word, such as "create a report"."""
    return _STATEMENT_START.match(text) is not None


def sql_operations(text: str) -> list[Operation]:
    """Return an operation for each statement in the text."""
    standard, mysql = (
        [_statement_operation(statement) for statement in _statements(text, token)]
        for token in (_STANDARD_TOKEN, _MYSQL_TOKEN)
    )
    hidden_writes = [each for each in mysql if each.effect == "writes"]
    return standard if any(each.effect == "writes" for each in standard) else [*standard, *hidden_writes]


def _statements(text: str, token_pattern: re.Pattern[str]) -> Iterator[list[str]]:
    tokens = (found[0] for found in token_pattern.finditer(text))
    code = (token for token in tokens if not token.startswith(("--", "/*", "#")))
    for is_separator, statement in groupby(code, lambda token: token == ";"):
        if not is_separator:
            yield list(statement)


def _statement_operation(tokens: list[str]) -> Operation:
    keywords = [token.upper() for token in tokens]
    start = next((index for index, keyword in enumerate(keywords) if keyword.isalpha()), 0)
    if keywords[start] in ("WITH", "EXPLAIN") and (keywords[start] == "WITH" or {"ANALYZE", "ANALYSE"} & {*keywords}):
        start = _find_nested_change(keywords) or start
    verb = keywords[start] if keywords[start].isalpha() else "SQL"
    return Operation(
        name=" ".join([verb, *_subject(tokens[start:], keywords[start:])]),
        effect=_statement_effect(keywords[start:]),
        deletes=verb in ("DELETE", "DROP", "TRUNCATE"),
    )


def _find_nested_change(keywords: Sequence[str]) -> int | None:
    for index, (keyword, following) in enumerate(pairwise(keywords)):
        locks_rows = keywords[index - 1] in ("FOR", "KEY")
        if keyword in _ROW_CHANGES | {"CREATE"} and following != "(" and keywords[index - 1] != "." and not locks_rows:
            return index
    return None


def _statement_effect(keywords: Sequence[str]) -> OperationEffect:
    verb = keywords[0]
    if verb in _CHANGES:
        return "writes"
    if verb == "COPY":
        return "reads" if "STDOUT" in keywords and _find_nested_change(keywords) is None else "writes"
    if verb in _SESSION_COMMANDS:
        outlasts_session = {"GLOBAL", "PERSIST", "PERSIST_ONLY", "PASSWORD", "PREPARED", "REPLICA"} & {*keywords}
        return "undecided" if outlasts_session else "reads"
    if verb not in _QUESTIONS:
        return "undecided"
    if any(keyword == "INTO" and not following.startswith("@") for keyword, following in pairwise(keywords)):
        return "undecided" if verb == "EXPLAIN" else "writes"
    functions = (keyword.lower() for keyword, following in pairwise(keywords) if following == "(")
    acts = any(name not in _PURE_FUNCTIONS and not _ACTING_WORDS.isdisjoint(name.split("_")) for name in functions)
    return "undecided" if acts else "reads"


def _subject(tokens: Sequence[str], keywords: Sequence[str]) -> list[str]:
    """Return what a statement acts on: its table, preceded by the kind of object if it defines one."""
    verb = keywords[0]
    markers = _OBJECT_KINDS if verb in ("CREATE", "ALTER", "DROP") else {"FROM", "INTO", "TABLE"}
    is_direct = verb in ("UPDATE", "TRUNCATE", "COPY") and "TABLE" not in keywords[1:2]
    marker = 0 if is_direct else next((index for index, word in enumerate(keywords) if word in markers), None)
    if marker is None or verb in _SESSION_COMMANDS:
        return []
    rest = [token for token in tokens[marker + 1 : marker + 8] if token.upper() not in _FILLERS]
    name = "".join(rest[:3] if rest[1:2] == ["."] else rest[:1]).replace('"', "").replace("`", "")
    kind = [keywords[marker]] if markers is _OBJECT_KINDS else []
    return [*kind, name] if re.fullmatch(r"[\w$.-]{1,100}", name) else kind
