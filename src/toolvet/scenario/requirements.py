"""Link each requirement to the scenarios and checks that test it, and to their results."""

from collections.abc import Iterator

from msgspec import structs

from toolvet.config import Config
from toolvet.config.scenario import Requirement, Scenario
from toolvet.core.results import State
from toolvet.scenario.cases import variant_names
from toolvet.scenario.model import LinkedTest, RequirementStatus, ScenarioSummary
from toolvet.scenario.summary import worst_state


def link_requirements(config: Config, ran: list[Scenario], summaries: list[ScenarioSummary]) -> list[RequirementStatus]:
    configured = (structs.replace(each, name=name) for each in config.scenarios for name in variant_names(each))
    scenarios = list({scenario.name: scenario for scenario in (*configured, *ran)}.values())
    by_name = {summary.name: summary for summary in summaries}
    return [_requirement_status(requirement, scenarios, by_name) for requirement in config.requirements]


def _requirement_status(
    requirement: Requirement, scenarios: list[Scenario], summaries: dict[str, ScenarioSummary]
) -> RequirementStatus:
    tests = [test for each in scenarios for test in _linked_tests(requirement.id, each, summaries.get(each.name))]
    return _combine(requirement, tests)


def with_scenario_states(status: RequirementStatus, summaries: list[ScenarioSummary]) -> RequirementStatus:
    """Give each whole scenario that is linked to a requirement its present state."""
    states = {summary.name: summary.state for summary in summaries}
    return _combine(
        status.requirement, [LinkedTest(test.name, states.get(test.name, test.state)) for test in status.tests]
    )


def _combine(requirement: Requirement, tests: list[LinkedTest]) -> RequirementStatus:
    states = {test.state for test in tests}
    # A requirement counts as not tested if one of its tests was left out, even if the others passed.
    partly_tested = states == {State.NO_FINDING_OBSERVED, State.NOT_TESTED}
    return RequirementStatus(requirement, tests, State.NOT_TESTED if partly_tested else worst_state(states))


def _linked_tests(requirement: str, scenario: Scenario, summary: ScenarioSummary | None) -> Iterator[LinkedTest]:
    if requirement in scenario.requirements:
        yield LinkedTest(scenario.name, summary.state if summary else State.NOT_TESTED)
    user_checks = [check for check in summary.checks if check.check in ("invariant", "final_state")] if summary else []
    states = {check.id: check.state for check in user_checks}
    for check in scenario.checks:
        if requirement in check.requirements:
            yield LinkedTest(f"{scenario.name}/{check.id}", states.get(check.id, State.NOT_TESTED))
