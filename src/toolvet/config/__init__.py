"""Read `toolvet.yaml` and the files in which MCP hosts list their servers into one `Config`."""

from toolvet.config.consent import require_consent
from toolvet.config.loading import find, load, load_scenarios, read_yaml, single
from toolvet.config.model import Config
from toolvet.config.section import matches
from toolvet.config.server import Server
from toolvet.config.target import Target, as_written, known_secrets, resolve
from toolvet.config.variables import expand

__all__ = [
    "Config",
    "Server",
    "Target",
    "as_written",
    "expand",
    "find",
    "known_secrets",
    "load",
    "load_scenarios",
    "matches",
    "read_yaml",
    "require_consent",
    "resolve",
    "single",
]
