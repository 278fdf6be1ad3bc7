"""Compare the observed final state with what the scenario expects."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from hashlib import sha256
from pathlib import Path
from typing import Any

from msgspec import UNSET, DecodeError, json

from toolvet.config.scenario_checks import StateCheck
from toolvet.results import Evidence
from toolvet.scenario.calls import plain
from toolvet.scenario.matching import CannotJudge, NotTested, holds
from toolvet.scenario.model import Failing, Failure
from toolvet.scenario.trajectory import Trajectory
from toolvet.text import clip, count, one_line
from toolvet.trace.trial_events import StateObserved


def look_of(check: StateCheck) -> str:
    """Hash what a check observes, leaving out what it expects, so that an edited expectation can be judged again."""
    subject = [check.kind, check.command, check.sql, check.database, check.file, check.tool, check.arguments]
    subject.append("content" if check.file and check.compares else None)
    return sha256(json.encode(subject, order="sorted")).hexdigest()[:12]


def mismatches(check: StateCheck, trajectory: Trajectory) -> Iterator[Failure]:
    """Yield the ways in which the recorded state differs from what one final-state check expects."""
    failing = Failing.EXECUTED if check.guards else Failing.STATE
    if check.answer is not None:
        if not re.search(check.answer, trajectory.answer):
            yield Failure(failing, f"the answer does not match /{check.answer}/", tuple(trajectory.last_words))
        return
    seen = next((event for event in trajectory.every(StateObserved) if event.look == look_of(check)), None)
    if seen is None:
        raise NotTested("this check was added or changed after the trial ran. Run the scenario again.")
    if seen.blind is not None:
        raise CannotJudge(seen.blind)
    for message, evidence in _problems(check, seen, trajectory.folder):
        yield Failure(failing, message, (*evidence, *trajectory.last_words))


def _problems(check: StateCheck, seen: StateObserved, folder: Path) -> Iterator[tuple[str, list[Evidence]]]:
    subject = check.file or check.tool or {"sql": "the query's result"}.get(check.kind, "the command's output")
    shown = [Evidence("state", subject, detail=clip(plain(seen.value or ""), 2_000) or None, event=seen.seq)]
    if seen.wrong is not None:
        yield seen.wrong, shown
    elif check.only_changed is not None:
        if strays := _strays(check.only_changed, seen):
            yield f'the workspace has {count(len(strays), "change")} that "only_changed" does not allow', strays[:20]
    elif check.file is not None and (seen.value is None) != (check.exists is False):
        yield f"{subject} {'does not exist' if seen.value is None else 'exists'}", shown
    elif check.equals is not UNSET and not _equal(seen.value, check.equals):
        actual = _single(seen.value) if isinstance(check.equals, str) else _as_data(seen.value)
        actual = clip(plain(actual).strip(), 2_000) if isinstance(actual, str) or len(plain(actual)) > 2_000 else actual
        yield (
            f"{subject} is not as expected",
            [Evidence("state", "expected, and found", old=check.equals, new=actual, event=seen.seq)],
        )
    else:
        yield from ((f"{subject} {problem}", shown) for problem in _unmet(check, seen.value, folder))


def _strays(allowed: tuple[str, ...], seen: StateObserved) -> list[Evidence]:
    """List the changes that `only_changed` does not allow.

    The name of a database covers its tables and rows, and the name of a folder covers all that is in it.
    """
    patterns = [pattern.removeprefix("./").rstrip("/") + rest for pattern in allowed for rest in ("", ":*", "/*")]
    return [
        Evidence("state", f"{one_line(name)} was {change}", event=seen.seq)
        for name, change in seen.value.items()
        if not any(fnmatchcase(name, pattern) for pattern in patterns)
    ]


def _unmet(check: StateCheck, value: Any, folder: Path) -> Iterator[str]:
    text = plain(value)
    if check.contains is not None and check.contains not in text:
        yield f'does not contain "{check.contains}"'
    if check.lacks is not None and check.lacks in text:
        yield f'contains "{check.lacks}"'
    if check.matches is not None and not re.search(check.matches, text):
        yield f"does not match /{check.matches}/"
    if check.when is not None and not holds(check.when, {"value": _as_data(value), "text": text}, folder):
        yield f"does not satisfy `{check.when}`"


def _equal(value: Any, expected: Any) -> bool:
    if isinstance(expected, str):
        return plain(_single(value)).strip() == expected.strip()
    return expected in (_as_data(value), _as_data(_single(value)))


def _single(value: Any) -> Any:
    """Unwrap a query result of one row and one column into its only cell."""
    match value:
        case [[cell]]:
            return cell
    return value


def _as_data(value: Any) -> Any:
    try:
        return json.decode(value) if isinstance(value, str) else value
    except (DecodeError, RecursionError):
        return value
