"""The MCP client. It speaks the legacy and the modern protocol revisions, and passes on replies exactly as sent."""

from toolvet.client.answers import Answer
from toolvet.client.connect import connect
from toolvet.client.failure import ServerError
from toolvet.client.session import Session

__all__ = ["Answer", "ServerError", "Session", "connect"]
