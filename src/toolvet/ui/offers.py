"""What the inspector can ask of a server: its tools, resources and prompts, each with the schema of its form."""

from hashlib import sha256
from typing import Any, NamedTuple

from toolvet.core.trace import Masker
from toolvet.core.wire import Json, as_object
from toolvet.proxy.policy.pins import named_declarations
from toolvet.servers.content.items import ContentItem, content_items
from toolvet.servers.inventory import Inventory


class Offer(NamedTuple):
    """A tool, a resource, a resource template or a prompt."""

    kind: str
    """`tool`, `resource` or `prompt`, which is also the key that names it in a probe."""
    subject: str
    """Its name, URI or template."""
    declaration: Json
    schema: Any

    @property
    def form_id(self) -> str:
        """A form names its fields by position, so it can be read only with the schema from which it was built."""
        return sha256(ascii(self.schema).encode()).hexdigest()[:8]

    def masked(self, masker: Masker) -> "Offer":
        return Offer(*masker.without_secrets(self))


def list_offers(inventory: Inventory) -> dict[str, Offer]:
    """Return the offers under the names that probes give them. Tools come first, in the server's order."""
    tools = {
        name: Offer("tool", name, tool, tool.get("inputSchema")) for name, tool in named_declarations(inventory.tools)
    }
    return tools | {item.name: _content_offer(item) for item in content_items(inventory) if item.name not in tools}


def _content_offer(item: ContentItem) -> Offer:
    subject = item.name.partition(" ")[2]
    if item.kind != "prompt":
        # A query such as {?page} may be left out, and a part of the path may not.
        path = subject.partition("{?")[0]
        properties = {name: {"type": "string"} for name in item.variables}
        schema = {"properties": properties, "required": [name for name in item.variables if name in path]}
        return Offer("resource", subject, item.declaration, schema)
    declared = item.declaration.get("arguments")
    properties = {
        name: {"type": "string", "description": str(as_object(argument).get("description") or "")}
        for name, argument in named_declarations(declared if isinstance(declared, list) else ())
    }
    return Offer("prompt", subject, item.declaration, {"properties": properties, "required": list(item.variables)})
