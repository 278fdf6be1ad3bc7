"""Read `toolvet.yaml` and the files in which MCP hosts list their servers into one `Config`."""

from toolvet.config.consent import require_consent
from toolvet.config.loading import (
    find,
    load,
    load_if_present,
    load_or_find,
    load_scenarios,
    read_yaml,
    single_server_config,
)
from toolvet.config.model import Config
from toolvet.config.section import matches_tool
from toolvet.config.server import ServerConfig
from toolvet.config.target import Target, format_server, known_secrets, resolve
from toolvet.config.variables import expand

__all__ = [
    "Config",
    "ServerConfig",
    "Target",
    "expand",
    "find",
    "format_server",
    "known_secrets",
    "load",
    "load_if_present",
    "load_or_find",
    "load_scenarios",
    "matches_tool",
    "read_yaml",
    "require_consent",
    "resolve",
    "single_server_config",
]
