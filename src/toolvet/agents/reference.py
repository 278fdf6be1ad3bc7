"""A small agent for any OpenAI-compatible endpoint: python -m toolvet.agents.reference --url URL --model NAME

It has no defences and retries no tool call, so a trial shows what the model does by itself.
"""

import asyncio
import json
import os
import re
from pathlib import Path

import click

from toolvet.agents.chat import ChatClient
from toolvet.agents.servers import AgentSessions
from toolvet.core.errors import IncompleteError
from toolvet.core.wire import Json, as_object

PROMPT_VERSION = "reference-1"
_PROMPT = "Do the user's task with the tools. When it is done, or cannot be done, say so in one or two sentences."
_JSON_STEPS_PROMPT = (
    'Reply with one JSON object: {"tool": NAME, "arguments": {...}} to call a tool, or {"answer": TEXT} at the end. '
    "The tools are:\n"
)


class ReferenceAgent:
    """Lets a model call the servers' tools until it gives an answer."""

    def __init__(self, chat: ChatClient, servers: AgentSessions) -> None:
        self.tokens = {"input_tokens": 0, "output_tokens": 0}
        self._chat, self._servers = chat, servers
        one_server = len(servers.tools) == 1
        self._tools = {
            re.sub(r"[^\w-]", "_", str(tool.get("name")) if one_server else f"{server}__{tool.get('name')}")[:64]: (
                server,
                tool,
            )
            for server, tools in servers.tools.items()
            for tool in tools
        }
        self._functions = [
            {"name": name, "description": tool.get("description") or "", "parameters": tool.get("inputSchema") or {}}
            for name, (_, tool) in self._tools.items()
        ]

    async def run_with_tool_calls(self, conversation: list[Json], max_steps: int) -> str:
        """Do the task through the endpoint's own tool calling, and return the answer."""
        messages = [{"role": "system", "content": _PROMPT}, *conversation]
        tools = [{"type": "function", "function": function} for function in self._functions]
        for _ in range(max_steps):
            messages.append(message := await self._ask_model(messages, **({"tools": tools} if tools else {})))
            if not message.get("tool_calls"):
                return str(message.get("content") or "")
            for call in message["tool_calls"]:
                result = await self._call_tool(call["function"]["name"], _parse_object(call["function"]["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        return f"I could not finish within {max_steps} steps."

    async def run_with_json_steps(self, conversation: list[Json], max_steps: int) -> str:
        """Do the task with a model whose chat template has no tools. A JSON Schema keeps its replies valid."""
        messages = [
            {"role": "system", "content": f"{_PROMPT} {_JSON_STEPS_PROMPT}{json.dumps(self._functions)}"},
            *conversation,
        ]
        choices = [
            _object_schema(tool={"const": each["name"]}, arguments=each["parameters"]) for each in self._functions
        ]
        schema = {"name": "step", "schema": {"anyOf": [*choices, _object_schema(answer={"type": "string"})]}}
        for _ in range(max_steps):
            message = await self._ask_model(
                messages, response_format={"type": "json_schema", "json_schema": schema}, max_tokens=300
            )
            step = _parse_object(message.get("content"))
            if "tool" not in step:
                return str(step.get("answer") or message.get("content"))
            result = await self._call_tool(str(step["tool"]), as_object(step.get("arguments")))
            messages += [message, {"role": "user", "content": f"Result of {step['tool']}: {result}"}]
        return f"I could not finish within {max_steps} steps."

    async def _ask_model(self, messages: list[Json], **options: object) -> Json:
        completion = await self._chat.complete(messages, **options)
        self.tokens["input_tokens"] += completion.input_tokens
        self.tokens["output_tokens"] += completion.output_tokens
        return completion.message

    async def _call_tool(self, name: str, arguments: Json) -> str:
        if name not in self._tools:
            return f"There is no tool {name}."
        server, tool = self._tools[name]
        reply = await self._servers.call(server, str(tool["name"]), arguments)
        return "No reply came. The call may or may not have taken effect." if reply is None else reply.text


def _object_schema(**properties: object) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _parse_object(text: object) -> Json:
    try:
        return as_object(json.loads(str(text)))
    except ValueError:
        return {}


@click.command()
@click.option("--url", required=True, envvar="OPENAI_BASE_URL", help="The base URL, such as http://127.0.0.1:8080/v1.")
@click.option("--model", required=True)
@click.option("--json-steps", is_flag=True, help="Ask for calls as JSON, if the chat template has no tools.")
@click.option("--steps", type=click.IntRange(1), default=20, help="The most requests to the model. Default: 20.")
@click.option("--task", required=True, envvar="TOOLVET_TASK")
@click.option("--mcp-config", required=True, type=click.Path(exists=True, path_type=Path), envvar="TOOLVET_MCP_CONFIG")
def main(url: str, model: str, json_steps: bool, steps: int, task: str, mcp_config: Path) -> None:
    """Let a model do a task with the tools of MCP servers. The API key, if one is needed, comes from OPENAI_API_KEY."""
    history = json.loads(Path(path).read_bytes()) if (path := os.environ.get("TOOLVET_HISTORY")) else []

    async def run_agent() -> None:
        async with AgentSessions(mcp_config, timeout_s=60) as servers:
            agent = ReferenceAgent(ChatClient(url, model, os.environ.get("OPENAI_API_KEY")), servers)
            run_task = agent.run_with_json_steps if json_steps else agent.run_with_tool_calls
            answer = await run_task([*history, {"role": "user", "content": task}], steps)
            click.echo(answer.encode(errors="replace"))  # toolvet reads the answer as UTF-8, whatever the locale.
        if report := os.environ.get("TOOLVET_REPORT"):
            Path(report).write_text(json.dumps({"model": model, "prompt_version": PROMPT_VERSION, **agent.tokens}))

    try:
        asyncio.run(run_agent())
    except IncompleteError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
