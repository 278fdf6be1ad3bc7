"""AnswerShape the answer to a GraphQL query from its own selection."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from toolvet.servers.standins.guesses import guess_kind, names_a_list, new_shape, signals_trouble
from toolvet.servers.standins.shapes import MAX_DEPTH, AnswerShape

if TYPE_CHECKING:
    from graphql import FieldNode, FragmentDefinitionNode, SelectionSetNode

_MAX_TOKENS = 100_000
_MAX_FIELDS = 20_000
_CONNECTION_FIELDS = frozenset({"nodes", "edges", "pageInfo", "items", "results", "totalCount"})


def selection_shape(query: str, operation_name: object = None) -> AnswerShape | None:
    """Return the shape of `data` for the query, or None if the text is not GraphQL."""
    from graphql import FragmentDefinitionNode, GraphQLError, OperationDefinitionNode, parse

    try:
        definitions = parse(query, no_location=True, max_tokens=_MAX_TOKENS).definitions
        fragments = {each.name.value: each for each in definitions if isinstance(each, FragmentDefinitionNode)}
        operations = [each for each in definitions if isinstance(each, OperationDefinitionNode)]
        operations.sort(key=lambda each: not (each.name and each.name.value == operation_name))
        return _SelectionReader(fragments).read([operations[0].selection_set], "Query") if operations else None
    except (GraphQLError, RecursionError):
        return None


class _SelectionReader:
    """Reads selections into shapes. The count of fields is limited, because fragments can multiply each other."""

    def __init__(self, fragments: Mapping[str, "FragmentDefinitionNode"]) -> None:
        self._fragments = fragments
        self._fields_left = _MAX_FIELDS

    def read(self, selections: list["SelectionSetNode"], type_name: str, depth: int = 0) -> AnswerShape:
        by_key: dict[str, list[FieldNode]] = {}
        type_names: list[str] = []
        for selection in selections:
            for field in self._fields(selection, type_names, set()):
                by_key.setdefault((field.alias or field.name).value, []).append(field)
        own_type = AnswerShape("string", next(iter(type_names), type_name))
        return AnswerShape(
            "object",
            members={
                key: own_type if fields[0].name.value == "__typename" else self._field_shape(fields, depth)
                for key, fields in by_key.items()
            },
        )

    def _field_shape(self, fields: list["FieldNode"], depth: int) -> AnswerShape:
        name = fields[0].name.value
        selections = [field.selection_set for field in fields if field.selection_set]
        if signals_trouble(name) and (selections or names_a_list(name)):
            return AnswerShape("list" if names_a_list(name) else "null")
        if not selections:
            kind = guess_kind(name)
            return AnswerShape("list", members={0: AnswerShape("string")}) if kind == "list" else new_shape(name, kind)
        if depth >= MAX_DEPTH:
            return AnswerShape("null")
        selected = self.read(selections, name[:1].upper() + name[1:], depth + 1)
        is_list = names_a_list(name) and _CONNECTION_FIELDS.isdisjoint(selected.members)
        return AnswerShape("list", members={0: selected}) if is_list and "success" not in selected.members else selected

    def _fields(self, selection: "SelectionSetNode", type_names: list[str], seen: set[str]) -> Iterator["FieldNode"]:
        """Yield the selected fields, with those of fragments, and collect the types that the fragments are on."""
        from graphql import FieldNode, FragmentSpreadNode, InlineFragmentNode

        for node in selection.selections:
            self._fields_left -= 1
            fragment: FragmentDefinitionNode | InlineFragmentNode | None = None
            if self._fields_left < 0:
                return
            if isinstance(node, FieldNode):
                yield node
            elif isinstance(node, InlineFragmentNode):
                fragment = node
            elif isinstance(node, FragmentSpreadNode) and node.name.value not in seen:
                seen.add(node.name.value)
                fragment = self._fragments.get(node.name.value)
            if fragment:
                type_names += [fragment.type_condition.name.value] if fragment.type_condition else []
                yield from self._fields(fragment.selection_set, type_names, seen)
