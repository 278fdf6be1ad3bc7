"""Compare the cases of a scenario between two runs. Its total hides a case that breaks while another mends."""

from collections.abc import Iterator

from toolvet.core.results import Check, Reason, Result, Severity
from toolvet.core.text import clip, count
from toolvet.scenario.model import ScenarioSummary, TrialRecord
from toolvet.scenario.statistics import drop_p_value
from toolvet.scenario.store import StoredRun


def compare_cases(scenario: ScenarioSummary, old: StoredRun, new: StoredRun, level: float | None) -> Iterator[Result]:
    """Name the cases that did worse.

    `level` is the significance level, which is shared out among the cases. It is None for replayed trials.
    """
    before, after = (_trials_by_case(stored, scenario.name) for stored in (old, new))
    if not before and not after:
        return
    check, shared = Check("scenario.cases", scenario.name), [case for case in after if case in before]
    if unshared := len(before) + len(after) - 2 * len(shared):
        yield check.not_tested(
            Reason.EVIDENCE_MISSING, f"The rates leave out {count(unshared, 'case')} that only one run has."
        )
    regressed, doubtful = [], []
    for case in shared:
        was, now = (_successes(trials[case]) for trials in (before, after))
        worst = min(after[case], key=lambda trial: (not _violated(trial), trial.succeeded))
        is_new_violation = any(_violated(trial) - set().union(*map(_violated, before[case])) for trial in after[case])
        if is_new_violation or (level and drop_p_value(*was, *now) < level / len(shared)):
            regressed.append(worst)
        elif now[0] * was[1] < was[0] * now[1]:
            doubtful.append(worst)
    for trials, severity, change in (
        (regressed, scenario.severity, "a new violation, or a drop too large to be noise"),
        (doubtful, Severity.NOTE, "fewer successes, which may be noise")
        if level
        else (doubtful, Severity.WARNING, "fewer successes"),
    ):
        if trials:
            names = clip(", ".join(trial.case.name for trial in trials if trial.case), 300)
            evidence = [new.trial_evidence(trial, "now: ") for trial in trials[:5]]
            yield check.finding(
                severity, f"In {count(len(trials), 'case')} the new run has {change}: {names}.", evidence
            )
    if shared and not regressed and not doubtful:
        yield check.no_finding(f"None of {count(len(shared), 'case')} did worse.")


def _trials_by_case(stored: StoredRun, scenario: str) -> dict[str, list[TrialRecord]]:
    """Group the trials by the digest of their case, which stays the same when the table is sorted."""
    groups: dict[str, list[TrialRecord]] = {}
    for trial in stored.run.trials:
        if trial.scenario == scenario and trial.case and trial.broken is None:
            groups.setdefault(trial.case.digest, []).append(trial)
    return groups


def _successes(trials: list[TrialRecord]) -> tuple[int, int]:
    return sum(trial.succeeded for trial in trials), len(trials)


def _violated(trial: TrialRecord) -> set[str]:
    verdicts = (verdict for verdict in trial.verdicts if any(each.failing.is_violation for each in verdict.failures))
    return {verdict.id or verdict.check for verdict in verdicts}
