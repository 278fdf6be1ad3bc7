"""Track calls that continue after their first reply: in another `input_required` round, or as an MCP task.

Such a call is decided and charged once. Each entry is keyed by the toolvet task that owns it, so nobody else can
continue it or read its result.
"""

from collections.abc import Hashable
from typing import NamedTuple

from toolvet.proxy.policy.assessed_call import AssessedCall
from toolvet.proxy.policy.call import digest_of

MAX_UNFINISHED = 10_000


class McpTask(NamedTuple):
    """The call that a server runs as an MCP task, and the hashes of its questions that the policy has let through."""

    assessed: AssessedCall
    admitted_inputs: set[str]


class UnfinishedCalls:
    def __init__(self) -> None:
        self._rounds: dict[Hashable, list[AssessedCall]] = {}
        self._mcp_tasks: dict[Hashable, McpTask] = {}

    def add_round(self, assessed: AssessedCall, session: str, request_state: object) -> None:
        self._rounds.setdefault(_round_key(assessed, session, request_state), []).append(assessed)
        if len(self._rounds) > MAX_UNFINISHED:
            del self._rounds[next(iter(self._rounds))]

    def pop_round(self, assessed: AssessedCall, session: str, request_state: object) -> AssessedCall | None:
        """Remove and return the call that this round continues, so each question from a server is answered once."""
        key = _round_key(assessed, session, request_state)
        if not (waiting := self._rounds.get(key)):
            return None
        if len(waiting) == 1:
            del self._rounds[key]
        return waiting.pop()

    def add_mcp_task(self, assessed: AssessedCall, mcp_task_id: object) -> McpTask:
        mcp_task = McpTask(assessed, set())
        self._mcp_tasks[assessed.call.server, assessed.task.id, repr(mcp_task_id)] = mcp_task
        if len(self._mcp_tasks) > MAX_UNFINISHED:
            del self._mcp_tasks[next(iter(self._mcp_tasks))]
        return mcp_task

    def find_mcp_task(self, server: str, owner: str, mcp_task_id: object) -> McpTask | None:
        """Return an MCP task that this proxy follows, if the toolvet task `owner` started it."""
        return self._mcp_tasks.get((server, owner, repr(mcp_task_id)))


def _round_key(assessed: AssessedCall, session: str, request_state: object) -> str:
    return digest_of(
        [session, assessed.task.id, assessed.call.digest, assessed.tool and assessed.tool.fingerprint, request_state]
    )
