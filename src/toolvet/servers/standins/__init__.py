"""Stand-ins answer a sandboxed server in place of the services that it would contact."""

from toolvet.servers.standins.http import HttpStandIn, Pages

__all__ = ["HttpStandIn", "Pages"]
