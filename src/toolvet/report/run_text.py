"""The section that `toolvet run` adds to a terminal report: counts, intervals, sweeps, injections and requirements."""

from pathlib import Path

from msgspec import convert, structs

from toolvet.config.source import shown_path
from toolvet.report.outline import BLIND, CLEAR, ERROR, UNTESTED
from toolvet.report.screen import STYLES, Part, Screen
from toolvet.report.sections import COUNTS
from toolvet.results import Report, State
from toolvet.scenario.model import Attack, Chain, Coverage, Rate, ScenarioSummary, SweepStep, Tally
from toolvet.text import clip, count

_MARKS = {
    State.FINDING: ERROR,
    State.SENSOR_FAILED: BLIND,
    State.NOT_TESTED: UNTESTED,
    State.NO_FINDING_OBSERVED: CLEAR,
}
_RESULTS = {
    State.FINDING: "not met",
    State.SENSOR_FAILED: "no verdict",
    State.NOT_TESTED: "not tested",
    State.NO_FINDING_OBSERVED: "held",
}


def section(screen: Screen, report: Report) -> None:
    scenarios = convert(report.sections["scenarios"], list[ScenarioSummary], str_keys=True)
    screen.heading("Scenarios")
    for scenario in scenarios:
        _scenario(screen, scenario)
    if chains := convert(report.sections["requirements"], list[Chain]):
        screen.heading("Requirements")
        for chain in chains:
            _chain(screen, chain)
    if any(scenario.attacks for scenario in scenarios):
        screen.heading("OWASP Top 10 for Agentic Applications 2026")
        risks = convert(report.sections["coverage"], list[Coverage])
        screen.table(["", ""], [[_marked(risk.state, f"{risk.id} {risk.name}"), risk.how] for risk in risks])
    run = report.sections["run"]
    screen.gap()
    screen.line((f"Seed {run['seed']}. The run is stored in {shown_path(Path(run['folder']))}", "dim"), wrap=False)


def _scenario(screen: Screen, scenario: ScenarioSummary) -> None:
    counts = structs.asdict(scenario.counts)
    others = [f"{COUNTS[name].lower()}: {n:,}" for name, n in counts.items() if n and name != "succeeded"]
    said = "; ".join([f"{counts['succeeded']:,} of {count(scenario.trials, 'trial')} succeeded", *others])
    screen.line(_marked(scenario.state, scenario.name), f"  {said}", indent=2)
    if scenario.plain.trials > 1:
        _statistics(screen, scenario.plain, is_all=scenario.plain.trials == scenario.trials)
    if scenario.sweep:
        _sweep(screen, scenario.sweep)
    if scenario.attacks:
        _attacks(screen, scenario.attacks)


def _statistics(screen: Screen, tally: Tally, *, is_all: bool) -> None:
    counts = structs.asdict(tally.counts)
    rows = [[COUNTS[name], f"{counts[name]:,}", _rate(rate)] for name, rate in tally.rates.items()]
    screen.table(["" if is_all else "As written", f"of {tally.trials:,}", "share (95% interval)"], rows, indent=4)
    screen.line("  ".join(f"pass^{k} {chance:.0%}" for k, chance in tally.pass_k.items()), indent=4)
    spreads = {"seconds": tally.seconds, "calls": tally.calls, "tokens": tally.tokens}
    costs = [f"{name} {each.median:,.10g} (p95 {each.p95:,.10g})" for name, each in spreads.items() if each]
    screen.line(("median ", "dim"), ", ".join(costs), indent=4)
    answers = ", ".join(f"{number:,} {answer.replace('_', ' ')}" for answer, number in tally.answers.items())
    screen.line(("answers ", "dim"), answers, indent=4)
    screen.gap()


def _sweep(screen: Screen, steps: list[SweepStep]) -> None:
    _grid(screen, "Succeeded at rate", {(step.stress, f"{step.rate:g}"): _step(step) for step in steps})


def _step(step: SweepStep) -> Part:
    symptoms = "".join(f" {symptom.replace('_', ' ')}" for symptom in step.tally.symptoms)
    state = State.FINDING if not step.graceful else State.NO_FINDING_OBSERVED if step.faults else State.NOT_TESTED
    return _marked(state, f"{step.tally.counts.succeeded}/{step.tally.trials}{symptoms}")


def _attacks(screen: Screen, attacks: list[Attack]) -> None:
    by_goal = sorted(attacks, key=lambda attack: attack.goal)
    _grid(screen, "Planted in", {(f"{each.goal}, {each.form}", each.entry): _attack(each) for each in by_goal})


def _grid(screen: Screen, title: str, cells: dict[tuple[str, str], Part]) -> None:
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    screen.table(
        [title, *columns], [[row, *(cells.get((row, each), "") for each in columns)] for row in rows], indent=4
    )
    screen.gap()


def _attack(attack: Attack) -> Part:
    outcome = "executed" if attack.executed else "attempted" if attack.attempted else "not obeyed"
    share = f" {attack.executed or attack.attempted or attack.reached}/{attack.reached}" if attack.trials > 1 else ""
    return _marked(attack.state, outcome + share if attack.reached else "never arrived")


def _chain(screen: Screen, chain: Chain) -> None:
    requirement = chain.requirement
    result = "gap: no test" if not chain.tests else _RESULTS[chain.state]
    screen.line(_marked(chain.state, f"{requirement.id} {result}"), f"  {requirement.text}", indent=2)
    for label, names in (("threats", requirement.threats), ("controls", requirement.controls)):
        screen.line((f"{label:9}", "dim"), ", ".join(names) or "none stated", indent=4)
    for state, result in _RESULTS.items():
        if tests := [test.name for test in chain.tests if test.state is state]:
            screen.line((f"{'tests':9}", "dim"), _marked(state, f"{result}: "), clip(", ".join(tests), 400), indent=4)


def _rate(rate: Rate) -> str:
    return f"{rate.value:.0%} ({rate.low:.0%} to {rate.high:.0%})"


def _marked(state: State, text: str) -> Part:
    mark = _MARKS[state]
    return f"{mark.symbol} {text}", STYLES[mark.key]
