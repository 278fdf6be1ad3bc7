"""Read dotenv files: a server's `env_file`, and those that its `uvx`, `uv run` or `docker run` command names."""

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
    """Return the variables that the runner's `--env-file` would give the server."""
    runner = parse_runner_command(argv)
    if runner is None or runner.registry == "npm":
        return {}
    paths = [runner.folder(cwd) / name for name in runner.values("--env-file")]
    return {name: value for path in paths for name, value in read_env_file(path).items()}
