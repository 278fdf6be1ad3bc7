"""Stand-ins answer a sandboxed server in place of the services that it would contact."""

from toolvet.servers.standins.http import SAMPLE_HOST, SAMPLE_URL, HttpStandIn
from toolvet.servers.standins.rendering import Situation

__all__ = ["SAMPLE_HOST", "SAMPLE_URL", "HttpStandIn", "Situation"]
