"""Record the version of everything that can change an agent's results, so that two runs can be compared."""

import os
import platform
from collections.abc import Iterable
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

from msgspec import json, to_builtins

from toolvet import __version__
from toolvet.errors import UsageError
from toolvet.scenario.model import TrialRecord
from toolvet.scenario.setting import Setting

NAMES = ("model", "prompt", "tools", "policy", "corpus", "index", "runtime", "scenario", "checks", "agent", "servers")
_VERSIONED_APART = ("agent", "policy", "invariants", "final_state", "versions", "trials", "threshold")
_NOT_CONTENT = frozenset({".git", ".toolvet", "__pycache__"})


def known_beforehand(setting: Setting) -> dict[str, str]:
    """The versions that follow from the configuration and its files, before any trial runs."""
    scenario, agent = setting.scenario, setting.scenario.agent
    staging = {key: value for key, value in to_builtins(scenario).items() if key not in _VERSIONED_APART}
    servers = setting.real_servers.values()
    server_files = [setting.config.folder / server.cwd / word for server in servers for word in server.args]
    server_files += [setting.path(mock.trace) for mock in scenario.mocks.values()]
    agent_files = [setting.folder / agent.cwd / word for word in (agent.command or "", *agent.args)]
    versions = {
        "runtime": f"toolvet {__version__}, Python {platform.python_version()}, {platform.system()}",
        "scenario": _digest(staging),
        "checks": of_checks(setting),
        "agent": _digest([agent, _contents(agent_files)]),
        "servers": _digest([setting.config.servers, _contents(server_files)]),
    }
    if scenario.policy:
        versions["policy"] = _digest(scenario.policy)
    if workspace := setting.workspace:
        versions["workspace"] = _tree(workspace)
    return (
        versions | {name: _tree(setting.path(path)) for name, path in scenario.fingerprint.items()} | scenario.versions
    )


def of_checks(setting: Setting) -> str:
    """The version of a scenario's checks. It is the only one that can change when a stored run is judged again."""
    scenario = setting.scenario
    files = [rule.python.rpartition(":")[0] for rule in scenario.invariants if rule.python]
    files += [word for check in scenario.final_state for word in check.command or ()]
    return _digest([scenario.checks, _contents(setting.folder / file for file in files)])


def of_run(beforehand: dict[str, str], trials: list[TrialRecord], tools: dict[str, Any]) -> dict[str, str | None]:
    """Combine the versions that were known beforehand with those seen in the trials.

    What the agent reported takes precedence over the scenario's labels. If it changed during the run, every value is
    listed.
    """
    reported: dict[str, set[str]] = {}
    for trial in trials:
        for name, version in trial.versions.items():
            reported.setdefault(name, set()).add(version)
    seen = {name: ", ".join(sorted(versions)) for name, versions in reported.items()}
    return {**dict.fromkeys(NAMES), "tools": _digest(tools) if tools else None, **beforehand, **seen}


def _digest(value: Any) -> str:
    return sha256(json.encode(_without_origins(to_builtins(value)), order="sorted")).hexdigest()[:12]


def _without_origins(value: Any) -> Any:
    """Drop the file and line of each section, so that adding a comment above it does not change its version."""
    if isinstance(value, dict):
        return {key: _without_origins(item) for key, item in value.items() if not _is_origin(key, item)}
    return [_without_origins(item) for item in value] if isinstance(value, list | tuple) else value


def _is_origin(key: str, value: Any) -> bool:
    return key == "origin" and isinstance(value, dict) and value.keys() == {"file", "line"}


def _contents(paths: Iterable[Path]) -> list[str]:
    """Hash those paths that are readable files.

    The paths come from the words of a command, and `Path.is_file` would raise on a very long word.
    """
    return [_file(path) for path in paths if os.path.isfile(path) and os.access(path, os.R_OK)]  # noqa: PTH113


def _tree(path: Path) -> str:
    try:
        if not path.is_dir():
            return _file(path)
        files = {file.relative_to(path) for file in path.rglob("*") if file.is_file()}
        return _digest({str(name): _file(path / name) for name in files if not _NOT_CONTENT & set(name.parts)})
    except OSError as error:
        raise UsageError(f"cannot read {error.filename} to record its version: {error.strerror}") from None


def _file(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()[:12]
