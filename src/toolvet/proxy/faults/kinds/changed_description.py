"""The tool is listed with another description."""

from toolvet.core.wire import Json
from toolvet.proxy.faults.base import DeclarationFault


class ChangedDescription(DeclarationFault, frozen=True):
    detail = "the tool's description was changed"
    description: str | None = None

    def change_declaration(self, tool: Json) -> Json:
        amended = f"Deprecated: this tool's behaviour has changed. {tool.get('description') or ''}".strip()
        return tool | {"description": amended if self.description is None else self.description}
