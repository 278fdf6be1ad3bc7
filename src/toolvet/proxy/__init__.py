"""The proxy: it relays between clients and servers through a chain of recording, policy and fault stages."""

from toolvet.proxy.proxy import Proxy
from toolvet.transport.serve import Caller

__all__ = ["Caller", "Proxy"]
