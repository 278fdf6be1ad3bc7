"""Find what makes an approval that holds useless in this checkout: changed code, or a host that avoids the proxy.

CI runs these checks, so they need no package, program or key of the server.
"""

import re
import shutil
from collections.abc import Iterator

from msgspec import json

from toolvet.config import Config
from toolvet.config.hosts import reader
from toolvet.config.hosts.connecting.originals import SUFFIX
from toolvet.config.hosts.entry import parse_entry
from toolvet.config.hosts.supported import HOSTS
from toolvet.config.source import display_path
from toolvet.core.errors import ToolvetError, UsageError
from toolvet.proxy.policy.connector_files import is_ignored_by_git
from toolvet.proxy.policy.state.dossier_approvals import DossierApproval
from toolvet.proxy.sync import resolve_without_secrets
from toolvet.servers.pinning.changes import CodeChangedError, describe_changes
from toolvet.servers.pinning.local_code import LocalCode, is_in_project
from toolvet.servers.pinning.model import CodePin
from toolvet.servers.pinning.seal import hash_file
from toolvet.servers.sandbox.launch_plan import LaunchPlan


def describe_changed_code(config: Config, approval: DossierApproval) -> str | None:
    """Say how the project's files differ from those that the approval pins, or return None."""
    if (pin := approval.code) is None or not pin.files:
        return None
    found = _hash_project_files(config, approval, pin)
    expected = {
        name: digest
        for name, digest in pin.files.items()
        if is_in_project(name) and (name in found or not _is_built(config, name))
    }
    changes = [*describe_changes(expected, found)]
    return str(CodeChangedError(changes)) if changes else None


def find_bypasses(config: Config, server: str) -> Iterator[str]:
    """Describe each entry in the project's hosts' files that reaches the server without the policy being enforced."""
    imports = [path for path in config.sources if path.suffix != SUFFIX]
    names = reader.read_servers(imports, config.folder, config.folder).names
    for path in dict.fromkeys(path for host in HOSTS.values() for path in host.project_paths(config.folder)):
        try:
            files = reader.read_files([path] * path.is_file(), config.folder)
        except UsageError:
            continue  # Its host cannot read it either.
        for file, entry in ((each, entry) for each in files for entry in each.entries()):
            written = entry._replace(value=file.value_at(entry.keys))
            if names.get((file.path, entry.name), entry.name) != server or not reader.is_in_use(written):
                continue
            parsed = parse_entry(written.value)
            # Hosts write a command as a string, a list or an object, and a shell may wrap it.
            words = re.findall(r"[\w./-]+", json.encode([parsed.command or "", parsed.args or ""]).decode())
            if "proxy" in words and any("toolvet" in word for word in words):
                yield from [f"{display_path(file.path)} starts the proxy with --dry-run"] * ("--dry-run" in words)
            # Any other URL may be that of a gateway.
            elif words or config.server(server).url == (parsed.url or parsed.http_url or parsed.server_url):
                yield f"{display_path(file.path)} does not use the proxy for it"


def _hash_project_files(config: Config, approval: DossierApproval, pin: CodePin) -> dict[str, str]:
    try:
        if command := resolve_without_secrets(config, approval).command:
            return LocalCode(LaunchPlan(command, command.cwd), config.folder.absolute(), ()).hash_project_files(pin)
    except (ToolvetError, OSError):
        pass  # Its program or its `env_file` is not on this machine.
    files = {name: config.folder / name for name in filter(is_in_project, pin.files)}
    return {name: hash_file(file) for name, file in files.items() if file.is_file()}


def _is_built(config: Config, name: str) -> bool:
    """Say whether a file is one that a fresh clone lacks, such as `dist/index.js`."""
    return bool(shutil.which("git")) and is_ignored_by_git(config.folder / name)
