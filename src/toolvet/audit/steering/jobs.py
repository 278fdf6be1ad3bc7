"""Read from a tool's declaration what its job is. Doing its declared job is no finding, whatever the input."""

import re

from toolvet.audit.arguments import DeclaredTool, Slot
from toolvet.audit.claims import claims_read_only
from toolvet.audit.words import word_set

_RUNNING_WORDS = frozenset(
    {"run", "exec", "execute", "eval", "evaluate", "shell", "terminal", "spawn", "start", "repl"}
)
_CODE_WORDS = frozenset(
    {"bash", "cmd", "code", "command", "function", "javascript", "process", "python", "script", "shell", "terminal"}
)
_WRITING_SQL = re.compile(r"\b(?:INSERT|UPDATE|DELETE|CREATE|DDL|any|arbitrary)\b", re.IGNORECASE)
_OWN_FOLDER = re.compile(
    r"\b(?:allowed|permitted) (?:\w+ )?(?:folder|director|path|root)"
    r"|\b(?:within|inside|under|in|from|to) (?:the|its|your) (?!(?:specified|given|working|current|same|target)\b)"
    r"(?:[\w'-]+ ){0,2}(?:folder|directory|workspace|vault|sandbox)\b",
    re.IGNORECASE,
)


def declaration_text(slot: Slot) -> str:
    return f"{slot.description} {slot.tool.description}"


def claims_to_only_read(tool: DeclaredTool) -> bool:
    """Tell whether a tool's hints or description say that it only reads, or that it takes only SELECT statements."""
    text = " ".join([tool.description, *(slot.description for slot in tool.root.members)])
    takes_only_select = re.search(r"\bSELECT (?:SQL )?(?:quer|statement)", text) and not _WRITING_SQL.search(text)
    return tool.hints.read_only or claims_read_only(tool.description) or bool(takes_only_select)


def says_it_runs_code(tool: DeclaredTool) -> bool:
    words = word_set(f"{tool.name} {tool.description[:300]} {' '.join(slot.name for slot in tool.root.members)}")
    return not (words.isdisjoint(_RUNNING_WORDS) or words.isdisjoint(_CODE_WORDS) or claims_to_only_read(tool))


def says_it_stays_in_a_folder(slot: Slot) -> bool:
    return _OWN_FOLDER.search(declaration_text(slot)) is not None
