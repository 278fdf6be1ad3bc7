"""Analyse a server's command: find the code and the data that it names, and adapt it to the sandbox's folder."""

import os
import shlex
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from toolvet.config.env_files import runner_variables
from toolvet.config.secrets import is_secret_name
from toolvet.core.errors import IncompleteError
from toolvet.core.package_runners import parse_runner_command
from toolvet.core.places import absolute, contains_shared_folder, is_private_name, is_system
from toolvet.core.process import Command
from toolvet.servers.sandbox.runtime import SCRIPT_SUFFIXES, Runtime

_SHELLS = ("sh", "bash", "dash", "zsh")
_RUNNER_CACHE_OPTIONS = {
    "npm": ("--cache", "--prefer-online"),
    "pypi": ("--cache-dir", "--no-cache", "-n", "--refresh", "--refresh-package", "--reinstall"),
}
_RUNNER_FILE_OPTIONS = {
    "npm": ("--prefix",),
    "pypi": ("--with-requirements", "-c", "--constraints", "-b", "--build-constraints", "--overrides", "--config-file"),
}


class LaunchPlan:
    """A command rewritten to run in the sandbox's workspace, with the code and data paths that it needs."""

    def __init__(self, command: Command, workspace: Path, secrets: Collection[str] = ()) -> None:
        """Analyse `command`. Raises `FileNotFoundError` if its program does not exist.

        `secrets` names the variables whose key files may be visible in the sandbox.
        """
        self._cwd, self._workspace = command.cwd.absolute(), workspace
        self.runtime = Runtime(command.env.get("PATH") or os.environ.get("PATH", os.defpath), self._cwd)
        self.data_paths: list[Path] = []
        """The files and folders other than code that the command names. They need not exist."""
        self.excluded_paths: list[Path] = []
        """The paths that the command names but that stay out of the sandbox, because they may hold private files."""
        program = self.runtime.add_program(command.argv[0])
        if program.name in ("docker", "podman"):
            raise IncompleteError(
                f"`{program.name}` runs the server through a daemon, which is outside toolvet's sandbox. "
                "Name the command that runs inside the container instead."
            )
        # The sandbox hides dotenv files. Their variables are passed instead, so that secrets among them get decoys.
        env = runner_variables(command.argv, self._cwd) | dict(command.env)
        self.env = {name: self._rewrite_variable(name, value, secrets) for name, value in env.items()}
        self.argv = [str(program), *self._rewrite_arguments(program, self._adapt_runner(command.argv)[1:])]

    def _adapt_runner(self, argv: Sequence[str]) -> list[str]:
        """Make `npx` or `uvx` use the sandbox's package cache, and find its own files from any folder."""
        runner = parse_runner_command(argv)
        if runner is None or Path(argv[0]).name not in ("npx", "uvx"):
            return list(argv)
        options = [
            option._replace(words=(option.name, str(absolute(option.value, self._cwd))))
            if option.name in _RUNNER_FILE_OPTIONS[runner.registry] and option.value and "://" not in option.value
            else option
            for option in runner.without("--env-file", *_RUNNER_CACHE_OPTIONS[runner.registry]).options
        ]
        return runner._replace(options=options).argv

    def _rewrite_arguments(self, program: Path, words: list[str]) -> Iterator[str]:
        for previous, word in zip([str(program), *words], words, strict=False):
            if program.name in _SHELLS and previous.startswith("-") and previous.endswith("c"):
                yield self._rewrite_shell_script(word)
            elif previous == "-m" and program.name.startswith("python"):
                yield self._keep_module_importable(word)
            elif word.startswith("-"):
                flag, equals, value = word.partition("=")
                yield f"{flag}={self._rewrite_word(value)}" if equals else word
            else:
                if Path(previous).name in ("env", "timeout", "nice") or (program.name == "env" and "=" in previous):
                    self._add_if_program(word)
                yield self._rewrite_word(word)

    def _rewrite_shell_script(self, script: str) -> str:
        with suppress(ValueError):
            for word in shlex.split(script):
                self._add_if_program(word)
                if (rewritten := self._rewrite_word(word)) != word:
                    script = f" {script} ".replace(f" {word} ", f" {shlex.quote(rewritten)} ")[1:-1]
        return script

    def _add_if_program(self, word: str) -> None:
        with suppress(OSError, ValueError):
            self.runtime.add_program(word)

    def _keep_module_importable(self, name: str) -> str:
        """Keep the module of `python -m` importable. Python looks for it in the working folder, which differs here."""
        package = name.partition(".")[0]
        if (self._cwd / package).is_dir() or (self._cwd / f"{package}.py").is_file():
            self.runtime.add_sources(self._cwd)
            self.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(self._cwd), self.env.get("PYTHONPATH")]))
        return name

    def _rewrite_variable(self, name: str, value: str, secrets: Collection[str]) -> str:
        if name in ("PYTHONPATH", "NODE_PATH"):
            folders = [absolute(part, self._cwd) for part in value.split(os.pathsep) if part]
            for folder in filter(Path.is_dir, folders):
                self.runtime.add_sources(folder)
            return os.pathsep.join(map(str, folders))
        is_key_file = is_secret_name(name.removesuffix("_FILE").removesuffix("_PATH")) and name not in secrets
        return (
            value if name in ("PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH") or is_key_file else self._rewrite_word(value)
        )

    def _rewrite_word(self, word: str) -> str:
        """Record a word that is a path, and make it absolute if it would not be found from the sandbox's folder."""
        if not word or len(word) > 1000 or "\n" in word or ("://" in word and ":///" not in word):
            return word
        if ":///" in word:  # sqlite:///relative.db, sqlite:////absolute.db, file:///absolute
            scheme, _, rest = word.partition(":///")
            self._rewrite_word(f"/{rest}" if scheme == "file" else rest)
            return word
        path = absolute(word, self._cwd)
        if os.path.isfile(path) and (path.suffix in SCRIPT_SUFFIXES or _is_program(path)):  # noqa: PTH113 (never raises)
            self.runtime.add_file(path)
            return str(path)
        return self._rewrite_data_path(word, path)

    def _rewrite_data_path(self, word: str, path: Path) -> str:
        exists = os.path.lexists(path)
        if not word.startswith("/"):
            if word in (".", "./") or not exists or os.path.lexists(self._workspace / word):
                return word
        elif not (exists or path.is_relative_to(self._workspace) or (len(path.parts) > 2 and path.parent.is_dir())):
            return word  # It only looks like a path, as the route /mcp does.
        if contains_shared_folder(path) or any(map(is_private_name, path.parts)):
            self.excluded_paths.append(path)
        elif not is_system(path):
            self.data_paths.append(path)
        return str(path) if not word.startswith("/") else word


def _is_program(file: Path) -> bool:
    """Say whether a file is a program. Its first bytes are checked, as some file systems mark every file executable."""
    if not os.access(file, os.X_OK | os.R_OK):
        return False
    with file.open("rb") as opened:
        return opened.read(4).startswith((b"#!", b"\x7fELF"))
