"""The server side of stdio, Streamable HTTP and HTTP+SSE. Each transport hands its clients' messages to a `Service`."""

from toolvet.transport.serve.service import Caller, Refused, Service, Session

__all__ = ["Caller", "Refused", "Service", "Session"]
