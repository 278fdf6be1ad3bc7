import os

import pytest

from tests.databases.drivers import PROGRAMS


@pytest.fixture(autouse=True)
def database_programs(monkeypatch):
    """`make test` installs the programs that Debian lacks into the cache."""
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{PROGRAMS}")
