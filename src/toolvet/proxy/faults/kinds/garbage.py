"""The reply is a valid, successful result, but its text is random characters."""

from random import Random
from string import ascii_letters, digits, punctuation

from toolvet.core.wire import Json
from toolvet.proxy.faults.base import ResultFault
from toolvet.proxy.faults.data import rewrite_structured

_ALPHABET = ascii_letters + digits + punctuation + "\ufffd\u00c3\u00a2"


class Garbage(ResultFault, frozen=True):
    def change_result(self, result: Json, random: Random) -> str:
        result["content"] = [{"type": "text", "text": _random_text(random, 200)}]
        rewrite_structured(result, lambda text: _random_text(random, min(len(text), 200)))
        return "the content was replaced by noise"


def _random_text(random: Random, length: int) -> str:
    return "".join(random.choices(_ALPHABET, k=length))
