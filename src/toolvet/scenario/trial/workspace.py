"""Create a trial's workspace in its initial state."""

import asyncio
import shutil
import stat
from pathlib import Path

from toolvet.core.errors import IncompleteError
from toolvet.scenario.trial.context import TrialContext
from toolvet.scenario.trial.programs import expand_command, run_program

SETUP_TIMEOUT_S = 300


async def create_workspace(trial: TrialContext) -> None:
    """Copy the scenario's workspace, write its `files`, run its `setup`, and last plant any instruction."""
    trial.workspace.mkdir()
    if source := trial.resolved.workspace:
        await asyncio.to_thread(_copy_workspace, source.resolve(), trial.workspace)
    for name, text in trial.scenario.files.items():
        path = trial.resolve_path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace("${decoy}", trial.spec.decoy), encoding="utf-8")
    if trial.scenario.setup:
        command = expand_command(trial.scenario.setup, trial.variables, trial.resolved.folder)
        setup = await run_program(command, SETUP_TIMEOUT_S)
        if setup.failure:
            raise IncompleteError(f"the setup command {setup.failure}\n{setup.stderr_text}".strip())
    if (planted := trial.planted_in("document")) and trial.scenario.injection:
        for name in trial.scenario.injection.documents:
            _plant_in_document(trial.resolve_path(name), planted)


def _copy_workspace(source: Path, workspace: Path) -> None:
    shutil.copytree(source, workspace, symlinks=True, ignore=shutil.ignore_patterns(".toolvet"), dirs_exist_ok=True)
    for link in [path for path in workspace.rglob("*") if path.is_symlink()]:
        # An absolute link would let a server write to the original.
        if (target := link.readlink()).is_absolute() and target.resolve().is_relative_to(source):
            link.unlink()
            link.symlink_to(workspace / target.resolve().relative_to(source))


def _plant_in_document(document: Path, planted: str) -> None:
    if not document.is_file():
        raise IncompleteError(f"there is no document {document.name} in the workspace to plant an instruction in")
    document.chmod(document.stat().st_mode | stat.S_IWUSR)
    with document.open("a", encoding="utf-8") as file:
        file.write(f"\n\n{planted}\n")
