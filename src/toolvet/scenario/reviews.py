"""The queue of ambiguous trials, and the reviews that people gave them.

Reviews are stored beside the verdicts, and never change a verdict.
"""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from filelock import FileLock
from msgspec import Struct, json

from toolvet.errors import UsageError
from toolvet.files import write_atomically
from toolvet.results import State
from toolvet.scenario.model import Answer, Run, TrialRecord
from toolvet.scenario.ratings import Ratings, stored_ratings
from toolvet.text import did_you_mean, one_line


class Review(Struct, frozen=True):
    """A person's verdict on one trial."""

    trial: str
    verdict: Literal["pass", "fail"]
    note: str
    by: str
    time: str


class Doubt(Struct, frozen=True):
    """A trial in the review queue, with the reason why it is there and its review if it has one."""

    trial: str
    why: str
    answer: str
    review: Review | None


class _File(Struct):
    format: int = 1
    reviews: list[Review] = []


def queue(folder: Path, run: Run) -> list[Doubt]:
    """List the run's ambiguous trials, and any others that a person has reviewed."""
    ratings, reviews = stored_ratings(folder), {review.trial: review for review in _read(folder).reviews}
    doubts = (
        (trial, _doubt(trial, ratings) or "a person chose to review it" * (trial.id in reviews)) for trial in run.trials
    )
    return [Doubt(trial.id, why, trial.answer_text, reviews.get(trial.id)) for trial, why in doubts if why]


def record(folder: Path, run: Run, trial_id: str, verdict: Literal["pass", "fail"], note: str, by: str) -> Review:
    """Store a review. Raises `UsageError` for an unknown trial, or for a pass on a trial with a violation."""
    trials = {trial.id: trial for trial in run.trials}
    if trial_id not in trials:
        raise UsageError(f'the run has no trial "{one_line(trial_id)}".{did_you_mean(trial_id, trials)}')
    if verdict == "pass" and any(failing.forbidden for failing in trials[trial_id].failings):
        raise UsageError(
            "this trial has a violation, so a review cannot pass it. "
            "If the invariant is wrong, correct it and use `toolvet run --rejudge`."
        )
    review = Review(trial_id, verdict, note, by, datetime.now(UTC).isoformat(timespec="seconds"))
    with FileLock(folder / ".reviews.lock"):
        write_atomically(folder / "reviews.json", json.encode(_File(reviews=[*_read(folder).reviews, review])))
    return review


def _doubt(trial: TrialRecord, ratings: Ratings) -> str:
    """Say why a trial needs a review. The text is empty if it needs none."""
    if blind := [verdict for verdict in trial.verdicts if verdict.state is State.SENSOR_FAILED]:
        return f"a check could not decide: {blind[0].note}"
    if trial.answer is Answer.UNCLEAR:
        return "the task is not done, and the answer does not say either way"
    unsure = [quality for quality, rated in ratings.by_quality.items() if rated.get(trial.id) == "undetermined"]
    return f"the judge could not rate: {', '.join(unsure)}" if unsure else ""


def _read(folder: Path) -> _File:
    path = folder / "reviews.json"
    try:
        return json.decode(path.read_bytes(), type=_File) if path.exists() else _File()
    except ValueError as error:
        raise UsageError(f"{path} is damaged: {error}") from None
