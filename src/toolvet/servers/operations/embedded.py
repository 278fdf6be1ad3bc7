"""Find the statements that an HTTP request carries, which can make a write of a path such as `POST /query`."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from toolvet.core.trace.sensor_events import Operation, OperationEffect
from toolvet.servers.operations import vocabulary
from toolvet.servers.operations.actions import combined_effect
from toolvet.servers.operations.bodies import leaves
from toolvet.servers.operations.sql import looks_like_sql, sql_operations
from toolvet.servers.operations.vocabulary import words_of

_STATEMENT_FIELDS = frozenset({"sql", "statement", "stmt", "cypher"})
_QUERY_FIELDS = frozenset({"query", "queries", "q", ""})
_DATABASE_WORDS = frozenset({"sql", "database", "db"})
_WRITING_STAGES = frozenset({"$out", "$merge"})
# Query languages that we cannot parse still use these words, in capitals or at the start of a statement.
_KEYWORDS = "ALTER|CALL|CREATE|DELETE|DROP|GRANT|INSERT|MERGE|REMOVE|REVOKE|SET|TRUNCATE|UPDATE|UPSERT"
_MAY_WRITE = re.compile(rf"\b(?:{_KEYWORDS})\b|(?:^|[;)])\s*(?i:{_KEYWORDS}|mutation)\b")
_ACTING_SWITCHES = vocabulary.DELETING_VERBS | {"create", "save", "update", "upsert", "write"}


def with_embedded_statements(operation: Operation, content: Any, is_fetch: bool) -> Operation:
    """Return the operation with the effect of the statements in `content`, which holds its query and its body.

    A path that says that it writes is not overruled: `POST /reports` may store a query that only reads.
    """
    if operation.effect == "writes":
        return operation
    statements = list(_find_statements(content, set(words_of(operation.name))))
    effects = [statement.effect for statement in statements]
    if any(_is_acting_switch(name, values) for name, values in operation.fields.items()):
        effects.append("undecided")
    if not effects:
        return operation
    # Only the service knows whether it runs a writing statement that comes by GET, or that is marked as read-only.
    is_marked = any(
        words_of(name)[-2:] == ("read", "only") and values == ("true",) for name, values in operation.fields.items()
    )
    if (effect := combined_effect(effects)) == "writes" and (is_marked or is_fetch):
        return replace(operation, effect="undecided")
    return replace(operation, effect=effect, deletes=any(statement.deletes for statement in statements))


def _find_statements(content: Any, path_words: set[str]) -> Iterator[Operation]:
    for name, text in leaves(content):
        field = name.rpartition(".")[2].lower()
        if not _WRITING_STAGES.isdisjoint(name.split(".")):
            yield _unnamed("writes")
        elif "search" in path_words or field not in _STATEMENT_FIELDS | _QUERY_FIELDS or not text:
            continue  # What is searched for may be any text.
        elif looks_like_sql(text):
            yield from sql_operations(text)
        elif _may_be_statement(field, text, path_words):
            yield _unnamed("undecided")


def _may_be_statement(field: str, text: str, path_words: set[str]) -> bool:
    if field in _STATEMENT_FIELDS or (field == "query" and path_words & _DATABASE_WORDS):
        return True
    return "query" in path_words and _MAY_WRITE.search(text) is not None


def _is_acting_switch(name: str, values: tuple[str, ...]) -> bool:
    """Tell whether a field asks for more than an answer, as `"save": true` does in a search."""
    words = words_of(name) or ("",)
    is_on = "." not in name and values == ("true",)
    return is_on and words[0] in _ACTING_SWITCHES and words[-1] not in vocabulary.REPORT_NOUNS


def _unnamed(effect: OperationEffect) -> Operation:
    return Operation(name="statement", effect=effect)
