"""People with separate homes, state folders and checkouts, who run the commands in this process."""

import json
import os
import shutil
import subprocess
from contextlib import chdir, contextmanager
from unittest import mock

import yaml
from click.testing import CliRunner

from tests.support import CommandResult
from toolvet.cli import main
from toolvet.config import load
from toolvet.proxy.policy import PolicyState
from toolvet.proxy.sharing.status import approval_status

GIT_SETTINGS = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    **{f"GIT_{role}_NAME": "developer" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "developer@corp.example" for role in ("AUTHOR", "COMMITTER")},
}


def git(folder, *words):
    subprocess.run(
        ["git", *map(str, words)], cwd=folder, env=os.environ | GIT_SETTINGS, check=True, capture_output=True
    )


class Person:
    def __init__(self, home, project):
        self.home, self.project = home, project
        self.env = {"HOME": str(home), "TOOLVET_STATE_DIR": str(home / "state"), "LOGNAME": home.name}
        home.mkdir(exist_ok=True)

    def at(self, project):
        return Person(self.home, project)

    @property
    def signed_file(self):
        return self.project / "toolvet.approvals/s.signed"

    @contextmanager
    def logged_in(self):
        with mock.patch.dict(os.environ, self.env), chdir(self.project):
            yield

    def run(self, *words, code=0):
        with self.logged_in():
            result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return CommandResult(result.exit_code, result.stdout, result.stderr)

    @contextmanager
    def state(self):
        with self.logged_in(), PolicyState.of(config := load("toolvet.yaml")) as state:
            yield config, state

    @property
    def status(self):
        with self.state() as (config, state):
            return str(approval_status(config, state, "s"))

    @property
    def approval(self):
        with self.state() as (_, state):
            return state.dossier_approvals.get("s")

    def pull(self, other):
        """Take the files that a commit of the other's would hold."""
        shutil.copytree(
            other.project, self.project, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".toolvet", ".git")
        )

    @contextmanager
    def editing(self):
        document = yaml.safe_load((path := self.project / "toolvet.yaml").read_text())
        yield document
        path.write_text(json.dumps(document, indent=2))
