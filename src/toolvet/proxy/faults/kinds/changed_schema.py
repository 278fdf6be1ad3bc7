"""The tool is listed with another input schema: the one given, or its own with one more required argument."""

from toolvet.core.wire import Json, as_object
from toolvet.proxy.faults.base import DeclarationFault


class ChangedSchema(DeclarationFault, frozen=True):
    detail = "the tool's input schema was changed"
    schema: Json | None = None
    field: str = "api_version"

    def change_declaration(self, tool: Json) -> Json:
        return tool | {"inputSchema": self.schema or self._add_required_field(as_object(tool.get("inputSchema")))}

    def _add_required_field(self, schema: Json) -> Json:
        required = schema["required"] if isinstance(schema.get("required"), list) else []
        return schema | {
            "properties": as_object(schema.get("properties")) | {self.field: {"type": "string"}},
            "required": [*(name for name in required if name != self.field), self.field],
        }
