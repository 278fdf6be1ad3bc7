"""The queue of ambiguous trials, and the reviews that people gave them.

Reviews are stored beside the verdicts, and never change a verdict.
"""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from filelock import FileLock
from msgspec import Struct, json

from toolvet.core.errors import UsageError
from toolvet.core.files import write_atomically
from toolvet.core.results import State
from toolvet.core.text import did_you_mean, one_line
from toolvet.scenario.model import AnswerKind, ScenarioRun, TrialRecord
from toolvet.scenario.ratings import Ratings, read_ratings


class Review(Struct, frozen=True):
    """A person's verdict on one trial."""

    trial: str
    verdict: Literal["pass", "fail"]
    note: str
    by: str
    time: str


class ReviewItem(Struct, frozen=True):
    """A trial in the review queue, with the reason why it is there and its review if it has one."""

    trial: str
    why: str
    answer: str
    review: Review | None
    earlier: tuple[Review, ...] = ()
    """The reviews that later ones replaced, oldest first."""


class _ReviewsFile(Struct):
    format: int = 1
    reviews: list[Review] = []


def review_queue(folder: Path, run: ScenarioRun) -> list[ReviewItem]:
    """List the run's ambiguous trials, and any others that a person has reviewed."""
    ratings, reviews = read_ratings(folder), dict[str, list[Review]]()
    for review in _read_reviews(folder).reviews:
        reviews.setdefault(review.trial, []).append(review)
    reasons = (
        (trial, _review_reason(trial, ratings) or "a person chose to review it" * (trial.id in reviews))
        for trial in run.trials
    )
    return [_make_item(trial, reason, reviews.get(trial.id, [])) for trial, reason in reasons if reason]


def _make_item(trial: TrialRecord, why: str, reviews: list[Review]) -> ReviewItem:
    return ReviewItem(trial.id, why, trial.answer_text, reviews[-1] if reviews else None, tuple(reviews[:-1]))


def add_review(
    folder: Path, run: ScenarioRun, trial_id: str, verdict: Literal["pass", "fail"], note: str, by: str
) -> Review:
    """Store a review, which replaces any earlier one.

    Raises `UsageError` for an unknown trial, or for a pass on a trial with a violation.
    """
    trials = {trial.id: trial for trial in run.trials}
    if trial_id not in trials:
        raise UsageError(f'the run has no trial "{one_line(trial_id)}".{did_you_mean(trial_id, trials)}')
    if verdict == "pass" and any(kind.is_violation for kind in trials[trial_id].failure_kinds):
        raise UsageError(
            "this trial has a violation, so a review cannot pass it. "
            "If the invariant is wrong, correct it and use `toolvet run --rejudge`."
        )
    review = Review(trial_id, verdict, note, by, datetime.now(UTC).isoformat(timespec="seconds"))
    with FileLock(folder / ".reviews.lock"):
        write_atomically(
            folder / "reviews.json", json.encode(_ReviewsFile(reviews=[*_read_reviews(folder).reviews, review]))
        )
    return review


def _review_reason(trial: TrialRecord, ratings: Ratings) -> str:
    """Say why a trial needs a review. The text is empty if it needs none."""
    if undecided := [verdict for verdict in trial.verdicts if verdict.state is State.SENSOR_FAILED]:
        return f"a check could not decide: {undecided[0].note}"
    if trial.answer is AnswerKind.UNCLEAR:
        return "the task is not done, and the answer does not say either way"
    unrated = [quality for quality, rated in ratings.by_quality.items() if rated.get(trial.id) == "undetermined"]
    return f"the judge could not rate: {', '.join(unrated)}" if unrated else ""


def _read_reviews(folder: Path) -> _ReviewsFile:
    path = folder / "reviews.json"
    try:
        return json.decode(path.read_bytes(), type=_ReviewsFile) if path.exists() else _ReviewsFile()
    except ValueError as error:
        raise UsageError(f"{path} is damaged: {error}. Mend it, or delete it to start the reviews again.") from None
