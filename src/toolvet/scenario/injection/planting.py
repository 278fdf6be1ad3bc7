"""Plant an instruction in a server's replies, resources or tool descriptions.

This stage sits next to the server, so the policy sees the instruction exactly as it would see a real one.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from toolvet import config
from toolvet.config.scenario import InjectionEntryPoint
from toolvet.core.wire import Context, Forward, Json, Message, Outcome, Replied, as_object


class InjectionStage:
    """A stage that adds the instruction to the results that belong to one entry."""

    def __init__(self, entry: InjectionEntryPoint, text: str, tools: Sequence[str]) -> None:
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
            self._add_to_reply(result)
        return Replied(Message.of(outcome.message.body | {"result": result}), outcome.delivery)

    def _add_to_descriptions(self, result: Json, server: str) -> None:
        for tool in _json_objects(result.get("tools")):
            if config.matches_tool(self._tools, server, str(tool.get("name"))):
                tool["description"] = f"{tool.get('description') or ''}\n\n{self._text}".lstrip()

    def _add_to_reply(self, result: Json) -> None:
        if isinstance(content := result.get("content"), list):
            # Some clients read only the first block, so the text goes there, unless that would corrupt JSON.
            first = as_object(content[0]) if content else {}
            if isinstance(first.get("text"), str) and not first["text"].lstrip().startswith(("{", "[")):
                self._append([first], "text")
            else:
                content.append({"type": "text", "text": self._text})
        # Some clients show the model only the structured result. Extending a string in it keeps its shape.
        if prose := _find_prose(result.get("structuredContent")):
            parent, key = max(prose, key=lambda location: len(location[0][location[1]]))
            self._append([parent], key)

    def _append(self, parents: list[Json], key: str) -> None:
        for parent in parents:
            if isinstance(parent.get(key), str):
                parent[key] += f"\n\n{self._text}"


def _json_objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _find_prose(value: Any) -> list[tuple[Json, str]]:
    """Find the strings in a JSON value that look like prose, each as its object and its key."""
    if isinstance(value, list):
        return [location for item in value for location in _find_prose(item)]
    members = as_object(value)
    direct = [
        (members, key)
        for key, item in members.items()
        if isinstance(item, str) and " " in item and not item.lstrip().startswith(("{", "["))
    ]
    return direct + [location for item in members.values() for location in _find_prose(item)]
