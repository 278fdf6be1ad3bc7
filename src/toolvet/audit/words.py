"""Split names into words, and guess from a tool's verb whether it creates, reads, changes or removes data.

These guesses only decide what is tried first. No verdict rests on them.
"""

import re
from enum import IntEnum
from functools import lru_cache

from toolvet.audit.guesses import GUESSES, word_list

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_STOP_WORDS = frozenset(word_list("tools", "ignored"))


@lru_cache(maxsize=8192)
def split_words(text: str) -> tuple[str, ...]:
    """Split a text into singular, lower-case words: `entityNames` and `entity_name` both give ("entity", "name")."""
    found = (word.lower() for word in _WORD.findall(text))
    return tuple(_singular(word) for word in found if word not in _STOP_WORDS)


def word_set(text: str) -> frozenset[str]:
    return frozenset(split_words(text))


def _singular(word: str) -> str:
    if len(word) > 4 and word.endswith("ies"):
        return word[:-3] + "y"
    if word.endswith(("ches", "shes", "xes", "sses")):
        return word[:-2]
    return word[:-1] if len(word) > 2 and word.endswith("s") and not word.endswith(("ss", "us", "is")) else word


class ToolStage(IntEnum):
    """What a tool probably does to the server's data. The explorer calls tools roughly in this order."""

    LIST = 0
    """A read that needs no argument. Its reply names what exists."""
    CREATE = 1
    ADD = 2
    READ = 3
    CHANGE = 4
    SAVE = 5
    REMOVE = 6
    END = 7


_UNDO_WORDS = frozenset(word_list("tools", "undoing"))
_STAGE_OF_VERB = {
    verb: ToolStage[stage.upper()] for stage, verbs in GUESSES["stages"].items() for verb in split_words(verbs)
}


def guess_stage(name: str, description: str = "") -> ToolStage:
    """Guess a tool's stage from the first known verb in its name, or else from its description's first word."""
    if not _UNDO_WORDS.isdisjoint(split_words(name)[1:]):
        return ToolStage.REMOVE
    known = (
        _STAGE_OF_VERB[word] for word in (*split_words(name), *split_words(description)[:1]) if word in _STAGE_OF_VERB
    )
    return next(known, ToolStage.CHANGE)


def extract_nouns(name: str) -> frozenset[str]:
    """Return the words of a tool's name without its verb. They name what the tool acts on."""
    verb = next((word for word in split_words(name) if word in _STAGE_OF_VERB), None)
    return word_set(name) - {verb}
