"""Read dotenv files: a server's `env_file`, and those that its `uvx` command names."""

import io
from collections.abc import Sequence
from pathlib import Path

from toolvet.core.files import read_text
from toolvet.core.package_runners import parse_runner_command


def read_env_file(path: Path) -> dict[str, str]:
    from dotenv import dotenv_values

    values = dotenv_values(stream=io.StringIO(read_text(path)), interpolate=False)
    return {key: value for key, value in values.items() if value is not None}


def runner_variables(argv: Sequence[str], cwd: Path) -> dict[str, str]:
    """Return the variables that `uvx --env-file` would give the server."""
    runner = parse_runner_command(argv)
    options = runner.options if runner and runner.registry == "pypi" else []
    paths = [cwd / option.value for option in options if option.name == "--env-file" and option.value]
    return {name: value for path in paths for name, value in read_env_file(path).items()}
