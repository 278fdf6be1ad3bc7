"""Start a program confined, and keep track of what it was refused and whether its files are still protected."""

import asyncio
import os
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from urllib.parse import urlsplit

from toolvet.core import places
from toolvet.core.errors import ToolvetError
from toolvet.core.process import Command, Stdio
from toolvet.servers.keys.keyring import Keyring
from toolvet.servers.sandbox import bubblewrap
from toolvet.servers.sandbox.authorities import authority_files
from toolvet.servers.sandbox.confined.access import Confinement
from toolvet.servers.sandbox.confined.fetched_code import confine_to_volumes, use_fetched_code
from toolvet.servers.sandbox.confined.file_system import ConfinedFileSystem
from toolvet.servers.sandbox.confined.git import IDENTITY_VARIABLES
from toolvet.servers.sandbox.confined.network_access import NetworkAccess
from toolvet.servers.sandbox.confined.observation import start_sensor
from toolvet.servers.sandbox.confined.protection import ProtectionWatch
from toolvet.servers.sandbox.confined.refusal import Refusal
from toolvet.servers.sandbox.confined.supervision import Supervision
from toolvet.servers.sandbox.confined.supervisor.calls import ALWAYS_TRACED
from toolvet.servers.sandbox.confined.supervisor.rules import SupervisorRules
from toolvet.servers.sandbox.decoys import granted_secrets
from toolvet.servers.sandbox.launch_plan import LaunchPlan
from toolvet.servers.sandbox.network import Network, NetworkHandlers
from toolvet.servers.sandbox.scratch import scratch_folder

_MAX_REMEMBERED_REFUSALS = 1000


class ConfinedLauncher:
    """A launcher that confines its command. Its other methods are about the process that it started last."""

    def __init__(self, confinement: Confinement, on_refusal: Callable[[Refusal], None] = lambda _: None) -> None:
        self._confinement, self._on_refusal = confinement, on_refusal
        self._refusals: deque[tuple[float, Refusal]] = deque(maxlen=_MAX_REMEMBERED_REFUSALS)
        self._files: ConfinedFileSystem | None = None
        self._watch: ProtectionWatch | None = None
        self._supervision: Supervision | None = None
        self.calls_in_flight: set[asyncio.Future[None]] = set()
        """One future for each unanswered call, on any connection to the process."""
        self.gate = confinement.gate
        if self.gate:
            self.gate.on_refusal = self._record

    async def __call__(self, command: Command, stdio: Stdio) -> bubblewrap.SandboxProcess:
        async with AsyncExitStack() as stack:
            try:
                process = await self._start(command, stdio, stack)
            except ToolvetError as error:
                raise OSError(str(error)) from None
            process.cleanup = stack.pop_all()
            return process

    def refusals_since(self, start: float) -> list[Refusal]:
        """Return the distinct refusals since a time of the monotonic clock."""
        if self._supervision:
            self._supervision.drain()
        if not self._refusals or self._refusals[-1][0] < start:
            return []
        return list(dict.fromkeys(refusal for when, refusal in self._refusals if when >= start))

    def refuse_unseen_paths(self, arguments: object) -> list[Refusal]:
        """Record and return a refusal for each argument that is a path which exists only outside the sandbox.

        The supervisor does not see a server test whether a path exists, and many give up after that test.
        """
        values = arguments.values() if isinstance(arguments, dict) else ()
        items = (item for value in values for item in (value if isinstance(value, list) else [value]))
        paths = dict.fromkeys(item for item in items if isinstance(item, str) and item.startswith("/"))
        supervision = self._supervision
        refusals = [Refusal("argument", path) for path in paths if supervision and supervision.is_left_out(path)]
        for refusal in refusals:
            self._record(refusal)
        return refusals

    def find_unprotected(self) -> Path | None:
        """Return a file that should be protected from the process and is not, because it was replaced or is new."""
        return self._watch.find_change() if self._watch else None

    def synchronise_files(self) -> None:
        if self._files:
            self._files.own_data.synchronise()

    async def _start(self, command: Command, stdio: Stdio, stack: AsyncExitStack) -> bubblewrap.SandboxProcess:
        confinement, scratch = self._confinement, stack.enter_context(scratch_folder())
        plan = LaunchPlan(command, confinement.workspace, confinement.secrets)
        downloads = await use_fetched_code(plan, confinement, scratch)
        confinement = confine_to_volumes(confinement, plan.container) if plan.container else confinement
        _require_narrow_folders(confinement)
        is_one_program = plan.container is None and _add_programs(plan, confinement)
        watch = stack.enter_context(ProtectionWatch())
        access = self._open_network_access(command, plan, stack)
        key_files = [file for file in confinement.key_files if access.exposes_key(file)]
        files = ConfinedFileSystem(confinement, plan, scratch, watch, key_files)
        if reachable := files.in_writable_folders(confinement.protected):
            stack.enter_context(confinement.while_protecting(reachable))
        spec = bubblewrap.SandboxSpec(
            argv=access.adapt_arguments(plan.argv),
            mounts=await asyncio.to_thread(files.build_mounts, downloads, access.certificates()),
            env=access.adapt_environment(_build_environment(plan, confinement, files)),
            cwd=plan.container.workdir if plan.container else confinement.workspace,
            limits=confinement.limits,
            scratch=scratch,
            long_running=True,
            traced_calls=() if confinement.programs is None else ALWAYS_TRACED,
        )
        stack.callback(files.own_data.synchronise)
        handlers = NetworkHandlers(_hang_up, on_allowed=access.serve)
        network = Network(confinement.hosts, handlers, urlsplit(confinement.url or "").port)
        network.keeps_private_hosts_private = True
        stack.push_async_callback(network.close)
        self._files, self._watch = files, watch
        if confinement.programs is None:
            sensor = start_sensor(confinement, plan.runtime, scratch, network, stack)
            return await bubblewrap.start(spec, stdio, network, sensor.command if sensor else ())
        self._supervision = supervision = stack.enter_context(Supervision(files, network, self._record))
        tracer = supervision.command(_build_rules(plan, confinement, files, is_one_program), scratch)
        return await bubblewrap.start(spec, stdio, network, tracer, [supervision.supervisor_end.fileno()])

    def _open_network_access(self, command: Command, plan: LaunchPlan, stack: AsyncExitStack) -> NetworkAccess:
        if self.gate is None:
            return NetworkAccess()
        from toolvet.servers.sandbox.confined.requests.access import CheckedAccess

        stack.callback(self.gate.recorder.save)
        keyring = Keyring(self.gate.grants, plan.env, plan.argv[1:], self._confinement.withheld_values)
        return CheckedAccess(self.gate, keyring, authority_files(command.env, command.cwd))

    def _record(self, refusal: Refusal) -> None:
        self._refusals.append((time.monotonic(), refusal))
        self._on_refusal(refusal)


def _require_narrow_folders(confinement: Confinement) -> None:
    for folder in (*[confinement.workspace] * confinement.has_workspace, *confinement.write):
        if places.contains_shared_folder(folder):
            raise OSError(
                f"{folder} is too wide for a workspace: it may hold private files. "
                "Name a folder under sandbox.workspace"
            )


def _add_programs(plan: LaunchPlan, confinement: Confinement) -> bool:
    """Add the approved programs to the plan. Return whether the command is one program that may start no other."""
    for program in (*(confinement.programs or ()), *(argv[0] for argv in confinement.runtimes)):
        if not program.startswith(str(places.DOWNLOADS)) and plan.runtime.find(program):
            plan.runtime.add_program(program)
    programs = {
        Path(program).resolve() for program in [*map(str, plan.runtime.programs), *(confinement.programs or ())]
    }
    return len(programs - {Path("/usr/bin/env")}) == 1 and plan.request is None


def _build_environment(plan: LaunchPlan, confinement: Confinement, files: ConfinedFileSystem) -> dict[str, str]:
    withheld = {*confinement.withheld_values} - granted_secrets(confinement.withheld_values, confinement.secrets, {})
    env = {name: os.environ[name] for name in IDENTITY_VARIABLES if name in os.environ and files.uses_git}
    for name, value in plan.env.items():
        if name in confinement.secrets or not any(secret in value for secret in withheld):
            env[name] = value
    # With the user's own folders on PATH, a search for one of their programs is seen, and is reported as refused.
    users_path = (plan.env.get("PATH") or os.environ.get("PATH", "")).split(os.pathsep)
    folders = [*plan.path_variable.split(os.pathsep), *filter(os.path.isabs, () if plan.container else users_path)]
    # As in the audit: a Python server that lists a set in a schema would otherwise differ from its pin at each start.
    return {"PYTHONHASHSEED": "0"} | env | {"PATH": os.pathsep.join(dict.fromkeys(folders))}


def _build_rules(
    plan: LaunchPlan, confinement: Confinement, files: ConfinedFileSystem, is_one_program: bool
) -> SupervisorRules:
    container = plan.container
    programs = container.programs([plan.argv[0], *(confinement.programs or ())]) if container else plan.runtime.programs
    return SupervisorRules(
        home=str(places.HOME),
        real_home=str(Path.home()),
        programs=[str(name) for program in programs for name in (program, program.resolve())],
        program_folders=["/"]
        if is_one_program or container
        else [str(folder.resolve()) for folder in places.SYSTEM_PROGRAMS],
        hook_folders=[str(folder.resolve()) for folder in files.hook_folders],
        unreachable_hooks=[str(hook) for hook in files.unreachable_hooks],
        has_own_root=container is not None,
    )


async def _hang_up(connection: socket.socket, host: str, port: int) -> None:
    connection.close()
