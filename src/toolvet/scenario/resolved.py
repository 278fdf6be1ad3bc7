"""Resolve a scenario against the configuration, from which it inherits servers, a policy and faults."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Self

from msgspec import Struct, structs, to_builtins

from toolvet.config import Config, ServerConfig, expand, known_secrets, read_yaml, resolve
from toolvet.config.scenario import Scenario
from toolvet.config.scenario_agent import AgentScript
from toolvet.config.server import check_server_name
from toolvet.config.variables import MissingVariableError, expand_home
from toolvet.core.errors import UsageError
from toolvet.core.trace import Masker
from toolvet.core.wire import Endpoint

_MOCK_PLACEHOLDER = ServerConfig(command="mock")
"""The placeholder for a server that is played from a recording. It is never started."""


class ResolvedScenario(Struct, frozen=True):
    """A scenario with everything that it inherits from the configuration, and the secrets to mask in its trials."""

    config: Config
    """A configuration that holds only this scenario, with its servers, policy and faults. Paths start at `folder`."""
    secrets: frozenset[str]

    @classmethod
    def from_config(cls, config: Config, scenario: Scenario) -> Self:
        policy = scenario.policy or config.policy
        faults = config.faults if scenario.faults is None else scenario.faults
        servers = dict(_resolve_servers(config, scenario)) | dict.fromkeys(scenario.mocks, _MOCK_PLACEHOLDER)
        secrets = known_secrets(structs.replace(config, scenarios=(scenario,)))
        scenario = structs.replace(
            with_loaded_script(config, scenario), servers=tuple(servers), policy=policy, faults=faults
        )
        return cls(
            structs.replace(config, servers=servers, policy=policy, faults=faults, scenarios=(scenario,)), secrets
        )

    @property
    def scenario(self) -> Scenario:
        return self.config.scenarios[0]

    @property
    def folder(self) -> Path:
        """The folder at which the scenario's own relative paths start."""
        return scenario_folder(self.config, self.scenario)

    @property
    def real_servers(self) -> dict[str, ServerConfig]:
        return {name: server for name, server in self.config.servers.items() if name not in self.scenario.mocks}

    @property
    def workspace(self) -> Path | None:
        """The folder that each trial gets a copy of: the scenario's workspace, or else its sandboxed servers'."""
        if self.scenario.workspace is not None:
            return self.resolve_path(self.scenario.workspace)
        sandboxes = [server.sandbox for server in self.real_servers.values() if server.sandbox]
        folders = {
            self.resolve_path(sandbox.workspace, self.config.folder) for sandbox in sandboxes if sandbox.workspace
        }
        if len(folders) > 1:
            raise UsageError('its servers have different workspaces. Give it one "workspace" for them to share.')
        return next(iter(folders), None)

    @property
    def shares_a_server(self) -> bool:
        """Whether all trials would use a server at one fixed URL, so that they must run one at a time."""
        return any(server.url and "${port}" not in server.url for server in self.real_servers.values())

    def resolve_path(self, path: str, base: Path | None = None) -> Path:
        return (base or self.folder) / expand_home(expand(path, self.config.variables()))

    def find_missing_variable(self) -> str | None:
        """Say which variable one of the scenario's servers lacks on this machine, if any does."""
        try:
            for name in self.real_servers:
                resolve(self.config, name, variant=self.variant_of(name))
        except MissingVariableError as error:
            return str(error)
        return None

    def variant_of(self, server: str) -> str | None:
        """The variant of a server that holds the credentials of the scenario's identity."""
        identity = self.config.policy.identities.get(self.scenario.identity or "") if self.config.policy else None
        return identity.variants.get(server) if identity else None

    def load_mock(self, name: str) -> Callable[[], Endpoint]:
        """Load a mocked server's recording anew, and return a function that makes endpoints which play it."""
        from toolvet.servers.replay import Recording

        mock = self.scenario.mocks[name]
        replies = self.resolve_path(mock.replies) if mock.replies else None
        recording = Recording.load(self.resolve_path(mock.trace), overrides=replies, ignore=mock.ignore)
        recorded = list(recording.servers)
        if name not in recorded and len(recorded) != 1:
            raise UsageError(f'{mock.trace} holds no server "{name}". It holds: {", ".join(recorded) or "none"}.')
        return partial(recording.endpoint, name if name in recorded else recorded[0])

    def make_masker(self, decoy: str) -> Masker:
        """Make the masker for a trial's trace. It hides secrets, and leaves the decoy readable."""
        listed = [rule.no_secret for rule in self.scenario.invariants if isinstance(rule.no_secret, tuple)]
        secrets = self.secrets | {expand(text, {"decoy": decoy}) for texts in listed for text in texts}
        return Masker(secrets, fields=self.config.trace.mask_fields, decoys=[decoy])


def with_loaded_script(config: Config, scenario: Scenario) -> Scenario:
    """Put the agent's script in place of its path."""
    if not isinstance(path := scenario.agent.script, str):
        return scenario
    script = read_yaml(scenario_folder(config, scenario) / path, AgentScript)
    return structs.replace(scenario, agent=structs.replace(scenario.agent, script=script))


def scenario_folder(config: Config, scenario: Scenario) -> Path:
    return (config.folder / scenario.origin.file).parent if scenario.origin else config.folder


def _resolve_servers(config: Config, scenario: Scenario) -> Iterator[tuple[str, ServerConfig]]:
    named = config.servers.keys() if scenario.servers is None else scenario.servers
    for name in named:
        inline = named[name] if isinstance(named, dict) else None
        if name not in scenario.mocks:
            yield name, _resolve_inline_server(config, scenario, name, inline) if inline else config.server(name)


def _resolve_inline_server(config: Config, scenario: Scenario, name: str, inline: ServerConfig) -> ServerConfig:
    """Resolve a server that the scenario defines itself.

    With a command or a URL it is complete. Otherwise its keys override those of the configuration's server.
    """
    folder = scenario_folder(config, scenario)
    if folder != config.folder:
        inline = _rebase_paths(inline, folder)
    if not (inline.command or inline.url):
        inline = config.server(name).with_overrides({key: getattr(inline, key) for key in to_builtins(inline)})
    try:
        check_server_name(name)
        return inline.normalize()
    except ValueError as error:
        raise UsageError(f'server "{name}": {error}.') from None


def _rebase_paths(server: ServerConfig, folder: Path) -> ServerConfig:
    """Make a server's relative paths start at `folder`, which holds the scenario's own file."""

    def rebase(path: str) -> str:
        return path if path.startswith(("${", "~")) else str(folder / path)

    if sandbox := server.sandbox:
        sandbox = structs.replace(
            sandbox, workspace=sandbox.workspace and rebase(sandbox.workspace), read=tuple(map(rebase, sandbox.read))
        )
    cwd = rebase(server.cwd) if server.command or server.cwd != "." else server.cwd
    return structs.replace(server, cwd=cwd, env_file=server.env_file and rebase(server.env_file), sandbox=sandbox)
