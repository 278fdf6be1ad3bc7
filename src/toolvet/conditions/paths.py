"""Compare paths by meaning: whole names, with `..` and links resolved.

Servers read a path in different ways. Where two common readings disagree, the answer is an error and not a guess,
so that neither an allowing nor a denying rule can be slipped past.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

MAX_CHARACTERS = 4096

_EXPANDED_BY_SOME = re.compile(r"^~|^[A-Za-z][A-Za-z0-9+.-]*:/|\$[{(A-Za-z_]|[\x00-\x1f]")


def within(path: object, folder: object, *, start: Path | None = None, working: Sequence[Path] = ()) -> bool:
    """Whether `path` is `folder` or lies below it.

    Relative ones begin at `start`. But `path` begins at the `working` folders, if given: where its server may run.
    """
    if not isinstance(path, str) or not isinstance(folder, str):
        raise ValueError("it takes two strings")
    if len(path) > MAX_CHARACTERS or _EXPANDED_BY_SOME.search(path):
        raise ValueError("this is not a plain path")
    base = str(start or Path.cwd())
    inside = os.path.join(os.path.realpath(os.path.join(base, os.path.expanduser(folder))), "")  # noqa: PTH111, PTH118
    readings = {reading for origin in [*map(str, working)] or [base] for reading in _readings(path, origin)}
    answers = {f"{os.path.realpath(reading)}/".startswith(inside) for reading in readings}
    if len(answers) > 1:
        raise ValueError("servers differ on where this path leads")
    return answers.pop()


def _readings(path: str, base: str) -> set[str]:
    spellings = {path, path.strip(), path.replace("\\", "/"), unquote(path)}
    joined = {os.path.join(base, spelling) for spelling in spellings}  # noqa: PTH118
    # The kernel follows a link before it applies `..`; Node's path.resolve and Python's abspath do the reverse.
    return joined | {os.path.normpath(spelling) for spelling in joined}
