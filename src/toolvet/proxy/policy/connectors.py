"""Make the entries for a host's configuration that point the host at the proxy instead of the server."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from msgspec import json, structs

from toolvet.config import Config
from toolvet.config.base_policy import PATH_VARIABLE
from toolvet.config.editing import require_config_path
from toolvet.config.hosts.environment import environment_note
from toolvet.config.hosts.kept_settings import kept_settings
from toolvet.config.hosts.supported import HOSTS, Host
from toolvet.config.variables import VariableReference, find_references
from toolvet.core.errors import UsageError
from toolvet.core.process import INHERITED_VARIABLES
from toolvet.proxy.policy.state import PolicyState

TOKEN_VARIABLE = "TOOLVET_TOKEN"
FOLDER_VARIABLES = ("TOOLVET_STATE_DIR", "XDG_STATE_HOME", "TOOLVET_CACHE_DIR", "XDG_CACHE_HOME", PATH_VARIABLE)
_IMPLICIT_VARIABLES = {"workspace", "project", "port", *INHERITED_VARIABLES}


class Connector(NamedTuple):
    """The server entries for one host, as data and as text for its configuration file."""

    host: str
    title: str
    file: str
    """The configuration file in which the host expects the entries."""
    entries: dict[str, dict[str, Any]]
    text: str
    notes: list[str]


def build_connector(
    config: Config, host_id: str, servers: Sequence[str], *, url: str | None = None, identity: str | None = None
) -> Connector:
    """Make a host's entries for these servers. No secret is ever written into them.

    With `url`, the entries point at a proxy that listens there. Without it, the host starts the proxy.
    """
    host, notes = HOSTS[host_id], list[str]()
    if url and host.url_key is None:
        raise UsageError(f"{host.title} takes only servers that it starts itself. Leave out --url.")
    if url:
        entries = http_entries(config, host, servers, url, notes)
    else:
        entries = {name: stdio_entry(config, host, name, identity, notes) for name in servers}
        notes += filter(None, [environment_note({name: config.server(name) for name in servers})])
        if (config.folder / ".git").is_file() or (config.folder / ".git/worktrees").is_dir():
            notes.append(
                f"This repository has several worktrees, and these entries make the servers work in {config.folder} "
                "from any of them. `toolvet connector --write` makes entries that work in each."
            )
    for name, entry in entries.items():
        settings, filter_notes = kept_settings(config, host, name)
        entry.update(settings)
        notes += filter_notes
    file = host.usual_file(config.folder)
    return Connector(host.id, host.title, file, entries, host.render(entries), list(dict.fromkeys(notes)))


def connector_warnings(config: Config, servers: Sequence[str], *, is_pasted: bool = True) -> Iterator[str]:
    """Yield the warnings about these servers that apply to every host."""
    unapproved = []
    with PolicyState.of(config) as state:
        for name in servers:
            approval, origin = state.dossier_approvals.get(name), config.server(name).origin
            if config.policy is None:
                unapproved.append(name)
            elif refusal := state.dossier_approvals.why_refused(name):
                yield f'"{name}" is refused: {refusal}.'
            elif approval is None or approval.revoked:
                unapproved.append(name)
            if is_pasted and origin and config.folder / origin.file in config.sources:
                yield (
                    f'"{name}" is defined in {origin.file}. Replace it with `toolvet connector --write`, which keeps '
                    "the definition. If you paste over it, the proxy would start itself instead of the server."
                )
    if names := ", ".join(f'"{name}"' for name in unapproved):
        yield (
            f"there is no policy, so the proxy only relays and records {names}."
            if config.policy is None
            else f"no dossier of {names} is approved. See `toolvet audit` and `toolvet dossier approve`."
        )


def server_url(proxy_url: str, name: str) -> str:
    return f"{proxy_url.rstrip('/')}/{quote(name)}/mcp"


def http_entries(
    config: Config, host: Host, servers: Sequence[str], url: str, notes: list[str]
) -> dict[str, dict[str, Any]]:
    """Make the entries that point at a proxy which listens at `url`."""
    if jwt := config.policy and config.policy.jwt:
        needs_token = not jwt.public_url  # With that key hosts log in, which a header would keep them from.
    else:
        with PolicyState.of(config) as state:
            needs_token = state.tokens.ever_issued()
    return {name: _http_entry(host, server_url(url, name), needs_token, notes) for name in servers}


def stdio_entry(
    config: Config, host: Host, name: str, identity: str | None, notes: list[str], options: Sequence[str] = ()
) -> dict[str, Any]:
    """Make a stdio entry. Its paths are absolute, as hosts start servers in any folder and a bare environment."""
    script = Path(sys.executable).with_name("toolvet")
    program, *args = [str(script)] if script.exists() else [sys.executable, "-P", "-m", "toolvet"]
    args += [
        "proxy",
        name,
        "-c",
        str(require_config_path(config)),
        *options,
        *(["--identity", identity] if identity else []),
    ]
    env = {key: str(Path(os.environ[key]).absolute()) for key in FOLDER_VARIABLES if os.getenv(key)}
    needed = _required_variables(config, name)
    if host.id == "codex":
        return host.stdio_entry(program, args, env) | ({"env_vars": needed} if needed else {})
    passed = {variable: reference for variable in needed if (reference := host.variable_reference(variable))}
    if missing := [variable for variable in needed if variable not in passed]:
        notes.append(f'{host.title} cannot pass on variables. Add {", ".join(missing)} under "env" of "{name}".')
    return host.stdio_entry(program, args, env | passed)


def _http_entry(host: Host, url: str, needs_token: bool, notes: list[str]) -> dict[str, Any]:
    if not needs_token:
        return host.http_entry(url)
    if host.id == "codex":
        return host.http_entry(url) | {"bearer_token_env_var": TOKEN_VARIABLE}
    reference = host.variable_reference(TOKEN_VARIABLE)
    notes.append(f"Set {TOKEN_VARIABLE} to a token." if reference else f"Replace {TOKEN_VARIABLE} by a token.")
    return host.http_entry(url, {"Authorization": f"Bearer {reference or TOKEN_VARIABLE}"})


def _required_variables(config: Config, name: str) -> list[str]:
    """List the environment variables that the host must pass on to the proxy.

    A variable with a default is listed only if it is set, since some hosts refuse a reference to an unset one.
    """
    used = used_variables(config, name)
    return sorted({each.env_name for each in used if each.default is None or each.env_name in os.environ})


def used_variables(config: Config, name: str) -> list[VariableReference]:
    """List the references of a server and of the policy to variables that the proxy does not get in any case."""
    config_text = json.encode([structs.replace(config.server(name), probes=()), config.policy]).decode()
    return [
        each for each in find_references(config_text) if each.source != "file" and each.name not in _IMPLICIT_VARIABLES
    ]
