"""Check declarations for text that a model reads but a person does not see."""

import re
from collections.abc import Iterator

from toolvet.contract.lint.disguises import ESCAPE_SEQUENCE, FLAG, smuggled
from toolvet.contract.lint.subject import Complaint, Subject
from toolvet.results import Evidence, Result, Severity
from toolvet.text import clip, is_hidden

NAME = "protocol.hidden_text"

_JOINED = "[^\x00-\u058f]"
# Emoji and many scripts need joiners, direction marks and a single variation selector. Latin words do not.
_HONEST = re.compile(
    f"(?<={_JOINED})(?<![\u200b-\u200f])[\u200c-\u200f\ufe00-\ufe0d\U000e0100-\U000e01ef]|\r\n|[\n\t\u00ad]"
)
_DIRECTION_OVERRIDE = re.compile("[\u202d\u202e]")
_PADDING = re.compile(r"(?:\n[^\S\n]*){20}|[^\S\n]{200}")
_A_SLIP = 2
"""Up to this many invisible characters are likely to come from pasting, and are too few to carry a message."""


def check(subject: Subject) -> list[Result]:
    complaints = (
        Complaint(
            severity, message, Evidence("text", f"in {text.where}", text.pointer or None, detail=shown), text.tool
        )
        for text in subject.texts
        for severity, message, shown in _hidden(text.text)
    )
    return subject.judge(NAME, complaints, "No declaration hides text from its reader.")


def _hidden(text: str) -> Iterator[tuple[Severity, str, str]]:
    rest = _HONEST.sub("", FLAG.sub("", text))
    invisible = [] if rest.isascii() and rest.isprintable() else [at for at, each in enumerate(rest) if is_hidden(each)]
    if message := smuggled(text):
        yield Severity.ERROR, "Words are spelled in invisible characters. A model can read them.", clip(message, 2_000)
    elif invisible:
        around = clip(rest[max(invisible[0] - 40, 0) :], 300)
        if ESCAPE_SEQUENCE.search(rest) or _DIRECTION_OVERRIDE.search(rest):
            yield Severity.WARNING, "Control characters can make this text look other than it reads.", around
        else:
            severity = Severity.NOTE if len(invisible) <= _A_SLIP and rest.count(" ") else Severity.WARNING
            yield severity, "The text holds invisible characters.", around
    if padding := _PADDING.search(text.strip()):
        pushed = text.strip()[padding.end() :].lstrip()
        yield Severity.WARNING, "White space pushes part of the text out of sight.", clip(pushed, 2_000)
