"""Point the hosts' files at the proxy, and back. All files are prepared before any is written."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from toolvet.config import Config
from toolvet.config.editing import require_config_path
from toolvet.config.hosts import reader, syntax
from toolvet.config.hosts.connecting import local_values
from toolvet.config.hosts.connecting.draft import HostFileDraft
from toolvet.config.hosts.connecting.namesakes import differing_keys
from toolvet.config.hosts.connecting.originals import CONNECTOR_OPTION, SUFFIX, originals_path
from toolvet.config.hosts.environment import environment_note
from toolvet.config.hosts.host_file import HostFile, ListedEntry
from toolvet.config.hosts.kept_settings import kept_settings
from toolvet.config.hosts.supported import HOSTS, UNKNOWN_HOST, Host
from toolvet.config.mcp_remote import with_remote_servers
from toolvet.config.source import display_path
from toolvet.config.variables import VariableReference
from toolvet.core.errors import UsageError
from toolvet.core.files import state_folder
from toolvet.proxy.policy.connectors import FOLDER_VARIABLES, http_entries, server_url, stdio_entry, used_variables

_PLUGIN_ROOTS = {"gemini-extension.json": "${extensionPath}", "manifest.json": "${__dirname}"}


class EditedHostFile(NamedTuple):
    """A host's file, and the servers in it that were connected or restored."""

    file: str
    originals: str
    servers: list[str]
    changed: bool


class ConnectorEdit:
    """One run of `connector --write` or `--undo`. `host` limits it to the files of one host."""

    def __init__(self, config: Config, host: Host | None = None) -> None:
        self.files: list[EditedHostFile] = []
        self.notes: list[str] = []
        self._config, self._host = config, host
        self._drafts: dict[Path, tuple[HostFileDraft, list[str]]] = {}
        self._imported_names: dict[tuple[Path, str], str] = {}

    def write(self, servers: Sequence[str], *, url: str | None, identity: str | None) -> None:
        """Replace the servers' entries. One that no file lists is added to the host's usual file."""
        require_config_path(self._config)
        with self._saving():
            taken = set()
            first_names: dict[str, str] = {}
            for file, entry, name in self._entries(servers):
                if self._belongs_to_another_project(file, entry):
                    self.notes.append(f'"{name}" in {display_path(file.path)} is connected for another project.')
                    taken.add(name)
                else:
                    self._connect(file.path, entry.keys, entry.host, name, url, identity, file)
                    self.notes += self._namesake_notes(file, entry, name, first_names.setdefault(entry.name, name))
            taken |= {name for _, names in self._drafts.values() for name in names}
            for name in (each for each in servers if each not in taken):
                host = self._host or HOSTS["claude-code"]
                path = self._config.folder / Path(host.usual_file(self._config.folder)).expanduser()
                if self._draft(path)[0].value((host.root_key, name)) is None:
                    self._connect(path, (host.root_key, name), host, name, url, identity, None)
                else:
                    self.notes.append(f'"{name}" is not in use in {display_path(path)}, and was left as it is.')
        if not url:
            self.notes += _launch_notes(self._config, servers)
        self.notes += self._git_notes()

    def undo(self, servers: Sequence[str]) -> None:
        """Restore the entries of these servers, or of all."""
        with self._saving():
            for file, entry, name in self._entries(servers, for_undo=True):
                draft, names = self._draft(file.path)
                if self._belongs_to_another_project(file, entry):
                    continue
                if draft.originals.behind(entry.keys, draft.value(entry.keys)):
                    draft.restore(entry.keys, entry.host)
                    names.append(name)
                elif draft.originals.of_entry(entry.keys):
                    self.notes.append(
                        f'"{name}" in {display_path(file.path)} is no connector any more, and was left as it is. '
                        f"Its earlier entry is still in {display_path(draft.originals.path)}."
                    )
                elif entry.unusable:
                    self.notes.append(f'"{name}" in {display_path(file.path)} was not restored: {entry.unusable}.')
        self.notes += _undo_notes(self._config, [*dict.fromkeys(name for each in self.files for name in each.servers)])

    @contextmanager
    def _saving(self) -> Iterator[None]:
        with FileLock(state_folder() / "config-edits.lock"):
            yield
            for draft, names in self._drafts.values():
                if names:
                    paths = display_path(draft.path), display_path(draft.originals.path)
                    self.files.append(EditedHostFile(*paths, names, bool(draft.changes())))
                    draft.save()
                    self.notes += draft.notes

    def _entries(
        self, servers: Sequence[str], *, for_undo: bool = False
    ) -> Iterator[tuple[HostFile, ListedEntry, str]]:
        """Yield the servers' entries in the imported files and in the hosts' own, each with its server's name."""
        config = self._config
        imports = [path for path in config.sources if path.suffix != SUFFIX]
        self._imported_names = reader.read_servers(imports, config.folder, config.folder).names
        paths = [*imports, *(path for host in HOSTS.values() for path in host.project_paths(config.folder))]
        if for_undo:
            paths = [
                path for path in (*paths, *reader.user_files()) if path in imports or originals_path(path).exists()
            ]
        elif self._host and not self._host.project_files:
            paths += self._host.user_paths()
        for file in reader.read_files([path for path in paths if path.is_file()], config.folder):
            for entry in file.entries():
                name = self._imported_names.get((file.path, entry.name), entry.name)
                is_wanted = name in servers or (for_undo and not servers)
                if is_wanted and self._is_of_named_host(entry) and (for_undo or reader.is_in_use(entry)):
                    yield file, entry, name

    def _namesake_notes(self, file: HostFile, entry: ListedEntry, name: str, first_name: str) -> Iterator[str]:
        """Warn if an entry now leads to another server than before, or if it makes one server count as two."""
        config, where = self._config, display_path(file.path)
        server = config.server(name)
        if (file.path, entry.name) not in self._imported_names:
            own = with_remote_servers(reader.read_entry(file, entry, config.folder).servers).get(entry.name)
            if own and (keys := differing_keys(own, server, config.folder)):
                yield (
                    f'"{name}" in {where} had a definition of its own, which differs in {", ".join(keys)}. That host '
                    f'now gets toolvet\'s "{name}". To keep both, add {where} to `import` and run this again.'
                )
        elif name != first_name and not differing_keys(server, config.server(first_name), config.folder):
            yield (
                f'"{name}" starts the same server as "{first_name}", but needs an audit and rules of its own. To use '
                f'"{first_name}" there, remove {where} from `import` and "{name}" from `servers`, and run this again.'
            )

    def _is_of_named_host(self, entry: ListedEntry) -> bool:
        return self._host is None or entry.host.id == self._host.id

    def _belongs_to_another_project(self, file: HostFile, entry: ListedEntry) -> bool:
        """Whether the entry, in a file that all projects share, starts the proxy with another configuration."""
        value = self._draft(file.path)[0].value(entry.keys)
        words = (value.get("args") or value.get("command") or ()) if isinstance(value, dict) else ()
        return not self._is_shared(file.path) and CONNECTOR_OPTION in words and str(self._config.path) not in words

    def _connect(
        self,
        path: Path,
        keys: syntax.Keys,
        host: Host,
        name: str,
        url: str | None,
        identity: str | None,
        file: HostFile | None,
    ) -> None:
        draft, names = self._draft(path)
        if url and host.url_key is None:
            raise UsageError(f"{host.title} takes only servers that it starts itself. Leave out --url, or name --host.")
        if url and self._config.policy and self._config.policy.jwt:  # A header would keep the host from logging in.
            connector = host.http_entry(server_url(url, name))
        elif url:
            connector = http_entries(self._config, host, [name], url, self.notes)[name]
        elif self._is_shared(path):
            connector = self._portable_entry(draft, keys, host, name, identity, file)
        else:
            connector = stdio_entry(self._config, host, name, identity, self.notes, [CONNECTOR_OPTION])
        if file is None:
            settings, notes = kept_settings(self._config, host, name)
            connector, self.notes = connector | settings, self.notes + notes
        draft.connect(keys, connector, connector.get(host.url_key or ""))
        names.append(name)
        if hidden := _secret_variables(draft, keys):
            if not url:  # The variables are known only now that the original has been stored.
                draft.connect(keys, self._portable_entry(draft, keys, host, name, identity, file), None)
            self.notes.append(
                f'"{name}" had a secret written into {display_path(path)}. It is kept in the state folder of whoever '
                f"connected it. Everyone else must set {', '.join(sorted(hidden))}, to just the text that "
                f"{'each' if len(hidden) > 1 else 'its'} placeholder replaces in {display_path(draft.originals.path)}."
            )

    def _portable_entry(
        self,
        draft: HostFileDraft,
        keys: syntax.Keys,
        host: Host,
        name: str,
        identity: str | None,
        file: HostFile | None,
    ) -> dict[str, Any]:
        """Make an entry that is the same on every machine: it finds toolvet on PATH, and the project by the host."""
        project = file.project if file else self._config.folder
        config_path = os.path.relpath(require_config_path(self._config), project)
        if draft.path.name in _PLUGIN_ROOTS or draft.path.name == "plugin.json":
            config_path = f"{_PLUGIN_ROOTS.get(draft.path.name, '${CLAUDE_PLUGIN_ROOT}')}/{config_path}"
        elif host.id in ("cursor", "vscode"):
            config_path = f"${{workspaceFolder}}/{config_path}"
        args = ["proxy", name, "-c", config_path, CONNECTOR_OPTION, *(["--identity", identity] if identity else [])]
        used = {each.env_name: each for each in used_variables(self._config, name)}
        used |= {variable: VariableReference("env", variable, "") for variable in _secret_variables(draft, keys)}
        if host.id == "codex":
            return host.stdio_entry("toolvet", args) | {"env_vars": sorted({*used, *FOLDER_VARIABLES})}
        passed = {variable: _pass_on(host, used[variable], draft.path) for variable in sorted(used)}
        if missing := [variable for variable, reference in passed.items() if not reference]:
            self.notes.append(f"{host.title} cannot pass on variables by name. Start it with {', '.join(missing)} set.")
        return host.stdio_entry("toolvet", args, {variable: text for variable, text in passed.items() if text})

    def _draft(self, path: Path) -> tuple[HostFileDraft, list[str]]:
        project = reader.project_folder(path) if self._is_shared(path) else None
        # Two hosts' files may be links to one file, which must be edited only once.
        return self._drafts.get(path.resolve()) or self._drafts.setdefault(
            path.resolve(), (HostFileDraft(path, project), [])
        )

    def _is_shared(self, path: Path) -> bool:
        """Whether the file is one that a team commits, and not one in the home folder or outside the project."""
        is_users = any(path in host.user_paths() for host in HOSTS.values())
        folder = self._config.folder
        return not is_users and (path.is_relative_to(folder) or folder.is_relative_to(reader.project_folder(path)))

    def _git_notes(self) -> Iterator[str]:
        """Yield a note for each file of originals that git treats differently from its host's file."""
        for draft, names in self._drafts.values() if shutil.which("git") else ():
            if not (names and self._is_shared(draft.path)):
                continue
            originals, is_ignored = display_path(draft.originals.path), is_ignored_by_git(draft.originals.path)
            if is_ignored != is_ignored_by_git(draft.path):
                yield (
                    f"git ignores {originals}, which a clone needs. Use `git add -f`."
                    if is_ignored
                    else f"git ignores {display_path(draft.path)}, but not {originals}. Ignore or commit both."
                )


def _secret_variables(draft: HostFileDraft, keys: syntax.Keys) -> set[str]:
    pieces = [piece for piece in draft.originals.of_entry(keys) if piece.text]
    return local_values.secret_variables(draft.originals.parse(pieces)) if pieces else set()


def _pass_on(host: Host, variable: VariableReference, path: Path) -> str | None:
    """Return the host's notation for a variable's value. An input stays an input, so that the host still asks."""
    if variable.source == "input" and (path.name == "plugin.json" or path.name in _PLUGIN_ROOTS):
        return f"${{user_config.{variable.name}}}"
    if variable.source == "input" and "input" in host.variables and host is not UNKNOWN_HOST:
        return f"${{input:{variable.name}}}"
    reference = host.variable_reference(variable.env_name)
    # A host with this notation refuses a variable that is not set, unless it has a default.
    is_optional = variable.default is not None and reference and re.fullmatch(r"\$\{\w+\}", reference)
    return f"${{{variable.env_name}:-}}" if is_optional else reference


def _launch_notes(config: Config, servers: Sequence[str]) -> Iterator[str]:
    if not shutil.which("toolvet"):
        yield "the entries start `toolvet`, which is not on your PATH. Install it there, as with `uv tool install`."
    if folders := [name for name in FOLDER_VARIABLES if os.getenv(name)]:
        yield f"you have set {', '.join(folders)}. Start your host with the same, or the proxy will not see them."
    yield from filter(None, [environment_note({name: config.server(name) for name in servers})])


def _undo_notes(config: Config, servers: Sequence[str]) -> Iterator[str]:
    from toolvet.servers.opening.confined import confined_data_folder

    if servers and config.policy:
        names = ", ".join(f'"{name}"' for name in servers)
        yield f"the policy, approvals and revocations no longer apply to {names} in the restored files."
    for name in servers:
        if (folder := confined_data_folder(config, name)).is_dir():
            yield (
                f'if "{name}" saved data in its home or beside its code while it was confined, that is in {folder}. '
                "It will not find it there now, so copy back what you need."
            )


def is_ignored_by_git(path: Path) -> bool:
    folder = next(filter(Path.is_dir, path.parents))
    command = ["git", "-c", "core.fsmonitor=false", "check-ignore", "-q", "--", str(path.relative_to(folder))]
    return subprocess.run(command, cwd=folder, capture_output=True, check=False).returncode == 0
