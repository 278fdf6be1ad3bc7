"""Split a command such as `npx -y PACKAGE` or `uvx --python 3.12 PACKAGE` into the runner's options and the rest.

The runners have many options that take a value and few that do not, so only the latter are listed.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

Registry = Literal["npm", "pypi", "image"]

_RUNNERS: dict[Registry, tuple[str, ...]] = {
    "npm": ("npx", "bunx", "pnpx", "pnpm dlx", "yarn dlx", "npm exec", "bun x"),
    "pypi": ("uvx", "uv tool run", "uv run", "pipx run"),
    "image": ("docker run", "podman run", "docker container run", "podman container run"),
}
_OPTIONS_WITHOUT_VALUE: dict[Registry, str] = {
    "npm": r"-[ynqsdfgb]+|-ws|--(no|no-.+|yes|quiet|silent|verbose|force|global|offline|prefer-\w+|ignore-\w+"
    r"|legacy-peer-deps|strict-(ssl|peer-deps)|engine-strict|foreground-scripts|workspaces|include-workspace-root"
    r"|audit|fund|progress|update-notifier|color|json|bun|shell-mode)",
    "pypi": r"-[qvnUms]+|--(no-(?!(.*-package|extra|group)(=|$)).+|quiet|verbose"
    r"|isolated|offline|refresh|upgrade|reinstall|native-tls"
    r"|system-certs|compile-bytecode|managed-python|preview|lfs|show-resolution|system-site-packages|editable"
    r"|pypackages|path|fetch-missing-python|all-(extras|groups|packages)|only-dev|dev|module|script|gui-script|exact"
    r"|active|locked|frozen|require-build-hashes)",
    "image": r"-[itdqP]+|--(no-.+|rm|init|interactive|tty|detach|privileged|read-only|quiet|publish-all|replace"
    r"|oom-kill-disable|sig-proxy|use-api-socket)",
}
_PACKAGE_OPTIONS: dict[Registry, tuple[str, ...]] = {
    "npm": ("-p", "--package"),
    "pypi": ("--from", "--spec"),
    "image": (),
}


class RunnerOption(NamedTuple):
    """One option of the runner itself."""

    name: str
    value: str | None
    words: tuple[str, ...]
    """The option and its value as they were written."""


class RunnerCommand(NamedTuple):
    """A command that fetches a package and runs it."""

    registry: Registry
    runner: list[str]
    options: list[RunnerOption]
    rest: list[str]
    """The package or the program to run, and its arguments."""

    @property
    def name(self) -> str:
        """The runner without its folder, such as `pnpm dlx`."""
        return " ".join([Path(self.runner[0]).name, *self.runner[1:]])

    def has(self, *names: str) -> bool:
        return any(option.name in names for option in self.options)

    def values(self, *names: str) -> list[str]:
        return [option.value for option in self.options if option.name in names and option.value is not None]

    def folder(self, cwd: Path) -> Path:
        """Return the folder from which the command's relative paths start, if it is started in `cwd`."""
        return cwd.joinpath(*self.values("--directory")[-1:])

    @property
    def package_option(self) -> RunnerOption | None:
        return next((option for option in self.options if option.name in _PACKAGE_OPTIONS[self.registry]), None)

    @property
    def package(self) -> str | None:
        """The specification of the package, such as `thing@1.2`. `uv run` names a program, and has none."""
        if self.name == "uv run":
            return None
        return self.package_option.value if self.package_option else next(iter(self.rest), None)

    @property
    def argv(self) -> list[str]:
        return [*self.runner, *(word for option in self.options for word in option.words), *self.rest]

    def without(self, *names: str) -> "RunnerCommand":
        return self._replace(options=[option for option in self.options if option.name not in names])


def parse_runner_command(argv: Sequence[str]) -> RunnerCommand | None:
    """Return the parts of the command, or None if it starts with no known runner."""
    for registry, runners in _RUNNERS.items():
        for program, *verbs in map(str.split, runners):
            if not argv or Path(argv[0]).name != program:
                continue
            # Options may stand before the verb too, as in `uv --directory FOLDER run`.
            early, words = _split_options(registry, list(argv[1:])) if verbs else ([], list(argv[1:]))
            if words[: len(verbs)] == verbs:
                options, rest = _split_options(registry, words[len(verbs) :])
                return RunnerCommand(registry, [argv[0], *verbs], [*early, *options], rest)
    return None


def _split_options(registry: Registry, words: list[str]) -> tuple[list[RunnerOption], list[str]]:
    options = []
    while words and words[0].startswith("-"):
        word, *words = words
        if word == "--":
            break
        if re.fullmatch(_OPTIONS_WITHOUT_VALUE[registry], word):
            options.append(RunnerOption(word, None, (word,)))
        elif joined := re.fullmatch(r"(--[^=]+)=(.*)|(-[^-])=?(.+)", word, re.DOTALL):
            options.append(RunnerOption(joined[1] or joined[3], joined[4] or joined[2], (word,)))
        elif words and not words[0].startswith("-"):
            value, *words = words
            options.append(RunnerOption(word, value, (word, value)))
        else:
            options.append(RunnerOption(word, None, (word,)))
    return options, words
