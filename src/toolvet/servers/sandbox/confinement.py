"""Confine a program that does real work. It gets real files, secrets and hosts, but only those that were named."""

import asyncio
import socket
from collections.abc import Callable, Collection, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from toolvet.config.sandbox import SandboxLimits
from toolvet.core import places
from toolvet.core.errors import ToolvetError
from toolvet.core.process import Command, Launcher, Stdio
from toolvet.servers.sandbox import bubblewrap, mounts
from toolvet.servers.sandbox.download import copy_tree, ensure_download, needs_download
from toolvet.servers.sandbox.launch_plan import LaunchPlan
from toolvet.servers.sandbox.mounts import Mount, bind_mounts
from toolvet.servers.sandbox.network import Network, NetworkHandlers
from toolvet.servers.sandbox.scratch import scratch_folder

OnRefusal = Callable[[str, int], None]
# A program that can write to these paths can make the user's own tools run its code outside the sandbox.
_PROTECTED_PATHS = (".git/hooks", ".git/config", ".vscode", ".claude", ".cursor")


@dataclass(frozen=True, kw_only=True)
class Confinement:
    """What a confined program may read, write, start and reach."""

    workspace: Path
    read: Sequence[Path] = ()
    protected: Sequence[Path] = ()
    """Paths that stay read-only although they are inside the workspace."""
    sockets: Sequence[Path] = ()
    allow_named_paths: bool = True
    """Whether the program may write to the files and folders that its command names."""
    programs: Sequence[str] | None = None
    """The programs that it may start besides its own command. None allows all of the system's programs."""
    runtimes: Sequence[Sequence[str]] = ()
    """Further commands whose interpreters and packages must be visible in the sandbox."""
    withheld_values: Collection[str] = ()
    """A variable that holds one of these values is left out, unless `secrets` names it."""
    secrets: Sequence[str] = ()
    hosts: Sequence[str] = ()
    url: str | None = None
    """The URL at which the program serves HTTP, if it does."""
    limits: SandboxLimits = field(default_factory=SandboxLimits)


def confine(confinement: Confinement, on_refusal: OnRefusal = lambda *_: None) -> Launcher:
    """Return a launcher that confines its command. `on_refusal` gets the host and port of each refused connection."""
    return partial(_launch, confinement, on_refusal)


async def _launch(
    confinement: Confinement, on_refusal: OnRefusal, command: Command, stdio: Stdio
) -> bubblewrap.SandboxProcess:
    async def refuse(connection: socket.socket, host: str, port: int) -> None:
        connection.close()
        on_refusal(host, port)

    async with AsyncExitStack() as stack:
        try:
            spec = await _build_spec(confinement, command, stack.enter_context(scratch_folder()))
        except ToolvetError as error:
            raise OSError(str(error)) from None
        network = Network(confinement.hosts, NetworkHandlers(refuse), urlsplit(confinement.url or "").port)
        stack.push_async_callback(network.close)
        process = await bubblewrap.start(spec, stdio, network)
        process.cleanup = stack.pop_all()
        return process


async def _build_spec(confinement: Confinement, command: Command, scratch: Path) -> bubblewrap.SandboxSpec:
    if places.contains_shared_folder(confinement.workspace):
        raise OSError(
            f"{confinement.workspace} is too wide for a workspace: it may hold private files. "
            "Name a folder under sandbox.workspace"
        )
    plan = LaunchPlan(command, confinement.workspace, confinement.secrets)
    own_programs = {program.resolve() for program in plan.runtime.programs}
    for program in (*(confinement.programs or ()), *(argv[0] for argv in confinement.runtimes)):
        if not program.startswith(str(places.DOWNLOADS)) and plan.runtime.find(program):
            plan.runtime.add_program(program)
    env = {name: value for name, value in plan.env.items() if _may_pass_variable(name, value, confinement)}
    private_folders = {
        path: scratch / "files" / str(n) for n, path in enumerate((places.HOME, *places.TEMPORARY, places.DOWNLOADS))
    }
    for folder in private_folders.values():
        folder.mkdir(parents=True)
    if needs_download(plan):
        download = await ensure_download(plan, agreed=False, limits=confinement.limits)
        await asyncio.to_thread(copy_tree, download.files, private_folders[places.DOWNLOADS])
        env |= download.env
    starts_others = confinement.programs is None or any(
        Path(p).resolve() not in own_programs for p in confinement.programs
    )
    return bubblewrap.SandboxSpec(
        argv=plan.argv,
        env=env | {"PATH": plan.runtime.path_variable},
        cwd=confinement.workspace,
        mounts=[
            *(Mount("write", *pair) for pair in private_folders.items()),
            *_build_mounts(confinement, plan, scratch),
        ],
        limits=confinement.limits,
        scratch=scratch,
        long_running=True,
        may_fork=starts_others or len(own_programs - {Path("/usr/bin/env")}) > 1,
    )


def _may_pass_variable(name: str, value: str, confinement: Confinement) -> bool:
    return name in confinement.secrets or not any(secret in value for secret in confinement.withheld_values)


def _build_mounts(confinement: Confinement, plan: LaunchPlan, scratch: Path) -> list[Mount]:
    workspace, runtime = confinement.workspace, plan.runtime
    named_paths = [
        path for path in plan.data_paths if confinement.allow_named_paths and not path.is_relative_to(workspace)
    ]
    # A database writes its journal beside its file, so the file's folder is writable unless that is too wide.
    writable = [
        workspace,
        *(p if p.is_dir() or places.contains_shared_folder(p.parent) else p.parent for p in named_paths),
    ]
    sources = [path for path in runtime.sources if not any(map(path.is_relative_to, writable))]
    readable = [*sources, *confinement.read]
    patterns = ["*/" * depth + name for depth in range(3) for name in _PROTECTED_PATHS]
    protected = [
        *confinement.protected,
        *(path for root in writable for pattern in patterns for path in root.glob(pattern)),
    ]
    (empty_file := scratch / "blank").touch()
    return [
        *mounts.system_mounts(scratch / "etc", mounts.trusted_certificates()),
        *([] if confinement.programs is None else mounts.restrict_programs([*runtime.programs, *runtime.links])),
        *bind_mounts(readable),
        *bind_mounts(writable, "write"),
        *mounts.runtime_mounts(runtime, [*writable, *readable]),
        *bind_mounts(path for path in protected if any(map(path.is_relative_to, writable)) and not path.is_symlink()),
        *mounts.hide_private_files(
            [*writable, *sources, *(p for p in confinement.read if confinement.allow_named_paths)], empty_file
        ),
        *bind_mounts(confinement.sockets, "write"),
    ]
