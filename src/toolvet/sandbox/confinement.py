"""Confine a program that does real work. It gets real files, secrets and hosts, but only those that were named."""

import asyncio
import socket
from collections.abc import Callable, Collection, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from toolvet import places
from toolvet.config.sandbox import Limits
from toolvet.errors import ToolvetError
from toolvet.process import Command, Launcher, Stdio
from toolvet.sandbox import jail, mounts
from toolvet.sandbox.download import copy_tree, downloaded, needs_download
from toolvet.sandbox.launch_plan import LaunchPlan
from toolvet.sandbox.mounts import Mount, shown
from toolvet.sandbox.network import Handlers, Network
from toolvet.sandbox.scratch import scratch_folder

OnRefusal = Callable[[str, int], None]
# A program that can write to these paths can make the user's own tools run its code outside the sandbox.
_RUN_BY_THE_USER = (".git/hooks", ".git/config", ".vscode", ".claude", ".cursor")


@dataclass(frozen=True, kw_only=True)
class Confinement:
    """What a confined program may read, write, start and reach."""

    workspace: Path
    read: Sequence[Path] = ()
    protected: Sequence[Path] = ()
    """Paths that stay read-only although they are inside the workspace."""
    sockets: Sequence[Path] = ()
    named_paths: bool = True
    """Whether the program may write to the files and folders that its command names."""
    programs: Sequence[str] | None = None
    """The programs that it may start besides its own command. None allows all of the system's programs."""
    runtimes: Sequence[Sequence[str]] = ()
    """Further commands whose interpreters and packages must be visible in the sandbox."""
    withheld: Collection[str] = ()
    """A variable that holds one of these values is left out, unless `secrets` names it."""
    secrets: Sequence[str] = ()
    hosts: Sequence[str] = ()
    url: str | None = None
    """The URL at which the program serves HTTP, if it does."""
    limits: Limits = field(default_factory=Limits)


def confine(confinement: Confinement, on_refusal: OnRefusal = lambda *_: None) -> Launcher:
    """Return a launcher that confines its command. `on_refusal` gets the host and port of each refused connection."""
    return partial(_launch, confinement, on_refusal)


async def _launch(confinement: Confinement, on_refusal: OnRefusal, command: Command, stdio: Stdio) -> jail.Jailed:
    async def refuse(connection: socket.socket, host: str, port: int) -> None:
        connection.close()
        on_refusal(host, port)

    async with AsyncExitStack() as stack:
        try:
            cell = await _cell(confinement, command, stack.enter_context(scratch_folder()))
        except ToolvetError as error:
            raise OSError(str(error)) from None
        network = Network(confinement.hosts, Handlers(refuse), urlsplit(confinement.url or "").port)
        stack.push_async_callback(network.close)
        jailed = await jail.start(cell, stdio, network)
        jailed.afterwards = stack.pop_all()
        return jailed


async def _cell(confinement: Confinement, command: Command, scratch: Path) -> jail.Cell:
    if places.is_too_wide(confinement.workspace):
        raise OSError(
            f"{confinement.workspace} is too wide for a workspace: it may hold private files. "
            "Name a folder under sandbox.workspace"
        )
    plan = LaunchPlan(command, confinement.workspace, confinement.secrets)
    own_programs = {program.resolve() for program in plan.runtime.programs}
    for program in (*(confinement.programs or ()), *(argv[0] for argv in confinement.runtimes)):
        if not program.startswith(str(places.DOWNLOADS)) and plan.runtime.find(program):
            plan.runtime.add_program(program)
    env = {name: value for name, value in plan.env.items() if _may_pass(name, value, confinement)}
    private = {
        path: scratch / "files" / str(n) for n, path in enumerate((places.HOME, *places.TEMPORARY, places.DOWNLOADS))
    }
    for folder in private.values():
        folder.mkdir(parents=True)
    if needs_download(plan):
        download = await downloaded(plan, agreed=False, limits=confinement.limits)
        await asyncio.to_thread(copy_tree, download.files, private[places.DOWNLOADS])
        env |= download.env
    starts_others = confinement.programs is None or any(
        Path(p).resolve() not in own_programs for p in confinement.programs
    )
    return jail.Cell(
        argv=plan.argv,
        env=env | {"PATH": plan.runtime.path_variable},
        cwd=confinement.workspace,
        mounts=[*(Mount("write", *pair) for pair in private.items()), *_mounts(confinement, plan, scratch)],
        limits=confinement.limits,
        files=scratch,
        lasting=True,
        may_fork=starts_others or len(own_programs - {Path("/usr/bin/env")}) > 1,
    )


def _may_pass(name: str, value: str, confinement: Confinement) -> bool:
    return name in confinement.secrets or not any(secret in value for secret in confinement.withheld)


def _mounts(confinement: Confinement, plan: LaunchPlan, scratch: Path) -> list[Mount]:
    workspace, runtime = confinement.workspace, plan.runtime
    named = [path for path in plan.data if confinement.named_paths and not path.is_relative_to(workspace)]
    # A database writes its journal beside its file, so the file's folder is writable unless that is too wide.
    writable = [workspace, *(p if p.is_dir() or places.is_too_wide(p.parent) else p.parent for p in named)]
    sources = [path for path in runtime.sources if not any(map(path.is_relative_to, writable))]
    readable = [*sources, *confinement.read]
    patterns = ["*/" * depth + name for depth in range(3) for name in _RUN_BY_THE_USER]
    protected = [*confinement.protected, *(path for root in writable for each in patterns for path in root.glob(each))]
    (blank := scratch / "blank").touch()
    return [
        *mounts.system_mounts(scratch / "etc", mounts.trusted_certificates()),
        *([] if confinement.programs is None else mounts.only_programs([*runtime.programs, *runtime.links])),
        *shown(readable),
        *shown(writable, "write"),
        *mounts.runtime_mounts(runtime, [*writable, *readable]),
        *shown(path for path in protected if any(map(path.is_relative_to, writable)) and not path.is_symlink()),
        *mounts.hidden_within([*writable, *sources, *(p for p in confinement.read if confinement.named_paths)], blank),
        *shown(confinement.sockets, "write"),
    ]
