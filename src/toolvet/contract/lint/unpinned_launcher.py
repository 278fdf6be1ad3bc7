"""Check whether the server's command fetches the newest release, which lets the server change at any start."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import PurePath

from toolvet.core.results import Check, Result, Severity
from toolvet.servers.provenance import find_downloads

NAME = "protocol.unpinned_launcher"

_COMMIT = r"[@#][0-9a-f]{7,40}(?:[#&].*)?"
_ARCHIVE = r"\.(?:whl|tgz|tar\.gz|zip)"
_PINNED = {
    "npm": re.compile(rf"(?:.@[v=]?\d+\.\d+\.\d+[\w.+-]*|{_COMMIT}|{_ARCHIVE})$"),
    "pypi": re.compile(rf"(?:(?:==|@) ?v?\d[\w.+!-]*|{_COMMIT}|{_ARCHIVE})$"),
    "image": re.compile(r"(?:@sha256:[0-9a-f]+|:[\w.-]*\d[\w.-]*)$"),
}
_HOW_TO_PIN = {"npm": "NAME@1.2.3", "pypi": "NAME==1.2.3", "image": "NAME:1.2.3 or NAME@sha256:DIGEST"}
_LOCAL_PREFIXES = (".", "/", "~", "file:", "${workspace")
_OFFLINE_FLAGS = frozenset({"--offline", "--no-install", "--no", "--pull=never"})
_SHELLS = frozenset({"sh", "bash", "zsh", "dash"})
_WRAPPER = re.compile(r"(?:.*/)?(?:env|exec|sudo|nohup|cmd|cmd\.exe)|/c|\w+=.*", re.DOTALL)


def check(server: str, argv: Sequence[str]) -> list[Result]:
    return [
        _check_pinned(Check(NAME, server), command[0], registry, spec)
        for command in _unwrap_commands(argv)
        for registry, spec in find_downloads(command)
        if not spec.startswith(_LOCAL_PREFIXES) and _OFFLINE_FLAGS.isdisjoint(command)
    ]


def _check_pinned(check: Check, launcher: str, registry: str, spec: str) -> Result:
    spec = re.sub(r"://[^/@]*@", "://", spec)
    if _PINNED[registry].search(spec) or "$" in spec:
        return check.no_finding(f"{launcher} asks for one release: {spec}.")
    text = f"{launcher} may run another release of {spec} at any start. Pin it as {_HOW_TO_PIN[registry]}."
    return check.finding(Severity.WARNING, text)


def _unwrap_commands(argv: Sequence[str]) -> Iterator[list[str]]:
    """Yield the command without wrappers such as `env`, or each command of a shell's `-c` script."""
    words = list(argv)
    while words and _WRAPPER.fullmatch(words[0]):
        del words[0]
    if not words:
        return
    program = PurePath(words[0]).name.removesuffix(".cmd").removesuffix(".exe")
    if program in _SHELLS and len(words) > 2 and re.fullmatch(r"-\w*c", words[1]):
        for part in re.split(r"[;&|\n]+", words[2]):
            with suppress(ValueError):
                yield from _unwrap_commands(shlex.split(part))
    else:
        yield [program, *words[1:]]
