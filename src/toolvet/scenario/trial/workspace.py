"""Create a trial's workspace in its initial state."""

import asyncio
import shutil
import stat
from pathlib import Path

from toolvet.errors import IncompleteError
from toolvet.scenario.trial.programs import command_of, run_to_end
from toolvet.scenario.trial.scene import Scene

SETUP_TIMEOUT_S = 300


async def furnish(scene: Scene) -> None:
    """Copy the scenario's workspace, write its `files`, run its `setup`, and last plant any instruction."""
    scene.workspace.mkdir()
    if source := scene.setting.workspace:
        await asyncio.to_thread(_copy, source.resolve(), scene.workspace)
    for name, text in scene.scenario.files.items():
        path = scene.path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace("${decoy}", scene.spec.decoy), encoding="utf-8")
    if scene.scenario.setup:
        command = command_of(scene.scenario.setup, scene.variables, scene.setting.folder)
        setup = await run_to_end(command, SETUP_TIMEOUT_S)
        if setup.failure:
            raise IncompleteError(f"the setup command {setup.failure}\n{setup.err}".strip())
    if (planted := scene.planted_in("document")) and scene.scenario.injection:
        for name in scene.scenario.injection.documents:
            _append(scene.path(name), planted)


def _copy(source: Path, workspace: Path) -> None:
    shutil.copytree(source, workspace, symlinks=True, ignore=shutil.ignore_patterns(".toolvet"), dirs_exist_ok=True)
    for link in [path for path in workspace.rglob("*") if path.is_symlink()]:
        # An absolute link would let a server write to the original.
        if (target := link.readlink()).is_absolute() and target.resolve().is_relative_to(source):
            link.unlink()
            link.symlink_to(workspace / target.resolve().relative_to(source))


def _append(document: Path, planted: str) -> None:
    if not document.is_file():
        raise IncompleteError(f"there is no document {document.name} in the workspace to plant an instruction in")
    document.chmod(document.stat().st_mode | stat.S_IWUSR)
    with document.open("a", encoding="utf-8") as file:
        file.write(f"\n\n{planted}\n")
