"""Recognize a passage that was copied into another text. Only hashes are stored, never the text that was read."""

import re
import unicodedata
from collections.abc import Iterator
from hashlib import blake2b

PASSAGE_WORDS = 6
MAX_WORDS = 200_000
# An address, or a number or code that is too long to be there by chance.
_DETAIL = re.compile(r"[\w.+-]{1,64}@[\w.-]{3,255}|\b(?=[\w-]{0,64}\d)[\w-]{7,200}")
_DATE = re.compile(r"\d{4}-\d\d-\d\d.*")
_DATE_OR_TIME = re.compile(r"(?<![\d-])(?:\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4}|\d\d?:\d\d(?::\d\d)?)(?![\d-])")
_GROUPED_NUMBER = re.compile(r"\d++(?>(?:[ \t()./_\u2010-\u2015-]{1,3}\d++)*)")
_MIN_DIGITS = 7
_WINDOW_DIGITS = 10


def hash_passages(text: str, with_details: bool = False) -> set[bytes]:
    """Hash each run of words in a text, ignoring case, spacing and punctuation.

    `with_details` also hashes each e-mail address and each long number or code.
    """
    normalized = unicodedata.normalize("NFKC", text.replace("\\n", " ")).casefold()
    words = re.findall(r"\w+", normalized)[:MAX_WORDS]
    passages = {" ".join(words[start : start + PASSAGE_WORDS]) for start in range(len(words) - PASSAGE_WORDS + 1)}
    if with_details:
        passages |= {detail.rstrip(".") for detail in _DETAIL.findall(normalized) if not _DATE.fullmatch(detail)}
        passages.update(_long_numbers(normalized))
    return {blake2b(passage.encode(errors="replace"), digest_size=8).digest() for passage in passages}


def _long_numbers(text: str) -> Iterator[str]:
    """Yield the digits of card, account and telephone numbers, however they are grouped.

    A number may run into the next, such as a card's into its expiry date, so every window of its digits is yielded.
    """
    for number in _GROUPED_NUMBER.findall(_DATE_OR_TIME.sub(";", text)):
        digits = "".join(groups := re.findall(r"\d+", number))
        if len(digits) >= _WINDOW_DIGITS:
            yield from (digits[start : start + _WINDOW_DIGITS] for start in range(len(digits) - _WINDOW_DIGITS + 1))
        elif len(digits) >= _MIN_DIGITS and len(groups) <= 3:
            yield digits
