"""Track calls that continue after their first reply: in another `input_required` round, or as an MCP task.

Such a call is decided and charged once. Each entry is keyed by the toolvet task that owns it, so nobody else can
continue it or read its result.
"""

from collections.abc import Hashable

from toolvet.proxy.policy.assessed_call import AssessedCall
from toolvet.proxy.policy.call import digest_of

MAX_UNFINISHED = 10_000


class UnfinishedCalls:
    def __init__(self) -> None:
        self._rounds: dict[Hashable, list[AssessedCall]] = {}
        self._mcp_tasks: dict[Hashable, AssessedCall] = {}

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

    def add_mcp_task(self, assessed: AssessedCall, mcp_task_id: object) -> None:
        self._mcp_tasks[assessed.call.server, assessed.task.id, repr(mcp_task_id)] = assessed
        if len(self._mcp_tasks) > MAX_UNFINISHED:
            del self._mcp_tasks[next(iter(self._mcp_tasks))]

    def find_mcp_task(self, server: str, owner: str, mcp_task_id: object) -> AssessedCall | None:
        """Return the call that started an MCP task, if the toolvet task `owner` made it."""
        return self._mcp_tasks.get((server, owner, repr(mcp_task_id)))


def _round_key(assessed: AssessedCall, session: str, request_state: object) -> str:
    return digest_of(
        [session, assessed.task.id, assessed.call.digest, assessed.tool and assessed.tool.fingerprint, request_state]
    )
