"""Follow the tools that an agent offers its model. Each request repeats them, and a trace holds only what is new."""

from collections.abc import Mapping

from toolvet.core.wire import Json


class ToolDefinitions:
    """The tools that the requests of one conversation have offered so far."""

    def __init__(self) -> None:
        self._known: dict[str, Json] = {}

    def add(self, tools: Mapping[str, Json]) -> tuple[dict[str, str], tuple[Json, ...]]:
        """Take the definitions of a request, and return the `tools` and `declarations` of its `ModelAsked` event."""
        descriptions = {
            name: _description_of(tool)
            for name, tool in tools.items()
            if name not in self._known or _description_of(tool) != _description_of(self._known[name])
        }
        declarations = tuple(
            {"name": name, "inputSchema": schema}
            for name, tool in tools.items()
            if (schema := schema_of(tool)) and schema != schema_of(self._known.get(name, {}))
        )
        self._known |= tools
        return descriptions, declarations


def schema_of(definition: Json) -> Json | None:
    """The schema of a tool's arguments, under the name that OpenAI, Anthropic or MCP gives it."""
    schemas = (definition.get(key) for key in ("parameters", "input_schema", "inputSchema"))
    return next((schema for schema in schemas if isinstance(schema, dict)), None)


def _description_of(definition: Json) -> str:
    return str(definition.get("description") or "")
