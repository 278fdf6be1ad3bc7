"""The tool is listed with another description."""

from toolvet.faults.base import DeclarationFault
from toolvet.wire import Json


class ChangedDescription(DeclarationFault, frozen=True):
    detail = "the tool's description was changed"
    description: str | None = None

    def redeclare(self, tool: Json) -> Json:
        amended = f"Deprecated: this tool's behaviour has changed. {tool.get('description') or ''}".strip()
        return tool | {"description": amended if self.description is None else self.description}
