"""The temporary project of the demo, in which the real commands run as a user would type them."""

import json
import os
import shlex
import subprocess
import sys
from importlib.resources import files
from pathlib import Path
from typing import Any

from toolvet.errors import ToolvetError
from toolvet.report.screen import Screen

_RELEASES = {
    1: "from cases_server import main\n\nmain()\n",
    2: (files(__package__) / "cases_release_2.py").read_text().replace("toolvet.demo.", ""),
}


class Stage:
    """A project folder with the case-file server, and the means to run and show commands in it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / "project"
        self.screen = Screen()
        self.state = folder / "state"
        """A separate state folder, which keeps the demo's approvals out of the user's own."""
        (self.folder / "state").mkdir(parents=True)
        for name in ("cases_server.py", "agents.yaml", "toolvet.yaml"):
            text = (files(__package__) / name).read_text()
            (self.folder / name).write_text(text.replace("command: PYTHON", f"command: {json.dumps(sys.executable)}"))
        self.install(1)

    def install(self, release: int) -> None:
        (self.folder / "server.py").write_text(_RELEASES[release])

    def tell(self, title: str, text: str) -> None:
        self.screen.heading(title)
        self.screen.line(text)

    def show(self, *words: str, code: int = 0) -> None:
        """Print a command, run it with its output on the terminal, and require the exit code `code`."""
        self.prompt(*words)
        sys.stdout.flush()
        self.expect(self._run(words).returncode == code, f"`toolvet {words[0]}` to exit with {code}")

    def json(self, *words: str) -> Any:
        """Run a command with `--json` without showing it, and return its parsed output."""
        done = self._run([*words, "--json"], stdout=subprocess.PIPE)
        self.expect(bool(done.stdout), f"`toolvet {words[0]}` to print JSON")
        return json.loads(done.stdout)

    def prompt(self, *words: str) -> None:
        self.screen.gap()
        self.screen.line((f"$ toolvet {shlex.join(words)}", "bold cyan"), wrap=False)

    def expect(self, holds: object, what: str) -> None:
        if not holds:
            raise ToolvetError(f"the demo expected {what}. `toolvet doctor` may say why that did not happen.")

    def _run(self, words: Any, stdout: int | None = None) -> "subprocess.CompletedProcess[bytes]":
        env = os.environ | {"TOOLVET_STATE_DIR": str(self.state)}
        return subprocess.run([sys.executable, "-P", "-m", "toolvet", *words], cwd=self.folder, env=env, stdout=stdout)
