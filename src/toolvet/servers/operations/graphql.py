"""Name a GraphQL request by its root fields, such as `query viewer` or `mutation issueArchive`."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from toolvet.core.trace.sensor_events import Operation
from toolvet.core.wire import Json
from toolvet.servers.operations.actions import names_deletion
from toolvet.servers.operations.bodies import list_fields

if TYPE_CHECKING:
    from graphql import DocumentNode, FieldNode, SelectionSetNode

_REQUEST_KEYS = frozenset({"query", "variables", "operationName", "extensions", "id"})
_MAX_TOKENS = 100_000


def graphql_operations(payload: Any, at_graphql_path: bool) -> list[Operation]:
    """Return the operations of a GraphQL request or batch, or nothing if any part of it is not GraphQL.

    At another path than GraphQL's, a payload with other keys than GraphQL's may be a record that stores a query.
    """
    found: list[Operation] = []
    for request in payload if isinstance(payload, list) else [payload]:
        if not isinstance(request, dict) or not (operations := _request_operations(request)):
            return []
        is_certain = at_graphql_path or request.keys() <= _REQUEST_KEYS
        if not is_certain and all(operation.effect == "reads" for operation in operations):
            return []
        found += operations
    return found


def _request_operations(request: Json) -> list[Operation]:
    if not isinstance(query := request.get("query"), str) or "{" not in query:
        return []
    from graphql import GraphQLError, parse

    try:
        document = parse(query, no_location=True, max_tokens=_MAX_TOKENS)
        return list(_document_operations(document, request.get("operationName"), _variables(request)))
    except (GraphQLError, RecursionError):
        return []


def _variables(request: Json) -> Json:
    variables = request.get("variables")
    if isinstance(variables, str):
        with suppress(ValueError):
            variables = json.loads(variables)
    return variables if isinstance(variables, dict) else {}


def _document_operations(document: "DocumentNode", selected: Any, variables: Json) -> Iterator[Operation]:
    from graphql import OperationDefinitionNode, Undefined, value_from_ast_untyped

    definitions = [each for each in document.definitions if isinstance(each, OperationDefinitionNode)]
    for definition in [each for each in definitions if each.name and each.name.value == selected] or definitions:
        kind = definition.operation.value
        for field in _root_fields(document, definition.selection_set, set()):
            given = {each.name.value: value_from_ast_untyped(each.value, variables) for each in field.arguments or ()}
            yield Operation(
                name=f"{kind} {field.name.value}",
                effect="writes" if kind == "mutation" else "reads",
                fields=list_fields({name: value for name, value in given.items() if value is not Undefined}),
                deletes=kind == "mutation" and names_deletion(field.name.value),
            )


def _root_fields(document: "DocumentNode", selections: "SelectionSetNode", seen: set[str]) -> Iterator["FieldNode"]:
    from graphql import FieldNode, FragmentDefinitionNode, FragmentSpreadNode, InlineFragmentNode

    for selection in selections.selections:
        if isinstance(selection, FieldNode):
            yield selection
        elif isinstance(selection, InlineFragmentNode):
            yield from _root_fields(document, selection.selection_set, seen)
        elif isinstance(selection, FragmentSpreadNode) and selection.name.value not in seen:
            seen.add(selection.name.value)
            for fragment in document.definitions:
                if isinstance(fragment, FragmentDefinitionNode) and fragment.name.value == selection.name.value:
                    yield from _root_fields(document, fragment.selection_set, seen)
