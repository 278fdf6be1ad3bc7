"""Recognise gates: tools that must be called before others work, such as one that selects a project.

An error points at a gate by its name ("call connect first") or in other words ("no project is selected"). That is only
a guess. A tool counts as a gate once a call of it has changed the outcome of the call that failed.
"""

import re
from collections.abc import Iterable

from toolvet.audit.arguments import DeclaredTool
from toolvet.audit.guesses import word_list
from toolvet.audit.words import ToolStage, word_set

MAX_ERROR_LENGTH = 600
_VERBS = frozenset(word_list("gates", "verbs"))
_FOLDER_WORDS = frozenset(word_list("arguments", "folder"))
_STEM_LENGTH = 4
_NOT_READY = re.compile(
    r"""\b(?: first | before | no\ (?:active|current|open|default)
      | (?:no|not|never|\w+n't)\b[^.\n]{0,50}?\b
        (?:set|selected|chosen|active|activated|open|opened|loaded|connected|initiali[sz]ed|configured|started
          |registered|built|indexed|logged\ in|authenticated)
      | uninitiali[sz]ed | must\ (?:be\ )?(?:set|select|open|load|connect|init|start|choose)\w* )\b""",
    re.IGNORECASE | re.VERBOSE,
)


def suspected_gates(error: str, tools: Iterable[DeclaredTool]) -> list[DeclaredTool]:
    """Return the tools that the error may ask for, the likeliest first."""
    error = error[:MAX_ERROR_LENGTH]
    says_not_ready = _NOT_READY.search(error) is not None
    scores = {
        tool: 10 * _is_named(tool, error) + (_shared_words(tool, error) if says_not_ready else 0)
        for tool in tools
        if tool.stage < ToolStage.REMOVE
    }
    return sorted((tool for tool in scores if scores[tool]), key=lambda tool: -scores[tool])


def may_be_gate(tool: DeclaredTool) -> bool:
    return not _VERBS.isdisjoint(word_set(tool.name)) and tool.stage < ToolStage.REMOVE


def _is_named(tool: DeclaredTool, error: str) -> bool:
    name = re.escape(tool.name)
    if len(word_set(tool.name)) > 1:
        return re.search(rf"(?<![\w-]){name}(?![\w-])", error) is not None
    # A name such as "open" is also an ordinary word.
    return (
        re.search(rf"""(?i)(?:\b(?:call|use|run) (?:the )?|['"`]){name}\b|\b{name}(?:\(\)| first)""", error) is not None
    )


def _shared_words(tool: DeclaredTool, error: str) -> int:
    """Count the words of the tool's name that the error has in some form, as "connected" is a form of "connect"."""
    if not may_be_gate(tool):
        return 0
    return len(_stems(tool.name) & _stems(error)) + tool.selects_context


def _stems(text: str) -> set[str]:
    return {"folder" if word in _FOLDER_WORDS else word[:_STEM_LENGTH] for word in word_set(text)}
