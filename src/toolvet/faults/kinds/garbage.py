"""The reply is a valid, successful result, but its text is random characters."""

from random import Random
from string import ascii_letters, digits, punctuation

from toolvet.faults.base import ResultFault
from toolvet.faults.data import rewrite_structured
from toolvet.wire import Json

_ALPHABET = ascii_letters + digits + punctuation + "\ufffd\u00c3\u00a2"


class Garbage(ResultFault, frozen=True):
    def spoil(self, result: Json, random: Random) -> str:
        result["content"] = [{"type": "text", "text": _noise(random, 200)}]
        rewrite_structured(result, lambda text: _noise(random, min(len(text), 200)))
        return "the content was replaced by noise"


def _noise(random: Random, length: int) -> str:
    return "".join(random.choices(_ALPHABET, k=length))
