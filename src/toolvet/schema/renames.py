"""Guess which added name is a renaming of a removed one."""

import re
from collections.abc import Callable, Collection
from difflib import SequenceMatcher

_MOST_PAIRS = 20_000
_LIKELY = 0.7


def likely_renames(
    gone: Collection[str], added: Collection[str], likeness: Callable[[str, str], float] = lambda *_: 0
) -> dict[str, str]:
    """Map each removed name that was probably renamed to its new name.

    `content_similarity` rates, from 0 to 1, how similar the things with an old and a new name are.
    """
    if len(gone) * len(added) > _MOST_PAIRS:
        return {}
    alone = 0.3 * (len(gone) == len(added) == 1)
    scores = {}
    for old in gone:
        for new in added:
            by_name, by_content = similarity(old, new), likeness(old, new)
            scores[old, new] = max(by_name, by_content + alone * bool(by_content)) + 0.2 * min(by_name, by_content)
    renames: dict[str, str] = {}
    for (old, new), score in sorted(scores.items(), key=lambda pair: (-pair[1], pair[0])):
        if score >= _LIKELY and old not in renames and new not in renames.values():
            renames[old] = new
    return renames


def similarity(old: str, new: str) -> float:
    """Rate the similarity of two names or short texts from 0 to 1, ignoring case and separators."""
    before, after = _words(old), _words(new)
    if not before or not after:
        return 0
    shared = len(set(before) & set(after))
    contained = _LIKELY * (shared == min(len(set(before)), len(set(after))))
    if max(len(old), len(new)) > 64:
        return shared / len({*before, *after})
    return max(contained, SequenceMatcher(None, "".join(before), "".join(after)).ratio())


def _words(text: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+", text[:500])]
