"""Start approved packages with no sandbox. Left to itself, the launcher would choose packages of its own.

The server gets a copy of the download, because many keep their data beside their code. That data is carried over to the
copy of each later download, and the first copy takes it from the launcher's own cache.
"""

import os
import shutil
from pathlib import Path

from filelock import FileLock

from toolvet.config.env_files import runner_variables
from toolvet.core.process import Command
from toolvet.servers.pinning.changes import CodeChangedError
from toolvet.servers.pinning.seal import read_seal, require_intact, seal_folder
from toolvet.servers.sandbox.confined.own_data import find_earlier_installations
from toolvet.servers.sandbox.download import Download, copy_tree
from toolvet.servers.sandbox.launch_plan import LaunchPlan
from toolvet.servers.sandbox.own_code import files_to_copy, is_code_file


def command_from_download(command: Command, plan: LaunchPlan, download: Download, folder: Path) -> Command:
    """Return the command that runs the download from its copy in `folder`."""
    request, copy = plan.request, folder / "files"
    assert request
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not _is_current(copy, download):
            _replace(copy, download)
    runtime = plan.new_runtime()
    try:
        argv = request.start(copy, copy, request.words, runtime)
    except OSError as error:
        raise CodeChangedError([str(error)]) from None
    env = runner_variables(command.argv, command.cwd) | dict(command.env)
    folders = [*runtime.first_on_path, *(program.parent for program in runtime.programs[:1])]
    path = os.pathsep.join([*map(str, folders), env.get("PATH") or os.environ.get("PATH", os.defpath)])
    return Command(argv, env | {"PATH": path, "PYTHONDONTWRITEBYTECODE": "1"}, request.cwd)


def _is_current(copy: Path, download: Download) -> bool:
    if (seal := read_seal(copy)) is None or seal.packages != download.packages:
        return False
    try:
        require_intact(copy, seal, lambda name: is_code_file(Path(name)) or Path(name).suffix in ("", ".pth"))
    except CodeChangedError:
        return False
    return True


def _replace(copy: Path, download: Download) -> None:
    """Make a new copy. The previous one is renamed and kept, so that nothing that the server wrote is lost."""
    staging, seal = copy.with_name("new"), read_seal(copy)
    shutil.rmtree(staging, ignore_errors=True)
    copy_tree(download.files, staging)
    if copy.exists():
        files = (Path(parent, name) for parent, _, names in os.walk(copy) for name in names)
        written = {file: staging / file.relative_to(copy) for file in files}
        written = {
            file: new for file, new in written.items() if not seal or str(file.relative_to(copy)) not in seal.files
        }
    else:
        earlier = find_earlier_installations(staging, ())
        written = {
            file: new / file.relative_to(old) for new, old in earlier.items() if old for file in files_to_copy(old)
        }
    data = {file: new for file, new in written.items() if not is_code_file(file) and file.suffix != ".pth"}
    if copy.exists():
        kept = copy.rename(copy.with_name(f"replaced-{os.urandom(4).hex()}"))
        data = {kept / file.relative_to(copy): new for file, new in data.items()}
    staging.rename(copy)
    seal_folder(copy, download.packages or {})
    for file, new in data.items():
        if not os.path.lexists(new := copy / new.relative_to(staging)):
            new.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, new, follow_symlinks=False)
