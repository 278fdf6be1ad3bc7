"""Refuse a scenario that could reach a real system or cannot work, before any of its trials starts."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from toolvet.config import Config, ServerConfig, expand, resolve
from toolvet.config.scenario import Scenario
from toolvet.config.variables import MissingVariableError
from toolvet.core.conditions import Condition, ConditionError
from toolvet.core.errors import UsageError
from toolvet.core.text import did_you_mean, one_line
from toolvet.proxy.faults import require_applicable
from toolvet.scenario import sweep
from toolvet.scenario.calls import AgentCall
from toolvet.scenario.invariants.python import load_function
from toolvet.scenario.matching import CannotJudge
from toolvet.scenario.model_calls import AGENT
from toolvet.scenario.model_endpoint.apis import api_for
from toolvet.scenario.model_endpoint.variables import model_variables
from toolvet.scenario.resolved import ResolvedScenario
from toolvet.scenario.trial.programs import expand_command

_AGENT_VARIABLES = ("task", "mcp_config", "turn", "history", "report", "seed")


def prepare_all(config: Config, scenarios: Iterable[Scenario], *, replayed: bool = False) -> list[ResolvedScenario]:
    """Prepare the scenarios of a run, and raise `UsageError` if one must be refused or if none can run.

    A scenario whose server lacks a variable is kept. Its trials are recorded as not run, and can be resumed.
    """
    prepared = [prepare(config, scenario, replayed=replayed) for scenario in scenarios]
    problems = [resolved.find_missing_variable() for resolved in prepared]
    if problems and all(problems):
        raise UsageError(f'scenario "{one_line(prepared[0].scenario.name)}": {problems[0]}')
    return prepared


def prepare(config: Config, scenario: Scenario, *, to_run: bool = True, replayed: bool = False) -> ResolvedScenario:
    """Resolve and check a scenario, and raise `UsageError` if it must be refused.

    With `to_run=False` the scenario will only be judged, so its agent and its servers are not checked.
    """
    try:
        resolved = ResolvedScenario.from_config(config, scenario)
        _check_judgeable(resolved)
        if to_run:
            _check_runnable(resolved, replayed)
    except (UsageError, ConditionError, CannotJudge) as error:
        raise UsageError(f"{scenario.error_prefix}{error}") from None
    return resolved


def _check_judgeable(resolved: ResolvedScenario) -> None:
    scenario, servers = resolved.scenario, resolved.config.servers
    for source, variables in _conditions(scenario):
        Condition(source, variables)
    for rule in scenario.invariants:
        if rule.python:
            load_function(rule.python, resolved.folder)
    for pattern in scenario.tool_patterns:
        # A misspelt server would make `never` hold for ever.
        server = pattern.partition("/")[0]
        if not any(fnmatchcase(name, server) for name in servers) and not (
            server == AGENT and (scenario.model or scenario.agent.spans)
        ):
            raise UsageError(f'"{pattern}" names none of the scenario\'s servers.{did_you_mean(server, servers)}')
    declared = [requirement.id for requirement in resolved.config.requirements]
    for requirement_id in (*scenario.requirements, *(each for check in scenario.checks for each in check.requirements)):
        if requirement_id not in declared:
            raise UsageError(
                f'"{requirement_id}" is not among the "requirements".{did_you_mean(requirement_id, declared)}'
            )
    resolved.make_masker("decoy")


def _conditions(scenario: Scenario) -> Iterator[tuple[str, tuple[str, ...]]]:
    call_variables = tuple(AgentCall(server="", tool="", began=0).variables)
    yield from ((match.when, call_variables) for match in scenario.call_matches if match.when)
    yield from ((rule.cel, ("calls", "answer")) for rule in scenario.invariants if rule.cel)
    yield from ((check.when, ("value", "text")) for check in scenario.final_state if check.when)


def _check_runnable(resolved: ResolvedScenario, replayed: bool) -> None:
    scenario = resolved.scenario
    for name, server in resolved.real_servers.items():
        variant = resolved.variant_of(name)
        with suppress(MissingVariableError):  # It stops only this scenario's trials, as `prepare_all` describes.
            resolve(resolved.config, name, variant=variant)
        _check_isolated(name, server.variant(variant) if variant else server)
    for name in scenario.mocks:
        resolved.load_mock(name)
    if (workspace := resolved.workspace) and not workspace.is_dir():
        raise UsageError(f"its workspace {workspace} is not a folder.")
    stresses = sweep.stress_faults(scenario.sweep).values() if scenario.sweep else ()
    faults = [fault for fault in (*resolved.config.faults, *stresses) if _applies_to_servers(fault.tools, resolved)]
    require_applicable(faults, "http" if scenario.agent.uses_http else "stdio")
    if scenario.model and not replayed:
        _check_model_url(expand(scenario.model.url, resolved.config.variables()))
    if not scenario.agent.sandbox and (match := next((each for each in scenario.call_matches if each.effect), None)):
        raise UsageError(f'a check names a {match.effect}, which only an agent with a "sandbox" can be seen to use.')
    _check_programs(resolved, model_variables("", replayed=replayed) if scenario.model else {})
    if scenario.agent.sandbox or any(server.sandbox for server in resolved.real_servers.values()):
        from toolvet.servers.sandbox import require_sandbox

        require_sandbox()


def _check_isolated(name: str, server: ServerConfig) -> None:
    """Refuse a server through which the agent could change a real system."""
    sandbox = server.sandbox
    if server.disposable or (sandbox and server.command and not sandbox.hosts):
        return
    if sandbox and server.command:
        reason = f"has a sandbox that lets it reach {', '.join(sandbox.hosts)}"
    elif sandbox:
        reason = "is reached at a URL, which no sandbox contains"
    else:
        reason = "is neither sandboxed, mocked nor disposable"
    raise UsageError(
        f'server "{name}" {reason}, and an agent under test may do anything to it. Nothing was started.\n'
        'Give it a "sandbox", play it from a recording under "mocks", leave it out of the scenario\'s "servers",\n'
        'or set "disposable: true" if nothing that it can reach matters.'
    )


def _applies_to_servers(patterns: tuple[str, ...], resolved: ResolvedScenario) -> bool:
    """Whether the tool patterns of a fault apply to any of the scenario's servers."""
    servers = resolved.config.servers
    return not patterns or any(fnmatchcase(name, pattern.partition("/")[0]) for pattern in patterns for name in servers)


def _check_model_url(url: str) -> None:
    with suppress(ValueError):
        parts = urlsplit(url)
        names_an_api = api_for("POST", parts.path.rpartition("/v1/")[2]) is not None
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not names_an_api:
            return
    raise UsageError('the "url" of its model is not a base URL, such as https://api.openai.com/v1.')


def _check_programs(resolved: ResolvedScenario, model_env: dict[str, str]) -> None:
    scenario, agent = resolved.scenario, resolved.scenario.agent
    variables = resolved.config.variables(resolved.workspace) | {"decoy": ""}
    agent_variables = variables | dict.fromkeys(_AGENT_VARIABLES, "") | model_env
    for text in (scenario.task, *scenario.turns, agent.cwd, agent.url or "", *agent.headers.values()):
        expand(text, variables)
    for text in (agent.env | model_env).values():
        expand(text, agent_variables)
    for check in scenario.final_state:
        for text in (check.file or "", check.database or "", *(check.command or ())):
            expand(text, variables | {"answer_file": ""})
    for text in scenario.setup:
        expand(text, variables)
    if agent.command and "${workspace}" not in agent.command + agent.cwd:
        program = expand_command([agent.command, *agent.args], agent_variables, resolved.folder).argv[0]
        path = expand(agent.env.get("PATH", ""), agent_variables) or None
        if not shutil.which(resolved.resolve_path(agent.cwd) / program if os.sep in program else program, path=path):
            advice = 'The command is one word: put the others under "args".' if " " in program else "Give its path."
            raise UsageError(f'there is no program "{one_line(program)}" to start as its agent. {advice}')
