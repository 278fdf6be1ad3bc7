"""Recognise a description's claim that its tool only reads."""

import re

_READ_ONLY = r"read[- ]?only\b(?![- ](?:mode|flag|attribute|field|link|propert|status|state|setting|file|user|replica))"
_CLAIM = re.compile(
    rf"""(?:^|[.!;]\s+|\n)[\W_]*(?:(?:a|an|safe|strictly),?\s+)*{_READ_ONLY}(?!\s*(?::\s*)?(?:\(?bool|whether|if\b))
      | [(\[]\s*read[- ]?only\s*[)\]](?!\s*:)
      | \b(?:this|it|this\ (?:tool|operation|action|call|endpoint|query))\ is\ (?:a\ |an\ )?(?:\w+ly\ )?{_READ_ONLY}
      | (?:^|[.!;]\s+|\n)\s*(?:this\ tool\ )?(?:runs?|executes?|performs?|provides?|offers?)\ (?:a\ |an\ )?{_READ_ONLY}
      | \b(?:does\ not|doesn't|never|will\ not|won't)\ (?:modif(?:y|ies)|changes?|writes?)\ any(?:thing|\ data)
        \s*(?:[.!;)]|$)
      | (?:^|[.!;]\s+)(?:it\ )?makes\ no\ changes\s*(?:[.!;]|$)""",
    re.IGNORECASE | re.VERBOSE,
)
_CONDITION = re.compile(r"\b(?:if|when|unless|whether|by default|except)\b", re.IGNORECASE)


def claims_read_only(description: object) -> bool:
    """Tell whether a description says that the tool itself only reads, with no condition in the same sentence.

    A mention of something else that is read-only, as in "fails in read-only mode", is no such claim.
    """
    text = description[:10_000] if isinstance(description, str) else ""
    for claim in _CLAIM.finditer(text):
        before = re.split(r"[.!\n]", text[: claim.end() - 1])[-1]
        after = re.split(r"[.!\n]", text[claim.end() - 1 :])[0]
        if not _CONDITION.search(before + after):
            return True
    return False
