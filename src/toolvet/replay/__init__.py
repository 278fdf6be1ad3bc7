"""A recording as an endpoint: it answers as the server did, and has no side effect."""

from toolvet.replay.recording import Recording

__all__ = ["Recording"]
