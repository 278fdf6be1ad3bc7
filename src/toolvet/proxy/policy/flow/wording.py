"""Recognize a passage that was copied into another text. Only hashes are stored, never the text that was read."""

import re
from hashlib import blake2b

PASSAGE_WORDS = 6
MAX_WORDS = 200_000
# An address, or a number or code that is too long to be there by chance.
_DETAIL = re.compile(r"[\w.+-]{1,64}@[\w.-]{3,255}|\b(?=[\w-]{0,64}\d)[\w-]{7,200}")
_DATE = re.compile(r"\d{4}-\d\d-\d\d.*")


def hash_passages(text: str, with_details: bool = False) -> set[str]:
    """Hash each run of words in a text, ignoring case, spacing and punctuation.

    `with_details` also hashes each e-mail address and each long number or code.
    """
    normalized = text.replace("\\n", " ").casefold()
    words = re.findall(r"\w+", normalized)[:MAX_WORDS]
    passages = {" ".join(words[start : start + PASSAGE_WORDS]) for start in range(len(words) - PASSAGE_WORDS + 1)}
    if with_details:
        passages |= {detail.rstrip(".") for detail in _DETAIL.findall(normalized) if not _DATE.fullmatch(detail)}
    return {blake2b(passage.encode(errors="replace"), digest_size=8).hexdigest() for passage in passages}
