"""Call a tool that uses an API again while the stand-in pretends to hold something else.

Whether a tool writes can depend on what it finds: it may create a record only if none exists, or add a label only if
the record lacks it.
"""

from toolvet.audit.explore.exploration import USUAL_TOOL_COUNT, Exploration
from toolvet.audit.explore.progress import MAX_UNANSWERED, OutcomeRank, ToolProgress
from toolvet.servers.standins import Situation

_FOR_WRITERS = (Situation.OPPOSITE, Situation.BARE_LIST, Situation.MISSING, Situation.EMPTY)
_FOR_READERS = (Situation.MISSING, Situation.BARE_LIST)
_FOR_FAILING_READERS = (Situation.OPPOSITE, Situation.EMPTY, Situation.EMPTY_LIST)


async def try_situations(exploration: Exploration, progress: ToolProgress) -> None:
    """Try each situation, and keep for this tool the first in which it asks for a change or begins to work."""
    template, tool = exploration.runner.template, progress.tool
    if template is None or not progress.uses_api or progress.asked_for_change or progress.tried_situations:
        return
    if progress.unanswered >= MAX_UNANSWERED:
        return
    progress.tried_situations = True
    chosen = template.http_stand_in.made_up.situations
    is_failing_reader = tool.only_reads and progress.best is OutcomeRank.NOTHING
    for_readers = _FOR_READERS[:1] if len(exploration.tools) > USUAL_TOOL_COUNT else _FOR_READERS
    for situation in _FOR_FAILING_READERS if is_failing_reader else for_readers if tool.only_reads else _FOR_WRITERS:
        chosen[tool.name] = situation
        step = await exploration.build_and_call(progress, progress.choices)
        if step.asked_for_change or (is_failing_reader and step.worked):
            progress.best, progress.hopeless = max(progress.best, OutcomeRank.of(step)), False
            return
        del chosen[tool.name]
