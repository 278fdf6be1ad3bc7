"""Load `guesses.toml`, the words and typical values by which the explorer ranks what it tries."""

import tomllib
from importlib.resources import files
from typing import Any

GUESSES: dict[str, dict[str, Any]] = tomllib.loads(files(__package__).joinpath("guesses.toml").read_text("utf-8"))


def word_list(table: str, name: str) -> tuple[str, ...]:
    return tuple(GUESSES[table][name].split())
