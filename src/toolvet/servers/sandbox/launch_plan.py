"""Analyse a server's command: find the code and the data that it names, and adapt it to the sandbox's folder."""

import os
import shlex
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from toolvet.config.env_files import runner_variables
from toolvet.config.secrets import is_secret_name
from toolvet.core.places import DOWNLOADS, absolute, contains_shared_folder, is_private_name, is_system
from toolvet.core.process import Command
from toolvet.servers.sandbox.containers.command import find_container
from toolvet.servers.sandbox.containers.image import Container, Image
from toolvet.servers.sandbox.launchers import find_request
from toolvet.servers.sandbox.launchers.python import without_uv
from toolvet.servers.sandbox.runtime import SCRIPT_SUFFIXES, Runtime, is_interpreter

_SHELLS = ("sh", "bash", "dash", "zsh")


class LaunchPlan:
    """A command rewritten to run in the sandbox's workspace, with the code and data paths that it needs."""

    def __init__(self, command: Command, workspace: Path, secrets: Collection[str] = ()) -> None:
        """Analyse `command`. Raises `FileNotFoundError` if its program does not exist.

        `secrets` names the variables whose key files may be visible in the sandbox.
        """
        # The sandbox hides dotenv files. Their variables are passed instead, so that secrets among them get decoys.
        env = runner_variables(command.argv, command.cwd) | dict(command.env)
        command = without_uv(command)
        self.request = find_request(command)
        """The packages to fetch, if the command is a launcher. `use_download` then completes `argv`."""
        self.container_request = find_container(command)
        """The image to unpack, if the command runs one. `use_image` then completes `argv`."""
        self.container: Container | None = None
        self._cwd, self._workspace = self.request.cwd if self.request else command.cwd.absolute(), workspace
        self._search_path = command.env.get("PATH") or os.environ.get("PATH", os.defpath)
        self.runtime = self.new_runtime()
        self.data_paths: list[Path] = []
        """The files and folders other than code that the command names. They need not exist."""
        self.excluded_paths: list[Path] = []
        """The paths that the command names but that stay out of the sandbox, because they may hold private files."""
        self.named_code: list[Path] = []
        """The scripts and programs that the command names, with links resolved."""
        self.words = list(self.request.words if self.request else command.argv)
        """The program and its arguments as they were written, without the launcher."""
        if self.container_request:
            self.env, self.argv = dict(self.container_request.env), list(self.words)
            return
        program = self.words[0] if self.request and "/" not in self.words[0] else str(self._add_program(self.words[0]))
        self.env = {name: self._rewrite_variable(name, value, secrets) for name, value in env.items()}
        self.argv = [program, *self._rewrite_arguments(Path(program), self.words[1:])]
        script = absolute(next((word for word in self.words[1:] if not word.startswith("-")), "."), self._cwd)
        if is_interpreter(Path(program).name) and os.path.isfile(script):  # noqa: PTH113 (never raises)
            self._note_code(script)
        for folder in self.request.source_folders if self.request else ():
            self.runtime.add_sources(folder)

    @property
    def path_variable(self) -> str:
        return self.container.path_variable if self.container else self.runtime.path_variable

    def new_runtime(self) -> Runtime:
        return Runtime(self._search_path, self._cwd)

    def use_download(self, files: Path) -> None:
        """Run the program from these installed packages, which the sandbox must show at `DOWNLOADS`."""
        assert self.request
        self.argv = self.request.start(files, DOWNLOADS, self.argv, self.runtime)

    def use_image(self, image: Image) -> None:
        assert self.container_request
        self.container = Container(self.container_request, image)
        self.env, self.argv = self.container.env | self.env, self.container.argv

    def _add_program(self, name: str) -> Path:
        program = self.runtime.add_program(name)
        self._note_code(program)
        return program

    def _note_code(self, file: Path) -> None:
        self.named_code.append(file.resolve() if file.is_symlink() else file)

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
            self._add_program(word)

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
            if path.suffix in SCRIPT_SUFFIXES:  # Any other is a program that the server uses, such as a browser.
                self._note_code(path)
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
