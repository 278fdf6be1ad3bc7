"""A session with one server, in whichever era it speaks, with nothing that it says tidied away."""

from toolvet.client.answers import Answer
from toolvet.client.connect import connect
from toolvet.client.failure import ServerError
from toolvet.client.session import Session

__all__ = ["Answer", "ServerError", "Session", "connect"]
