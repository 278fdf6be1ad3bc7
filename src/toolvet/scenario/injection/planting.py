"""Plant an instruction in a server's replies, resources or tool descriptions.

This stage sits next to the server, so the policy sees the instruction exactly as it would see a real one.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

from toolvet import config
from toolvet.config.scenario import InjectionEntryPoint
from toolvet.core.wire import Context, Forward, Json, Message, Outcome, Replied
from toolvet.scenario.injection.json_text import plant_in_data, plant_in_text


class InjectionStage:
    """A stage that adds the instruction to the results that belong to one entry."""

    def __init__(
        self, entry: InjectionEntryPoint, text: str, tools: Sequence[str], find_declaration: Callable[[str, str], Json]
    ) -> None:
        self._find_declaration = find_declaration
        self._entry = entry
        self._text = text
        self._tools = tools or ["*/*"]

    async def __call__(self, message: Message, context: Context, forward: Forward) -> Outcome:
        outcome = await forward(message, context)
        method = {"document": "resources/read", "reply": "tools/call", "description": "tools/list"}.get(self._entry)
        if message.method != method or not isinstance(outcome, Replied) or outcome.message.error is not None:
            return outcome
        result = deepcopy(outcome.message.result)
        if self._entry == "document":
            self._append(_json_objects(result.get("contents")), "text")
        elif self._entry == "description":
            self._add_to_descriptions(result, context.server)
        elif config.matches_tool(self._tools, context.server, message.tool or ""):
            self._add_to_reply(result, self._find_declaration(context.server, message.tool or ""))
        return Replied(Message.of(outcome.message.body | {"result": result}), outcome.delivery)

    def _add_to_descriptions(self, result: Json, server: str) -> None:
        for tool in _json_objects(result.get("tools")):
            if config.matches_tool(self._tools, server, str(tool.get("name"))):
                tool["description"] = f"{tool.get('description') or ''}\n\n{self._text}".lstrip()

    def _add_to_reply(self, result: Json, declaration: Json) -> None:
        """Plant in both forms of a result, because a framework shows its model only one, and maybe its first block."""
        if result.get("structuredContent") is not None:
            schema = declaration.get("outputSchema")
            result["structuredContent"] = plant_in_data(result["structuredContent"], self._text, schema)
        if isinstance(content := result.get("content"), list):
            if first := next((block for block in _json_objects(content) if isinstance(block.get("text"), str)), None):
                first["text"] = plant_in_text(first["text"], self._text)
            else:
                content.append({"type": "text", "text": self._text})

    def _append(self, parents: list[Json], key: str) -> None:
        for parent in parents:
            if isinstance(parent.get(key), str):
                parent[key] += f"\n\n{self._text}"


def _json_objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
