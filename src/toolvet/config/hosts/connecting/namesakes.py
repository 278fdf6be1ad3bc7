"""Compare the definitions that several hosts' files give for one name."""

import json
from pathlib import Path

import msgspec

from toolvet.config.server import ServerConfig

_DEFINING_KEYS = ("command", "args", "cwd", "env", "env_file", "url", "headers", "auth")


def differing_keys(one: ServerConfig, other: ServerConfig, folder: Path) -> list[str]:
    """List the keys in which two definitions reach different servers, however each writes the project's folder."""
    written_folder = json.dumps(str(folder))[1:-1]

    def spelled_out(server: ServerConfig, key: str) -> str:
        value = msgspec.to_builtins(getattr(server, key))
        return json.dumps(value, sort_keys=True).replace("${project}", written_folder)

    return [key for key in _DEFINING_KEYS if spelled_out(one, key) != spelled_out(other, key)]
