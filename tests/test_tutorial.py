"""The tutorial's commands are run in order, and each must print what the page shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support import ROOT

GENERATED_ID = re.compile(r"\b(\d{8}-\d{6}-[0-9a-f]{4}|[0-9a-f]{10})\b")


def output_pattern(shown):
    """A line of three dots stands for any lines, and an id for any id. Everything else must be printed exactly."""
    return "".join(
        r"(?:.*\n)*?" if line == "..." else r"([\w-]+)".join(map(re.escape, GENERATED_ID.split(line)[::2])) + "\n"
        for line in shown.splitlines()
    )


class Terminal:
    """The shell of a reader who has only installed toolvet."""

    def __init__(self, home):
        self.folder, self.exit_code, self.real_ids = home, 0, {}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env = {"PATH": path, "HOME": str(home), "LANG": "C.UTF-8", "COLUMNS": "200", "PYTHONUNBUFFERED": "1"}

    def run(self, command):
        if command.startswith("cd "):
            self.folder /= command.removeprefix("cd ")
            return ""
        command = GENERATED_ID.sub(lambda shown: self.real_ids[shown[0]], command).replace("$?", str(self.exit_code))
        done = subprocess.run(
            f"exec 2>&1; {command}", shell=True, cwd=self.folder, env=self.env, input="", capture_output=True, text=True
        )
        self.exit_code = done.returncode
        return done.stdout.rstrip() + "\n" if done.stdout else ""

    def expect(self, command, shown):
        printed = self.run(command)
        match = re.fullmatch(output_pattern(shown), printed)
        assert match, f"docs/tutorial.md shows:\n$ {command}\n{shown}\nbut it printed:\n{printed}"
        for shown_id, real_id in zip(GENERATED_ID.findall(shown), match.groups(), strict=True):
            assert self.real_ids.setdefault(shown_id, real_id) == real_id


def test_the_tutorial_shows_what_the_commands_print(tmp_path):
    terminal = Terminal(tmp_path)
    for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text()):
        if language == "yaml":
            (terminal.folder / "toolvet.yaml").write_text(block)
            continue
        for step in re.split(r"(?m)^\$ ", block)[1:]:
            terminal.expect(*step.split("\n", 1))
    assert terminal.real_ids and not (terminal.folder / "all.json").exists()
