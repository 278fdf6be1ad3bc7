"""Recognise a tool whose caller chooses the operation, such as one that runs any SQL or sends any request.

The calls of an audit may all have read, and that says nothing about the next call of such a tool.
"""

import re

from toolvet.core.wire import Json, as_object
from toolvet.servers.operations.vocabulary import words_of

_STEERING_NAMES = frozenset(
    {"action", "cmd", "code", "command", "cypher", "endpoint", "graphql", "method", "mutation", "op", "operation"}
    | {"pipeline", "script", "sql", "statement"}
)
_LANGUAGES = re.compile(r"sql|graph_?ql|cypher", re.IGNORECASE)


def lets_caller_choose_operation(declaration: Json) -> bool:
    names = {words_of(name) for name in as_object(as_object(declaration.get("inputSchema")).get("properties"))}
    if any(words and words[-1] in _STEERING_NAMES - {"code"} for words in names) or ("code",) in names:
        return True
    takes_query = any("query" in words or "queries" in words for words in names)
    return takes_query and _LANGUAGES.search(f"{declaration.get('name')} {declaration.get('description')}") is not None
