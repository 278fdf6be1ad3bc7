"""Test whether a path lies in a folder, by whole names and with `..` and links resolved.

Servers interpret a path in different ways. Where two common interpretations disagree, the answer is an error and not a
guess, so that no caller can get round an allowing or a denying rule.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

MAX_CHARACTERS = 4096

_AMBIGUOUS_SYNTAX = re.compile(r"^~|^[A-Za-z][A-Za-z0-9+.-]*:/|^\s*\$[A-Za-z_]|\$[{(]|[\x00-\x1f]")
_VARIABLE = re.compile(r"\$[A-Za-z_]\w*")


def within(
    path: object, folder: object, *, base_folder: Path | None = None, working_folders: Sequence[Path] = ()
) -> bool:
    """Whether `path` is `folder` or lies below it.

    Relative paths begin at `base_folder`. If `working_folders` names the folders in which the server may run, a
    relative `path` begins at each of those instead.
    """
    if not isinstance(path, str) or not isinstance(folder, str):
        raise ValueError("the path and the folder must both be strings")
    if len(path) > MAX_CHARACTERS or _AMBIGUOUS_SYNTAX.search(path):
        raise ValueError("the path is too long, or holds a leading ~, a URL scheme, a variable or a control character")
    base = str(base_folder or Path.cwd())
    folder_prefix = os.path.join(os.path.realpath(os.path.join(base, os.path.expanduser(folder))), "")  # noqa: PTH111, PTH118
    origins = [*map(str, working_folders)] or [base]
    candidates = {candidate for origin in origins for candidate in _interpretations(path, origin)}
    answers = {f"{os.path.realpath(candidate)}/".startswith(folder_prefix) for candidate in candidates}
    if any(_variable_could_decide(path, origin, folder_prefix) for origin in origins):
        answers = {True, False}
    if len(answers) > 1:
        raise ValueError("the path is ambiguous: some servers would resolve it inside the folder, and others outside")
    return answers.pop()


def _variable_could_decide(path: str, base: str, folder_prefix: str) -> bool:
    """Whether a server that expands `$name` could enter or leave the folder by it, whatever the variable holds.

    Deeper down, as in `routes/$id.tsx` or `Outer$Inner.class`, it is an ordinary name.
    """
    if (variable := _VARIABLE.search(path)) is None:
        return False
    parent = os.path.join(os.path.realpath(Path(base, path[: variable.start()] + "x").parent), "")  # noqa: PTH118
    return "/../" in f"{path[variable.end() :]}/" or (folder_prefix.startswith(parent) and folder_prefix != parent)


def _interpretations(path: str, base: str) -> set[str]:
    forms = {path, path.strip(), path.replace("\\", "/"), unquote(path)}
    if "$" in path:
        forms |= {_VARIABLE.sub("", path), os.path.expandvars(path)}
    joined = {os.path.join(base, form) for form in forms}  # noqa: PTH118
    # The kernel follows a link before it applies `..`; Node's path.resolve and Python's abspath do the reverse.
    return joined | {os.path.normpath(form) for form in joined}
