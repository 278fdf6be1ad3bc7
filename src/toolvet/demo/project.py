"""The temporary project of the demo, in which the real commands run as a user would type them."""

import json
import os
import shlex
import subprocess
import sys
from importlib.resources import files
from pathlib import Path
from typing import Any

from toolvet.config.yaml_render import to_yaml
from toolvet.core.errors import ToolvetError
from toolvet.report.screen import Screen

_RELEASES = {
    1: "from cases_server import main\n\nmain()\n",
    2: (files(__package__) / "cases_release_2.py").read_text().replace("toolvet.demo.", ""),
}


class DemoProject:
    """A project folder with the case-file server, and the means to run and show commands in it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / "project"
        self.screen = Screen()
        self.state_folder = folder / "state"
        """A separate state folder, which keeps the demo's approvals out of the user's own."""
        (self.folder / "state").mkdir(parents=True)
        for name in ("cases_server.py", "agents.yaml", "toolvet.yaml"):
            text = (files(__package__) / name).read_text()
            (self.folder / name).write_text(text.replace("command: PYTHON", f"command: {json.dumps(sys.executable)}"))
        self.install_release(1)

    def install_release(self, release: int) -> None:
        (self.folder / "server.py").write_text(_RELEASES[release])

    def install_tracker(self, source: str, env: dict[str, str] | None = None) -> None:
        """Put a release of the tracker server into a project of its own. `env` configures that project."""
        (folder := self.folder / "tracker").mkdir(exist_ok=True)
        (folder / "server.py").write_text((files(__package__) / source).read_text())
        if env:
            server = {"command": sys.executable, "args": ["server.py"], "env": env}
            (folder / "toolvet.yaml").write_text(to_yaml({"version": 1, "servers": {"tracker": server}}))

    def print_step(self, title: str, text: str) -> None:
        self.screen.heading(title)
        self.screen.line(text)

    def run(self, *args: str, code: int = 0) -> None:
        """Print a command, run it with its output on the terminal, and require the exit code `code`."""
        self.print_command(*args)
        sys.stdout.flush()
        self.expect(self._run_toolvet(args).returncode == code, f"`toolvet {args[0]}` to exit with {code}")

    def run_json(self, *args: str) -> Any:
        """Run a command with `--json` without showing it, and return its parsed output."""
        completed = self._run_toolvet([*args, "--json"], stdout=subprocess.PIPE)
        self.expect(bool(completed.stdout), f"`toolvet {args[0]}` to print JSON")
        return json.loads(completed.stdout)

    def print_command(self, *args: str) -> None:
        self.screen.blank_line()
        self.screen.line((f"$ toolvet {shlex.join(args)}", "bold cyan"), wrap=False)

    def expect(self, condition: object, expectation: str) -> None:
        if not condition:
            raise ToolvetError(f"the demo expected {expectation}. `toolvet doctor` may say why that did not happen.")

    def _run_toolvet(self, args: Any, stdout: int | None = None) -> "subprocess.CompletedProcess[bytes]":
        env = os.environ | {"TOOLVET_STATE_DIR": str(self.state_folder)}
        return subprocess.run([sys.executable, "-P", "-m", "toolvet", *args], cwd=self.folder, env=env, stdout=stdout)
