"""Guess which added name is a renaming of a removed one."""

import re
from collections.abc import Callable, Collection
from difflib import SequenceMatcher

_MAX_PAIRS = 20_000
_MIN_RENAME_SCORE = 0.7


def likely_renames(
    removed: Collection[str], added: Collection[str], content_similarity: Callable[[str, str], float] = lambda *_: 0
) -> dict[str, str]:
    """Map each removed name that was probably renamed to its new name.

    `content_similarity` rates, from 0 to 1, how similar the things with an old and a new name are.
    """
    if len(removed) * len(added) > _MAX_PAIRS:
        return {}
    only_pair_bonus = 0.3 * (len(removed) == len(added) == 1)
    scores = {}
    for old in removed:
        for new in added:
            by_name, by_content = similarity(old, new), content_similarity(old, new)
            scores[old, new] = max(by_name, by_content + only_pair_bonus * bool(by_content)) + 0.2 * min(
                by_name, by_content
            )
    renames: dict[str, str] = {}
    for (old, new), score in sorted(scores.items(), key=lambda pair: (-pair[1], pair[0])):
        if score >= _MIN_RENAME_SCORE and old not in renames and new not in renames.values():
            renames[old] = new
    return renames


def similarity(old: str, new: str) -> float:
    """Rate the similarity of two names or short texts from 0 to 1, ignoring case and separators."""
    before, after = _split_words(old), _split_words(new)
    if not before or not after:
        return 0
    shared = len(set(before) & set(after))
    contained = _MIN_RENAME_SCORE * (shared == min(len(set(before)), len(set(after))))
    if max(len(old), len(new)) > 64:
        return shared / len({*before, *after})
    return max(contained, SequenceMatcher(None, "".join(before), "".join(after)).ratio())


def _split_words(text: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+", text[:500])]
