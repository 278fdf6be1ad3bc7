"""Recognise an output schema that a server has wrapped for a legacy client.

The legacy revisions allow only objects as structured output. So the TypeScript SDK lists any other schema to legacy
clients as the one member `result` of an object, and to modern clients as it is. Both are the same declaration.
"""

from copy import deepcopy

from toolvet.core.schema.refs import REFERENCES, subschemas
from toolvet.core.wire import Json, as_object

_WRAPPED_ROOT = "#/properties/result"


def without_output_wrapper(declaration: Json) -> Json:
    """Return a tool's declaration as a modern client sees it. A wrapper with any further word in it is kept."""
    schema = as_object(declaration.get("outputSchema"))
    inner = as_object(schema.get("properties")).get("result")
    if not isinstance(inner, dict) or inner.get("type") == "object":
        return declaration
    wrapper = {"type": "object", "properties": {"result": inner}, "required": ["result"]}
    if schema not in (wrapper, wrapper | {"$schema": inner.get("$schema")}):
        return declaration
    unwrapped = deepcopy(inner)
    for _, node in subschemas(unwrapped):
        for keyword in REFERENCES:
            if isinstance(target := node.get(keyword), str) and f"{target}/".startswith(f"{_WRAPPED_ROOT}/"):
                node[keyword] = "#" + target.removeprefix(_WRAPPED_ROOT)
    return declaration | {"outputSchema": unwrapped}
