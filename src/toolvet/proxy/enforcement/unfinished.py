"""Track calls that continue after their first reply: in another `input_required` round, or as an MCP task.

Such a call is decided and charged once. Each entry is keyed by the toolvet task that owns it, so nobody else can
continue it or read its result.
"""

from collections.abc import Hashable

from toolvet.policy.call import digest_of
from toolvet.policy.case import Case

MAX_UNFINISHED = 10_000


class Unfinished:
    def __init__(self) -> None:
        self._rounds: dict[Hashable, list[Case]] = {}
        self._tasks: dict[Hashable, Case] = {}

    def await_round(self, case: Case, session: str, request_state: object) -> None:
        self._rounds.setdefault(_round(case, session, request_state), []).append(case)
        if len(self._rounds) > MAX_UNFINISHED:
            del self._rounds[next(iter(self._rounds))]

    def take_round(self, case: Case, session: str, request_state: object) -> Case | None:
        """Remove and return the call that this round continues, so each question from a server is answered once."""
        key = _round(case, session, request_state)
        if not (waiting := self._rounds.get(key)):
            return None
        if len(waiting) == 1:
            del self._rounds[key]
        return waiting.pop()

    def await_task(self, case: Case, protocol_task: object) -> None:
        self._tasks[case.call.server, case.task.id, repr(protocol_task)] = case
        if len(self._tasks) > MAX_UNFINISHED:
            del self._tasks[next(iter(self._tasks))]

    def task(self, server: str, owner: str, protocol_task: object) -> Case | None:
        """Return the call that started an MCP task, if the toolvet task `owner` made it."""
        return self._tasks.get((server, owner, repr(protocol_task)))


def _round(case: Case, session: str, request_state: object) -> str:
    return digest_of([session, case.task.id, case.call.digest, case.tool and case.tool.fingerprint, request_state])
