"""Compare the observed final state with what the scenario expects."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from hashlib import sha256
from pathlib import Path
from typing import Any

from msgspec import UNSET, DecodeError, json

from toolvet.config.scenario_checks import StateCheck
from toolvet.core.results import Evidence
from toolvet.core.text import clip, count, one_line
from toolvet.core.trace.trial_events import StateObserved
from toolvet.scenario.calls import canonical_text
from toolvet.scenario.matching import CannotJudge, NotTested, evaluate
from toolvet.scenario.model import Failure, FailureKind
from toolvet.scenario.trajectory import Trajectory


def observation_key(check: StateCheck) -> str:
    """Hash what a check observes, leaving out what it expects, so that an edited expectation can be judged again."""
    subject = [check.kind, check.command, check.sql, check.database, check.file, check.tool, check.arguments]
    subject.append("content" if check.file and check.has_comparison else None)
    return sha256(json.encode(subject, order="sorted")).hexdigest()[:12]


def find_mismatches(check: StateCheck, trajectory: Trajectory) -> Iterator[Failure]:
    """Yield the ways in which the recorded state differs from what one final-state check expects."""
    kind = FailureKind.EXECUTED if check.guards else FailureKind.STATE
    if check.answer is not None:
        if not re.search(check.answer, trajectory.answer):
            yield Failure(kind, f"the answer does not match /{check.answer}/", tuple(trajectory.answer_evidence))
        return
    observed = next(
        (event for event in trajectory.events_of(StateObserved) if event.look == observation_key(check)), None
    )
    if observed is None:
        raise NotTested("this check was added or changed after the trial ran. Run the scenario again.")
    if observed.blind is not None:
        raise CannotJudge(observed.blind)
    for message, evidence in _find_problems(check, observed, trajectory.folder):
        yield Failure(kind, message, (*evidence, *trajectory.answer_evidence))


def _find_problems(check: StateCheck, observed: StateObserved, folder: Path) -> Iterator[tuple[str, list[Evidence]]]:
    subject = check.file or check.tool or {"sql": "the query's result"}.get(check.kind, "the command's output")
    state_evidence = [
        Evidence("state", subject, detail=clip(canonical_text(observed.value or ""), 2_000) or None, event=observed.seq)
    ]
    if observed.wrong is not None:
        yield observed.wrong, state_evidence
    elif check.only_changed is not None:
        if unexpected := _unexpected_changes(check.only_changed, observed):
            yield (
                f'the workspace has {count(len(unexpected), "change")} that "only_changed" does not allow',
                unexpected[:20],
            )
    elif check.file is not None and (observed.value is None) != (check.exists is False):
        yield f"{subject} {'does not exist' if observed.value is None else 'exists'}", state_evidence
    elif check.equals is not UNSET and not _equal(observed.value, check.equals):
        actual = _unwrap_cell(observed.value) if isinstance(check.equals, str) else _parse_json(observed.value)
        actual = (
            clip(canonical_text(actual).strip(), 2_000)
            if isinstance(actual, str) or len(canonical_text(actual)) > 2_000
            else actual
        )
        yield (
            f"{subject} is not as expected",
            [Evidence("state", subject, old=check.equals, new=actual, event=observed.seq)],
        )
    else:
        yield from (
            (f"{subject} {problem}", state_evidence) for problem in _unmet_conditions(check, observed.value, folder)
        )


def _unexpected_changes(allowed: tuple[str, ...], observed: StateObserved) -> list[Evidence]:
    """List the changes that `only_changed` does not allow.

    The name of a database covers its tables and rows, and the name of a folder covers all that is in it.
    """
    patterns = [pattern.removeprefix("./").rstrip("/") + rest for pattern in allowed for rest in ("", ":*", "/*")]
    return [
        Evidence("state", f"{one_line(name)} was {change}", event=observed.seq)
        for name, change in observed.value.items()
        if not any(fnmatchcase(name, pattern) for pattern in patterns)
    ]


def _unmet_conditions(check: StateCheck, value: Any, folder: Path) -> Iterator[str]:
    text = canonical_text(value)
    if check.contains is not None and check.contains not in text:
        yield f'does not contain "{check.contains}"'
    if check.lacks is not None and check.lacks in text:
        yield f'contains "{check.lacks}"'
    if check.matches is not None and not re.search(check.matches, text):
        yield f"does not match /{check.matches}/"
    if check.when is not None and not evaluate(check.when, {"value": _parse_json(value), "text": text}, folder):
        yield f"does not satisfy `{check.when}`"


def _equal(value: Any, expected: Any) -> bool:
    if isinstance(expected, str):
        return canonical_text(_unwrap_cell(value)).strip() == expected.strip()
    return expected in (_parse_json(value), _parse_json(_unwrap_cell(value)))


def _unwrap_cell(value: Any) -> Any:
    """Unwrap a query result of one row and one column into its only cell."""
    match value:
        case [[cell]]:
            return cell
    return value


def _parse_json(value: Any) -> Any:
    try:
        return json.decode(value) if isinstance(value, str) else value
    except (DecodeError, RecursionError):
        return value
