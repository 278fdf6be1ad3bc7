"""Start approved packages with no sandbox. Left to itself, the launcher would choose packages of its own.

The server gets a copy of the download, because many keep their data beside their code. That data is carried over to the
copy of each later download, and the first copy takes it from the launcher's own cache.
"""

import os
import shutil
from pathlib import Path

from filelock import FileLock

from toolvet.config.env_files import runner_variables
from toolvet.core.places import DOWNLOADS
from toolvet.core.process import Command
from toolvet.servers.pinning.changes import CodeChangedError
from toolvet.servers.pinning.seal import read_seal, require_intact, seal_folder
from toolvet.servers.sandbox.confined.own_data import find_earlier_installations
from toolvet.servers.sandbox.download import Download, copy_tree
from toolvet.servers.sandbox.launch_plan import LaunchPlan
from toolvet.servers.sandbox.launchers.python import VENV
from toolvet.servers.sandbox.own_code import files_to_copy, is_code_file


def command_from_download(command: Command, plan: LaunchPlan, download: Download, folder: Path) -> Command:
    """Return the command that runs the download from its copy in `folder`."""
    request, copy = plan.request, folder / "files"
    assert request
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not _is_current(copy, download):
            _replace(copy, download, request.words[0].replace("-", "_"))
    runtime = plan.new_runtime()
    argv = request.start(copy, copy, request.words, runtime)
    env = runner_variables(command.argv, command.cwd) | dict(command.env)
    folders = [*runtime.first_on_path, *(program.parent for program in runtime.programs[:1])]
    path = os.pathsep.join([*map(str, folders), env.get("PATH") or os.environ.get("PATH", os.defpath)])
    return Command(argv, env | {"PATH": path, "PYTHONDONTWRITEBYTECODE": "1"}, request.cwd)


def _is_current(copy: Path, download: Download) -> bool:
    if (seal := read_seal(copy)) is None or seal.packages != download.packages:
        return False
    try:
        require_intact(copy, seal, lambda name: _may_be_loaded(name) or (name in seal.files and "/bin/" in name))
    except CodeChangedError:
        return False
    return True


def _replace(copy: Path, download: Download, module: str) -> None:
    """Make a new copy. The previous one is renamed and kept, so that nothing that the server wrote is lost.

    `module` is the name of the server's own package, if that is a Python package.
    """
    written = _find_written(copy) if copy.exists() else _find_earlier_data(download.files, module)
    if copy.exists():
        kept = copy.rename(copy.with_name(f"replaced-{os.urandom(4).hex()}"))
        written = {name: kept / name for name in written}
    copy_tree(download.files, copy)
    for settings in copy.glob(f"{VENV}/pyvenv.cfg"):  # It names the Python, which may be part of the download.
        if settings.resolve().is_relative_to(copy.resolve()):
            settings.write_text(settings.read_text().replace(f"{DOWNLOADS}/", f"{copy}/"))
    seal_folder(copy, download.packages or {})
    for name, file in written.items():
        is_inside = (new := copy / name).resolve().is_relative_to(copy.resolve())
        if is_inside and not _may_be_loaded(str(name)) and not os.path.lexists(new):
            new.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, new, follow_symlinks=False)


def _may_be_loaded(name: str) -> bool:
    return is_code_file(Path(name)) or name.endswith(".pth")


def _find_written(copy: Path) -> dict[Path, Path]:
    """Return the files that the server has added to its copy, by their paths in it."""
    sealed = seal.files if (seal := read_seal(copy)) else {}
    files = (Path(parent, name) for parent, _, names in os.walk(copy) for name in names)
    return {name: file for file in files if str(name := file.relative_to(copy)) not in sealed}


def _find_earlier_data(files: Path, module: str) -> dict[Path, Path]:
    """Return the files of the server's packages in the launcher's own cache, by their paths in the download."""
    return {
        package.relative_to(files) / file.relative_to(earlier): file
        for package, earlier in find_earlier_installations(files, [module] * module.isidentifier()).items()
        if earlier
        for file in files_to_copy(earlier)
    }
