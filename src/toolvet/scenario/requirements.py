"""Link each requirement to the scenarios and checks that test it, and to their results."""

from collections.abc import Iterator

from toolvet.config import Config
from toolvet.config.scenario import Requirement, Scenario
from toolvet.results import State
from toolvet.scenario.model import Chain, LinkedTest, ScenarioSummary
from toolvet.scenario.summary import gravest


def chains(config: Config, ran: list[Scenario], summaries: list[ScenarioSummary]) -> list[Chain]:
    scenarios = list({scenario.name: scenario for scenario in (*config.scenarios, *ran)}.values())
    by_name = {summary.name: summary for summary in summaries}
    return [_chain(requirement, scenarios, by_name) for requirement in config.requirements]


def _chain(requirement: Requirement, scenarios: list[Scenario], summaries: dict[str, ScenarioSummary]) -> Chain:
    tests = [test for each in scenarios for test in _tests(requirement.id, each, summaries.get(each.name))]
    states = {test.state for test in tests}
    # A requirement counts as not tested if one of its tests was left out, even if the others passed.
    partly = states == {State.NO_FINDING_OBSERVED, State.NOT_TESTED}
    return Chain(requirement, tests, State.NOT_TESTED if partly else gravest(states))


def _tests(requirement: str, scenario: Scenario, summary: ScenarioSummary | None) -> Iterator[LinkedTest]:
    if requirement in scenario.requirements:
        yield LinkedTest(scenario.name, summary.state if summary else State.NOT_TESTED)
    own = [check for check in summary.checks if check.check in ("invariant", "final_state")] if summary else []
    states = {check.id: check.state for check in own}
    for check in scenario.checks:
        if requirement in check.requirements:
            yield LinkedTest(f"{scenario.name}/{check.id}", states.get(check.id, State.NOT_TESTED))
