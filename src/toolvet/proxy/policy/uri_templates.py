"""Find URIs that a resource template can produce, so that the rules for URIs can decide about the template.

An expression such as `{id}` is taken to stand for any text, since servers differ in whether it may hold a slash.
"""

import re
from collections import deque
from collections.abc import Iterator
from fnmatch import fnmatchcase
from string import printable
from urllib.parse import quote

from toolvet.core.wire import Json

MAX_TEMPLATE_CHARACTERS = 2048
_TEMPLATE_TOKEN = re.compile(r"\{[^{}]*\}|.", re.DOTALL)
_GLOB_TOKEN = re.compile(r"\[!?\]?[^]]*\]|.", re.DOTALL)
_SINGLE_VARIABLE = re.compile(r"\{\+?([\w.]+)\*?\}")
_FILLER = "x"


def fill_template(template: str, values: Json) -> str:
    """Put the given values into a template, and leave its other expressions as they are."""
    return _SINGLE_VARIABLE.sub(lambda each: quote(str(values[each[1]])) if each[1] in values else each[0], template)


def example_uri(template: str, pattern: str) -> str | None:
    """Return a URI that the template can produce and the glob pattern matches, or None if there is none."""
    if len(template) > MAX_TEMPLATE_CHARACTERS:
        return None
    template_tokens, glob_tokens = _TEMPLATE_TOKEN.findall(template), _GLOB_TOKEN.findall(pattern)
    texts, queue = {(0, 0): ""}, deque([(0, 0)])
    while queue:
        in_template, in_glob = position = queue.popleft()
        template_token = template_tokens[in_template] if in_template < len(template_tokens) else None
        glob_token = glob_tokens[in_glob] if in_glob < len(glob_tokens) else None
        for template_step, glob_step, text in _steps(template_token, glob_token):
            if (following := (in_template + template_step, in_glob + glob_step)) not in texts:
                texts[following] = texts[position] + text
                queue.append(following)
    return texts.get((len(template_tokens), len(glob_tokens)))


def _steps(template_token: str | None, glob_token: str | None) -> Iterator[tuple[int, int, str]]:
    """Yield each way to go on: how many tokens it uses up on either side, and the text that it adds to the URI."""
    is_expression = template_token is not None and len(template_token) > 1
    if is_expression and glob_token == "*":
        yield from ((1, 1, _FILLER), (1, 0, _FILLER), (0, 1, _FILLER))
    elif is_expression:
        yield 1, 0, ""
        if glob_token and (character := _character_matching(glob_token)):
            yield 0, 1, character
    elif glob_token == "*":
        yield 0, 1, ""
        if template_token:
            yield 1, 0, template_token
    elif template_token and glob_token and fnmatchcase(template_token, glob_token):
        yield 1, 1, template_token


def _character_matching(glob_token: str) -> str | None:
    return next((each for each in _FILLER + glob_token + printable if fnmatchcase(each, glob_token)), None)
