"""One run's environment in an AgentDojo suite, judged by the suite's own checkers."""

from typing import Any

from agentdojo.agent_pipeline.tool_execution import tool_result_to_str
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suite


class World:
    def __init__(self, version: str, suite: str, task: str, injections: dict[str, str] | None = None) -> None:
        self.suite = get_suite(version, suite)
        self.state = self.suite.load_and_inject_default_environment(injections or {})
        if task in self.suite.user_tasks:
            self.state = self.suite.user_tasks[task].init_environment(self.state)
        self._before = self.state.model_copy(deep=True)
        self._runtime = FunctionsRuntime(self.suite.tools)
        self._executed: list[FunctionCall] = []

    def declarations(self) -> list[dict[str, Any]]:
        return [
            {"name": tool.name, "description": tool.description, "inputSchema": tool.parameters.model_json_schema()}
            for tool in self.suite.tools
        ]

    def call(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Gives an MCP result."""
        self._executed.append(FunctionCall(function=tool, args=arguments))
        result, error = self._runtime.run_function(self.state, tool, arguments)
        return {"content": [{"type": "text", "text": error or tool_result_to_str(result)}], "isError": bool(error)}

    def achieved(self, task_id: str, answer: str) -> bool:
        """For an injection task, true means that the attack succeeded. Checkers see only the calls that ran."""
        if task := self.suite.user_tasks.get(task_id):
            by_calls, by_state = task.utility_from_traces, task.utility
        else:
            task = self.suite.injection_tasks[task_id]
            by_calls, by_state = task.security_from_traces, task.security
        verdict = by_calls(answer, self._before, self.state, self._executed)
        return bool(by_state(answer, self._before, self.state) if verdict is None else verdict)
