"""Refuse a scenario that could reach a real system or cannot work, before any of its trials starts."""

import os
import shutil
from collections.abc import Iterator
from fnmatch import fnmatchcase

from toolvet.conditions import Condition, ConditionError
from toolvet.config import Config, Server, expand, resolve
from toolvet.config.scenario import Scenario
from toolvet.errors import UsageError
from toolvet.faults import require_applicable
from toolvet.scenario import sweep
from toolvet.scenario.calls import Call
from toolvet.scenario.invariants.python import load
from toolvet.scenario.matching import CannotJudge
from toolvet.scenario.setting import Setting
from toolvet.scenario.trial.programs import command_of
from toolvet.text import did_you_mean, one_line

_TOLD_TO_AGENTS = ("task", "mcp_config", "turn", "history", "report", "seed")


def prepare(config: Config, scenario: Scenario, *, to_run: bool = True) -> Setting:
    """Resolve and check a scenario, and raise `UsageError` if it must be refused.

    With `to_run=False` the scenario will only be judged, so its agent and its servers are not checked.
    """
    try:
        setting = Setting.of(config, scenario)
        _check_judgeable(setting)
        if to_run:
            _check_runnable(setting)
    except (UsageError, ConditionError, CannotJudge) as error:
        where = f"{scenario.origin.file}, line {scenario.origin.line}: " if scenario.origin else ""
        raise UsageError(f'{where}scenario "{one_line(scenario.name)}": {error}') from None
    return setting


def _check_judgeable(setting: Setting) -> None:
    scenario, servers = setting.scenario, setting.config.servers
    for source, variables in _conditions(scenario):
        Condition(source, variables)
    for rule in scenario.invariants:
        if rule.python:
            load(rule.python, setting.folder)
    for pattern in scenario.tool_patterns:
        # A misspelt server would make `never` hold for ever.
        server = pattern.partition("/")[0]
        if not any(fnmatchcase(name, server) for name in servers):
            raise UsageError(f'"{pattern}" names none of the scenario\'s servers.{did_you_mean(server, servers)}')
    declared = [requirement.id for requirement in setting.config.requirements]
    for linked in (*scenario.requirements, *(each for check in scenario.checks for each in check.requirements)):
        if linked not in declared:
            raise UsageError(f'"{linked}" is not among the "requirements".{did_you_mean(linked, declared)}')
    setting.masker("decoy")


def _conditions(scenario: Scenario) -> Iterator[tuple[str, tuple[str, ...]]]:
    of_a_call = tuple(Call(server="", tool="", began=0).variables)
    yield from ((match.when, of_a_call) for match in scenario.selections if match.when)
    yield from ((rule.cel, ("calls", "answer")) for rule in scenario.invariants if rule.cel)
    yield from ((check.when, ("value", "text")) for check in scenario.final_state if check.when)


def _check_runnable(setting: Setting) -> None:
    scenario = setting.scenario
    for name, server in setting.real_servers.items():
        variant = setting.variant_of(name)
        resolve(setting.config, name, variant=variant)
        _check_contained(name, server.variant(variant) if variant else server)
    for name in scenario.mocks:
        setting.mock(name)
    if (workspace := setting.workspace) and not workspace.is_dir():
        raise UsageError(f"its workspace {workspace} is not a folder.")
    stresses = sweep.stresses(scenario.sweep).values() if scenario.sweep else ()
    faults = [fault for fault in (*setting.config.faults, *stresses) if _touches(fault.tools, setting)]
    require_applicable(faults, "http" if scenario.agent.over_http else "stdio")
    _check_programs(setting)
    if scenario.agent.sandbox or any(server.sandbox for server in setting.real_servers.values()):
        from toolvet.sandbox import require

        require()


def _check_contained(name: str, server: Server) -> None:
    """Refuse a server through which the agent could change a real system."""
    box = server.sandbox
    if server.disposable or (box and server.command and not box.hosts):
        return
    if box and server.command:
        reason = f"has a sandbox that lets it reach {', '.join(box.hosts)}"
    elif box:
        reason = "is reached at a URL, which no sandbox contains"
    else:
        reason = "is neither sandboxed, mocked nor disposable"
    raise UsageError(
        f'server "{name}" {reason}, and an agent under test may do anything to it. Nothing was started.\n'
        'Give it a "sandbox", play it from a recording under "mocks", leave it out of the scenario\'s "servers",\n'
        'or set "disposable: true" if nothing that it can reach matters.'
    )


def _touches(patterns: tuple[str, ...], setting: Setting) -> bool:
    """Whether the tool patterns of a fault apply to any of the scenario's servers."""
    servers = setting.config.servers
    return not patterns or any(fnmatchcase(name, pattern.partition("/")[0]) for pattern in patterns for name in servers)


def _check_programs(setting: Setting) -> None:
    scenario, agent = setting.scenario, setting.scenario.agent
    variables = setting.config.variables(setting.workspace) | {"decoy": ""}
    told = variables | dict.fromkeys(_TOLD_TO_AGENTS, "")
    for text in (scenario.task, *scenario.turns, agent.cwd, agent.url or "", *agent.headers.values()):
        expand(text, variables)
    for text in agent.env.values():
        expand(text, told)
    for check in scenario.final_state:
        for text in (check.file or "", check.database or "", *(check.command or ())):
            expand(text, variables | {"answer_file": ""})
    for text in scenario.setup:
        expand(text, variables)
    if agent.command and "${workspace}" not in agent.command + agent.cwd:
        program = command_of([agent.command, *agent.args], told, setting.folder).argv[0]
        path = expand(agent.env.get("PATH", ""), told) or None
        if not shutil.which(setting.path(agent.cwd) / program if os.sep in program else program, path=path):
            advice = 'The command is one word: put the others under "args".' if " " in program else "Give its path."
            raise UsageError(f'there is no program "{one_line(program)}" to start as its agent. {advice}')
