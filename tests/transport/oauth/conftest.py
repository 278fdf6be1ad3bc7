import time

import pytest

from tests.support.authorization import protected_server


@pytest.fixture
def server():
    with protected_server() as resource:
        yield resource


@pytest.fixture
def issuer(server):
    return server.issuer


@pytest.fixture
def advance_clock(monkeypatch):
    """Return a function that advances only the clock that token renewal reads."""

    class Clock:
        ahead_s = 0

        @classmethod
        def time(cls):
            return time.time() + cls.ahead_s

    for module in ("renewing", "grant", "client_credentials", "stored_login", "token_command"):
        monkeypatch.setattr(f"toolvet.servers.transport.oauth.{module}.time", Clock)

    def advance(seconds):
        Clock.ahead_s += seconds

    return advance
