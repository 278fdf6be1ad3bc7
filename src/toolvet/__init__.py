"""Evidence about MCP servers and the agents that use them.

What `__all__` lists is public. It is imported on first use, because the command line starts here too.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from toolvet.api.blocking import Project, Server
    from toolvet.api.project import AsyncProject, diff
    from toolvet.api.reply import Reply
    from toolvet.api.server import AsyncServer, NoReplyError
    from toolvet.core.errors import IncompleteError, ToolvetError, UsageError
    from toolvet.core.results import Report, Result

__version__ = "0.1.0"
__all__ = [
    "AsyncProject",
    "AsyncServer",
    "IncompleteError",
    "NoReplyError",
    "Project",
    "Reply",
    "Report",
    "Result",
    "Server",
    "ToolvetError",
    "UsageError",
    "diff",
]


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name in __all__:
        for module in ("core.errors", "core.results", "api.server", "api.project", "api.blocking"):
            if found := getattr(import_module(f"toolvet.{module}"), name, None):
                return found
    raise AttributeError(f"module 'toolvet' has no attribute {name!r}")
