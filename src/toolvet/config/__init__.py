"""`toolvet.yaml` and the hosts' own files, read into one model."""

from toolvet.config.model import Config
from toolvet.config.server import Server
from toolvet.config.target import Target, expand, resolve

__all__ = ["Config", "Server", "Target", "expand", "resolve"]
