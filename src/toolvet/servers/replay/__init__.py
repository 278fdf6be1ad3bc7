"""Serve a recorded trace as an endpoint, which answers as the server did and has no side effects."""

from toolvet.servers.replay.recording import Recording

__all__ = ["Recording"]
