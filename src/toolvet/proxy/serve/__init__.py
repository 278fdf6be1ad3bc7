"""The server side of stdio, Streamable HTTP and HTTP+SSE. Each transport hands its clients' messages to a `Service`."""

from toolvet.proxy.serve.service import Caller, RequestRefused, Service, ServiceSession

__all__ = ["Caller", "RequestRefused", "Service", "ServiceSession"]
