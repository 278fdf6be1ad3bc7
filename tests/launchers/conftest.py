import pytest

from tests.launchers.machine import Machine
from tests.launchers.registry import serving_registry


@pytest.fixture
def colleague(tmp_path, monkeypatch):
    return Machine(tmp_path / "elsewhere/colleague", monkeypatch)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path / "auditor", monkeypatch)


@pytest.fixture
def registry(tmp_path_factory, monkeypatch):
    with serving_registry(tmp_path_factory.mktemp("registry")) as served:
        for name, value in served.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
        yield served
