import textwrap

import pytest


@pytest.fixture
def home(tmp_path, monkeypatch):
    (folder := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.fixture
def project(tmp_path, home, monkeypatch):
    """The current folder. Its name has spaces and accents, as real ones do."""
    (folder := tmp_path / "mon projet été").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def write(project):
    def write(text, name="toolvet.yaml"):
        path = project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).removeprefix("\n").encode())
        return path

    return write
