"""Decide what the name of a remote procedure does, such as `CreateUser`, `chat.postMessage` or `files/list_folder`."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from toolvet.core.trace.sensor_events import OperationEffect
from toolvet.servers.operations import vocabulary
from toolvet.servers.operations.vocabulary import words_of

_QUANTIFIERS = frozenset({"batch", "bulk", "multi", "admin", "v"})
_QUESTIONS = frozenset({"query", "report", "search"})
_CONJUNCTIONS = frozenset({"and", "or", "then"})
_READING = vocabulary.READING_VERBS | vocabulary.AMBIGUOUS_READING_VERBS
_WRITING = vocabulary.WRITING_VERBS | vocabulary.AMBIGUOUS_WRITING_VERBS
_NOUNS_USED_AS_VERBS = frozenset({"change", "commit", "fork", "link", "patch", "post", "push", "schedule", "tag"})


def action_effect(action: str) -> OperationEffect:
    """Return the effect that a procedure's name states. The part after its last dot or slash is the procedure."""
    words = significant_words(action.replace("/", ".").rpartition(".")[2])
    if not words:
        return "undecided"
    if words[0] in ("run", "start", "stop") and not _QUESTIONS.isdisjoint(words):
        return "reads" if words[0] == "run" else "undecided"
    if words[0] in ("select", "view") or words[:2] in (("check", "in"), ("check", "out")):
        return "undecided"
    if has_second_writing_verb(words) or words[0] in _WRITING | _NOUNS_USED_AS_VERBS:
        return "writes"
    if words[0] in _READING or (len(words) == 1 and words[0] in vocabulary.REPORT_NOUNS):
        return "reads"
    if not vocabulary.WRITING_VERBS.isdisjoint(words) or words[-1] in vocabulary.AMBIGUOUS_WRITING_VERBS:
        return "writes"
    return "reads" if words[-1] in vocabulary.READING_VERBS | {"list"} else "undecided"


def significant_words(name: str) -> tuple[str, ...]:
    """Return a name's words without those that only say how many things it acts on, as in `batchGet`."""
    return tuple(word for word in words_of(name) if word not in _QUANTIFIERS) or words_of(name)


def has_second_writing_verb(words: Sequence[str]) -> bool:
    """Tell whether a name joins a writing verb to another verb, as `getOrCreate` and `find_and_modify` do."""
    return any(first in _CONJUNCTIONS and second in _WRITING for first, second in pairwise(words))


def names_a_change(name: str) -> bool:
    """Tell whether the first verb in a name such as `tracker_closeIssue` asks for a change."""
    words = words_of(name)
    first = next((word for word in words if word in _READING | _WRITING), None)
    ends_as_a_read = bool(words) and words[-1] in (_READING | vocabulary.REPORT_NOUNS) - {"read"}
    if first is None:
        return not ends_as_a_read and not (_NOUNS_USED_AS_VERBS | {"convert", "transition"}).isdisjoint(words[:-1])
    is_noun = first == "saved" or (first in vocabulary.AMBIGUOUS_WRITING_VERBS and ends_as_a_read)
    return has_second_writing_verb(words) or (first in _WRITING and not is_noun)


def names_deletion(action: str) -> bool:
    return not vocabulary.DELETING_VERBS.isdisjoint(words_of(action))


def combined_effect(effects: Iterable[OperationEffect]) -> OperationEffect:
    """Return the effect of several things done together. They read only if each of them does."""
    found = set(effects)
    return "writes" if "writes" in found else "reads" if found == {"reads"} else "undecided"
