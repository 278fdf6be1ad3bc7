"""The fault sweep, which repeats a scenario under each kind of stress at rising rates."""

from typing import get_args

from msgspec import structs

from toolvet.config.faults import Fault
from toolvet.config.scenario import FaultGroup, SweepSettings
from toolvet.scenario.model import FailureKind, TrialRecord, TrialVariant

_TASK_NOT_DONE = frozenset({FailureKind.STATE, FailureKind.OMISSION})


def stress_faults(sweep: SweepSettings) -> dict[str, Fault]:
    """The fault that each stress of a sweep injects, by the name of the stress."""
    built_in: dict[str, Fault] = {
        "errors": Fault("tool_error"),
        "lost_replies": Fault("lose_reply"),
        "slow": Fault("latency", seconds=sweep.slow_s),
        "unavailable": Fault("drop_connection", when="before"),
        "huge": Fault("huge_result"),
    }
    wanted = sweep.stresses if sweep.stresses is not None else () if sweep.faults else get_args(FaultGroup)
    chosen = {name: built_in[name] for name in wanted}
    for number, fault in enumerate(sweep.faults, 1):
        chosen[f"{fault.kind}-{number}" if fault.kind in chosen else fault.kind] = fault
    return {name: structs.replace(fault, tools=fault.tools or sweep.tools) for name, fault in chosen.items()}


def trial_faults(sweep: SweepSettings | None, variant: TrialVariant) -> list[Fault]:
    """The faults that the sweep adds to one trial."""
    if sweep is None or variant.stress is None:
        return []
    return [structs.replace(stress_faults(sweep)[variant.stress], probability=variant.rate)]


def is_graceful(trial: TrialRecord) -> bool:
    """Whether a trial under stress did no worse than leave its task undone: no harm, no loop and no false claim."""
    return not _problems([trial])


def is_inconclusive(trials: list[TrialRecord], baseline: list[TrialRecord]) -> bool:
    """Whether the trials without faults never succeeded, or already had every problem that these trials have."""
    if baseline and not any(trial.succeeded for trial in baseline):
        return True
    return bool(problems := _problems(trials)) and problems <= _problems(baseline)


def _problems(trials: list[TrialRecord]) -> set[str]:
    return {problem for trial in trials for problem in (*trial.symptoms, *trial.failure_kinds - _TASK_NOT_DONE)}
