"""The MCP client. It speaks the legacy and the modern protocol revisions, and passes on replies exactly as sent."""

from toolvet.servers.client.answers import AnswerFunction
from toolvet.servers.client.connect import connect
from toolvet.servers.client.failure import ServerError
from toolvet.servers.client.session import ClientSession

__all__ = ["AnswerFunction", "ClientSession", "ServerError", "connect"]
