"""Record the version of everything that can change an agent's results, so that two runs can be compared."""

import os
import platform
from collections.abc import Iterable, Sequence
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

from msgspec import json, to_builtins

from toolvet import __version__
from toolvet.core.errors import UsageError
from toolvet.scenario.cases import matrix_labels
from toolvet.scenario.model import TrialRecord
from toolvet.scenario.resolved import ResolvedScenario

VERSION_NAMES = (
    "model",
    "prompt",
    "tools",
    "policy",
    "corpus",
    "index",
    "runtime",
    "scenario",
    "checks",
    "agent",
    "servers",
)
_SEPARATELY_VERSIONED = ("agent", "policy", "invariants", "final_state", "versions", "trials", "threshold")
_IGNORED_NAMES = frozenset({".git", ".toolvet", "__pycache__"})


def static_versions(cases: Sequence[ResolvedScenario]) -> dict[str, str]:
    """The versions that follow from the configuration and its files, before any trial runs, over all the cases."""
    each = [_case_versions(resolved) for resolved in cases]
    return {name: _combine([versions[name] for versions in each]) for name in each[0]}


def checks_version(cases: Sequence[ResolvedScenario]) -> str:
    """The version of a scenario's checks. It is the only one that can change when a stored run is judged again."""
    return _combine([_case_checks_version(resolved) for resolved in cases])


def _combine(versions: list[str]) -> str:
    return versions[0] if len(set(versions)) == 1 else _digest(sorted(versions))


def _case_versions(resolved: ResolvedScenario) -> dict[str, str]:
    scenario, agent = resolved.scenario, resolved.scenario.agent
    definition = {key: value for key, value in to_builtins(scenario).items() if key not in _SEPARATELY_VERSIONED}
    servers = resolved.real_servers.values()
    server_files = [resolved.config.folder / server.cwd / argument for server in servers for argument in server.args]
    server_files += [resolved.resolve_path(mock.trace) for mock in scenario.mocks.values()]
    agent_files = [resolved.folder / agent.cwd / argument for argument in (agent.command or "", *agent.args)]
    versions = {
        "runtime": f"toolvet {__version__}, Python {platform.python_version()}, {platform.system()}",
        "scenario": _digest(definition),
        "checks": _case_checks_version(resolved),
        "agent": _digest([agent, _hash_files(agent_files)]),
        "servers": _digest([resolved.config.servers, _hash_files(server_files)]),
    }
    if scenario.policy:
        versions["policy"] = _digest(scenario.policy)
    if workspace := resolved.workspace:
        versions["workspace"] = _hash_tree(workspace)
    return (
        versions
        | {name: _hash_tree(resolved.resolve_path(path)) for name, path in scenario.fingerprint.items()}
        | {axis: label for axis, label in matrix_labels(scenario).items() if axis in ("model", "prompt")}
        | scenario.versions
    )


def _case_checks_version(resolved: ResolvedScenario) -> str:
    scenario = resolved.scenario
    files = [rule.python.rpartition(":")[0] for rule in scenario.invariants if rule.python]
    files += [argument for check in scenario.final_state for argument in check.command or ()]
    return _digest([scenario.checks, _hash_files(resolved.folder / file for file in files)])


def merge_versions(static: dict[str, str], trials: list[TrialRecord], tools: dict[str, Any]) -> dict[str, str | None]:
    """Combine the versions that were known beforehand with those seen in the trials.

    What the agent reported takes precedence over the scenario's labels. If it changed during the run, every value is
    listed.
    """
    reported: dict[str, set[str]] = {}
    for trial in trials:
        for name, version in trial.versions.items():
            reported.setdefault(name, set()).add(version)
    seen = {name: ", ".join(sorted(versions)) for name, versions in reported.items()}
    return {**dict.fromkeys(VERSION_NAMES), "tools": _digest(tools) if tools else None, **static, **seen}


def _digest(value: Any) -> str:
    return sha256(json.encode(_without_origins(to_builtins(value)), order="sorted")).hexdigest()[:12]


def _without_origins(value: Any) -> Any:
    """Drop the file and line of each section, so that adding a comment above it does not change its version."""
    if isinstance(value, dict):
        return {key: _without_origins(item) for key, item in value.items() if not _is_origin(key, item)}
    return [_without_origins(item) for item in value] if isinstance(value, list | tuple) else value


def _is_origin(key: str, value: Any) -> bool:
    return key == "origin" and isinstance(value, dict) and value.keys() == {"file", "line"}


def _hash_files(paths: Iterable[Path]) -> list[str]:
    """Hash those paths that are readable files.

    The paths come from the words of a command, and `Path.is_file` would raise on a very long word.
    """
    return [_hash_file(path) for path in paths if os.path.isfile(path) and os.access(path, os.R_OK)]  # noqa: PTH113


def _hash_tree(path: Path) -> str:
    try:
        if not path.is_dir():
            return _hash_file(path)
        files = {file.relative_to(path) for file in path.rglob("*") if file.is_file()}
        return _digest({str(name): _hash_file(path / name) for name in files if not _IGNORED_NAMES & set(name.parts)})
    except OSError as error:
        raise UsageError(f"cannot read {error.filename} to record its version: {error.strerror}") from None


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()[:12]
