"""Build a chain from the configuration, and serve it to any client."""

from toolvet.proxy.proxy import Proxy
from toolvet.transport.serve import Caller

__all__ = ["Caller", "Proxy"]
