"""Find the Pythons from which uv may make a server's environment."""

import os
from pathlib import Path

from toolvet.servers.sandbox.runtime import Runtime


def add_python(runtime: Runtime) -> None:
    """Add a Python that lies outside any virtual environment."""
    if python := runtime.find("python3"):
        runtime.add_program(str(python.resolve()))


def managed_pythons() -> list[Path]:
    """Return the Pythons that the user's uv has installed, so that a sandbox need not fetch them again."""
    data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
    folder = Path(os.environ.get("UV_PYTHON_INSTALL_DIR") or Path(data, "uv/python"))
    return sorted({python.resolve() for python in folder.glob("*/bin/python3")}, reverse=True)
