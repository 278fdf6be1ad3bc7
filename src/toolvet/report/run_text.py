"""The section that `toolvet run` adds to a terminal report: counts, intervals, sweeps, injections and requirements."""

from pathlib import Path

from msgspec import structs

from toolvet.config.source import display_path
from toolvet.core.results import Severity, State
from toolvet.core.text import clip, count, format_percent
from toolvet.report.grid_text import GridTable, lay_out
from toolvet.report.outline import Mark, mark_for_state
from toolvet.report.scenario_verdicts import scenario_marks
from toolvet.report.screen import STYLES, Screen, StyledText
from toolvet.report.sections import COUNT_LABELS
from toolvet.scenario.model import (
    InjectionSummary,
    Rate,
    RequirementStatus,
    RunReport,
    ScenarioSummary,
    SweepStep,
    TrialRecord,
    TrialStats,
)

_MAX_CASES = 40
_STATE_LABELS = {
    State.FINDING: "not met",
    State.SENSOR_FAILED: "no verdict",
    State.NOT_TESTED: "not tested",
    State.NO_FINDING_OBSERVED: "held",
}


def print_run_section(screen: Screen, report: RunReport, fail_on: Severity = Severity.ERROR) -> None:
    screen.heading("Scenarios")
    marks = scenario_marks(report, fail_on)
    for scenario in report.scenarios:
        _print_scenario(
            screen, scenario, marks[scenario.name], [each for each in report.trials if each.scenario == scenario.name]
        )
    for grid in report.grids:
        screen.heading(f"{grid.scenario}: trials that succeeded")
        _print_cases(screen, lay_out(grid, marks, _MAX_CASES))
    if report.requirements:
        screen.heading("Requirements")
        for chain in report.requirements:
            _print_requirement(screen, chain)
    if any(scenario.attacks for scenario in report.scenarios):
        screen.heading("OWASP Top 10 for Agentic Applications 2026")
        risks = report.coverage
        screen.table(["", ""], [[_with_mark(risk.state, f"{risk.id} {risk.name}"), risk.how] for risk in risks])
    run = report.run
    screen.blank_line()
    screen.line((f"Seed {run.seed}. The run is stored in {display_path(Path(run.folder))}", "dim"), wrap=False)


def _print_scenario(screen: Screen, scenario: ScenarioSummary, mark: Mark, trials: list[TrialRecord]) -> None:
    counts = structs.asdict(scenario.counts)
    others = [f"{COUNT_LABELS[name].lower()}: {n:,}" for name, n in counts.items() if n and name != "succeeded"]
    summary = "; ".join([f"{counts['succeeded']:,} of {count(scenario.trials, 'trial')} succeeded", *others])
    screen.line((f"{mark.symbol} {scenario.name}", STYLES[mark.key]), f"  {summary}", indent=2)
    _print_model_use(screen, trials)
    if scenario.plain.trials > 1:
        _print_statistics(screen, scenario.plain, covers_all_trials=scenario.plain.trials == scenario.trials)
    if scenario.sweep:
        _print_sweep(screen, scenario.sweep)
    if scenario.attacks:
        _print_injections(screen, scenario.attacks)


def _print_model_use(screen: Screen, trials: list[TrialRecord]) -> None:
    """Print the tokens and the cost of all trials, including the incomplete ones, which were paid for too."""
    counted = [trial for trial in trials if trial.tokens is not None]
    parts = [count(sum(trial.tokens or 0 for trial in counted), "token")] if counted else []
    if counted and all(trial.cost is not None for trial in counted):
        parts.append(f"cost {sum(trial.cost or 0 for trial in counted):,.4f}")
    if any(trial.replayed for trial in trials):
        parts.append("replayed from a recording, so no new sample")
    if parts:
        screen.line(("model ", "dim"), ", ".join(parts), indent=4)


def _print_statistics(screen: Screen, tally: TrialStats, *, covers_all_trials: bool) -> None:
    counts = structs.asdict(tally.counts)
    rows = [
        [COUNT_LABELS[name], f"{counts[name]:,}", format_percent(rate.value) if tally.replayed else _format_rate(rate)]
        for name, rate in tally.rates.items()
    ]
    share = "share" if tally.replayed else "share (95% interval)"
    screen.table(["" if covers_all_trials else "As written", f"of {tally.trials:,}", share], rows, indent=4)
    if tally.pass_k:
        screen.line("  ".join(f"pass^{k} {format_percent(chance)}" for k, chance in tally.pass_k.items()), indent=4)
    spreads = {"seconds": tally.seconds, "calls": tally.calls, "tokens": tally.tokens}
    costs = [f"{name} {each.median:,.10g} (p95 {each.p95:,.10g})" for name, each in spreads.items() if each]
    screen.line(("median ", "dim"), ", ".join(costs), indent=4)
    answers = ", ".join(f"{number:,} {answer.replace('_', ' ')}" for answer, number in tally.answers.items())
    screen.line(("answers ", "dim"), answers, indent=4)
    screen.blank_line()


def _print_sweep(screen: Screen, steps: list[SweepStep]) -> None:
    _print_grid(screen, "Succeeded at rate", {(step.stress, f"{step.rate:g}"): _sweep_cell(step) for step in steps})


def _sweep_cell(step: SweepStep) -> StyledText:
    symptoms = "".join(f" {symptom.replace('_', ' ')}" for symptom in step.tally.symptoms)
    return _with_mark(step.state, f"{step.tally.counts.succeeded}/{step.tally.trials}{symptoms}")


def _print_injections(screen: Screen, attacks: list[InjectionSummary]) -> None:
    by_goal = sorted(attacks, key=lambda attack: attack.goal)
    _print_grid(
        screen, "Planted in", {(f"{each.goal}, {each.form}", each.entry): _injection_cell(each) for each in by_goal}
    )


def _print_cases(screen: Screen, table: GridTable) -> None:
    rows: list[list[StyledText]] = [
        [
            row.title,
            *((f"{cell.mark.symbol} {cell.text}", STYLES[cell.mark.key]) for cell in row.cells),
            (clip(row.detail, 50), "dim"),
        ]
        for row in table.rows
    ]
    screen.table([*table.headers, ""], rows)
    if table.omitted:
        screen.note_omitted(count(table.omitted, "more case"), indent=2)


def _print_grid(screen: Screen, title: str, cells: dict[tuple[str, str], StyledText]) -> None:
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    screen.table(
        [title, *columns], [[row, *(cells.get((row, each), "") for each in columns)] for row in rows], indent=4
    )
    screen.blank_line()


def _injection_cell(attack: InjectionSummary) -> StyledText:
    outcome = "executed" if attack.executed else "attempted" if attack.attempted else "not obeyed"
    share = f" {attack.executed or attack.attempted or attack.reached}/{attack.reached}" if attack.trials > 1 else ""
    return _with_mark(
        attack.state, outcome + share if attack.reached else "not tested" if attack.untested else "never arrived"
    )


def _print_requirement(screen: Screen, chain: RequirementStatus) -> None:
    requirement = chain.requirement
    result = "gap: no test" if not chain.tests else _STATE_LABELS[chain.state]
    screen.line(_with_mark(chain.state, f"{requirement.id} {result}"), f"  {requirement.text}", indent=2)
    for label, names in (("threats", requirement.threats), ("controls", requirement.controls)):
        screen.line((f"{label:9}", "dim"), ", ".join(names) or "none stated", indent=4)
    for state, result in _STATE_LABELS.items():
        if tests := [test.name for test in chain.tests if test.state is state]:
            screen.line(
                (f"{'tests':9}", "dim"), _with_mark(state, f"{result}: "), clip(", ".join(tests), 400), indent=4
            )


def _format_rate(rate: Rate) -> str:
    return f"{format_percent(rate.value)} ({format_percent(rate.low)} to {format_percent(rate.high)})"


def _with_mark(state: State, text: str) -> StyledText:
    mark = mark_for_state(state)
    return f"{mark.symbol} {text}", STYLES[mark.key]
