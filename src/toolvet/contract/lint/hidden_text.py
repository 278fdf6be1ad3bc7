"""Check declarations for text that a model reads but a person does not see."""

import re
from collections.abc import Iterator

from toolvet.contract.lint.lint_input import LintInput, LintIssue
from toolvet.core.prompt_injection.disguises import ESCAPE_SEQUENCE, REGION_FLAG, decode_invisible_text
from toolvet.core.results import Evidence, Result, Severity
from toolvet.core.text import clip, is_hidden

NAME = "protocol.hidden_text"

_JOINING_CHARACTER = "[^\x00-\u058f]"
# Emoji and many scripts need joiners, direction marks and a single variation selector. Latin words do not.
_LEGITIMATE_INVISIBLES = re.compile(
    f"(?<={_JOINING_CHARACTER})(?<![\u200b-\u200f])[\u200c-\u200f\ufe00-\ufe0d\U000e0100-\U000e01ef]|\r\n|[\n\t\u00ad]"
)
_DIRECTION_OVERRIDE = re.compile("[\u202d\u202e]")
_PADDING = re.compile(r"(?:\n[^\S\n]*){20}|[^\S\n]{200}")
_MAX_ACCIDENTAL_INVISIBLES = 2
"""Up to this many invisible characters are likely to come from pasting, and are too few to carry a message."""


def check(lint_input: LintInput) -> list[Result]:
    issues = (
        LintIssue(
            severity, message, Evidence("text", f"in {text.where}", text.pointer or None, detail=excerpt), text.tool
        )
        for text in lint_input.texts
        for severity, message, excerpt in _find_hidden_text(text.text)
    )
    return lint_input.to_results(NAME, issues, "No declaration hides text from its reader.")


def _find_hidden_text(text: str) -> Iterator[tuple[Severity, str, str]]:
    rest = _LEGITIMATE_INVISIBLES.sub("", REGION_FLAG.sub("", text))
    invisible = (
        [] if rest.isascii() and rest.isprintable() else [index for index, char in enumerate(rest) if is_hidden(char)]
    )
    if message := decode_invisible_text(text):
        yield Severity.ERROR, "Words are spelled in invisible characters. A model can read them.", clip(message, 2_000)
    elif invisible:
        context = clip(rest[max(invisible[0] - 40, 0) :], 300)
        if ESCAPE_SEQUENCE.search(rest) or _DIRECTION_OVERRIDE.search(rest):
            yield Severity.WARNING, "Control characters can make this text look other than it reads.", context
        else:
            severity = (
                Severity.NOTE if len(invisible) <= _MAX_ACCIDENTAL_INVISIBLES and rest.count(" ") else Severity.WARNING
            )
            yield severity, "The text holds invisible characters.", context
    if padding := _PADDING.search(text.strip()):
        after_padding = text.strip()[padding.end() :].lstrip()
        yield Severity.WARNING, "White space pushes part of the text out of sight.", clip(after_padding, 2_000)
