"""Walk a schema and follow its references. References are resolved inside the document, and never fetched."""

from collections.abc import Iterator
from typing import Any, Literal
from urllib.parse import unquote

from toolvet.core.wire import Json, as_object

REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_NAMED_SUBSCHEMA_KEYWORDS = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
)
IN_PLACE_KEYWORDS = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies"}
)
"""Keywords whose subschemas apply to the very value that their parent applies to."""
ITEM_KEYWORDS = frozenset({"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"})
ANY_MEMBER_KEYWORDS = frozenset({"patternProperties", "additionalProperties", "unevaluatedProperties", "propertyNames"})
_SUBSCHEMA_KEYWORDS = _NAMED_SUBSCHEMA_KEYWORDS | IN_PLACE_KEYWORDS | ITEM_KEYWORDS | ANY_MEMBER_KEYWORDS


class UnusableSchema(Exception):
    """A schema cannot be applied or compared.

    Only the cause `invalid` is the schema's fault. The other causes mean that it was not tested.
    """

    def __init__(self, cause: Literal["invalid", "dialect", "remote", "limit"], message: str, pointer: str = ""):
        super().__init__(message)
        self.cause = cause
        self.pointer = pointer


def escape(name: object) -> str:
    """Escape a name for use as one step of a JSON pointer."""
    return str(name).replace("~", "~0").replace("/", "~1")


def unescape(step: str) -> str:
    return step.replace("~1", "/").replace("~0", "~")


def children(schema: Any, keywords: frozenset[str] = _SUBSCHEMA_KEYWORDS) -> Iterator[tuple[str, Json]]:
    """Yield the direct subschemas, each with its relative pointer."""
    for keyword, value in as_object(schema).items():
        if keyword not in keywords:
            continue
        if isinstance(value, list) or keyword in _NAMED_SUBSCHEMA_KEYWORDS:
            members = enumerate(value) if isinstance(value, list) else as_object(value).items()
            yield from ((f"/{keyword}/{escape(name)}", child) for name, child in members if isinstance(child, dict))
        elif isinstance(value, dict):
            yield f"/{keyword}", value


def subschemas(schema: Any, pointer: str = "") -> Iterator[tuple[str, Json]]:
    """Yield the schema and every subschema inside it, each with its pointer. References are not followed."""
    if isinstance(schema, dict):
        yield pointer, schema
        for step, child in children(schema):
            yield from subschemas(child, pointer + step)


def lookup(root: Any, reference: object) -> Any:
    """Return the subschema that a reference names, or None if it is not in this document."""
    if not isinstance(reference, str):
        return None
    address, _, fragment = reference.partition("#")
    if address:
        root = next((node for _, node in subschemas(root) if _has_id(node, address)), None)
    if fragment and not fragment.startswith("/"):
        return next((node for _, node in subschemas(root) if _has_anchor(node, fragment)), None)
    for step in map(unescape, unquote(fragment).split("/")[1:]):
        members = {str(index): item for index, item in enumerate(root)} if isinstance(root, list) else as_object(root)
        root = members.get(step)
    return root if isinstance(root, dict | bool) else None


def resolve(root: Any, schema: Any) -> Json:
    """Follow the references at the top of a subschema, keeping the keywords beside them.

    A dangling or circular reference is ignored. Deeper references are left as they are, since they may be cyclic.
    """
    resolved, seen = dict(as_object(schema)), set()
    while isinstance(reference := resolved.pop("$ref", None), str) and reference not in seen:
        seen.add(reference)
        resolved = as_object(lookup(root, reference)) | resolved
    return resolved


def _has_id(node: Json, address: str) -> bool:
    name = str(node.get("$id", "")).removesuffix("#")
    return name == address or name.endswith(f"/{address}")


def _has_anchor(node: Json, anchor: str) -> bool:
    return anchor in (node.get("$anchor"), node.get("$dynamicAnchor")) or node.get("$id") == f"#{anchor}"
