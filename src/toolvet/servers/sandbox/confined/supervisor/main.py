"""Start the sandbox, and handle each stop of its threads.

The arguments are a file of settings, the descriptor of a socket to toolvet, and the command. Each message to toolvet is
`[INTENT, PATH, HOOK, PROGRAM]`, or `["connect", [ADDRESS, PORT], HOOK, PROGRAM]`, which toolvet answers with `1` if it
refuses the peer. `PROGRAM` is the name of the process that was refused a path, and is otherwise empty.
"""

import errno
import json
import os
import signal
import socket
import sys
from contextlib import suppress

from . import ptrace
from .calls import CALLS, CallShape, Intent, intent_of, paths_of, peer_of
from .rules import REFUSAL_ERRORS, SupervisorRules, is_launcher_lookup, is_program

_SHELLS = ("sh", "dash", "bash", "zsh")
_JOB_CONTROL_SIGNALS = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_CREATION_EVENTS = (ptrace.EVENT_FORK, ptrace.EVENT_VFORK, ptrace.EVENT_CLONE)


class HookRun:
    """One run of a hook. All processes that the hook starts share it."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.killed = False


class TracedThread:
    """What the supervisor remembers about one thread between its stops."""

    def __init__(self, hook: HookRun | None = None, is_shell: bool = False) -> None:
        self.hook = hook
        self.is_shell = is_shell
        self.call: tuple[CallShape, tuple[int, ...]] | None = None
        """The call whose result is awaited."""
        self.blanked_path: int | None = None
        """The address of a refused program's path, whose first byte must be put back after the call."""
        self.first_byte = b""


class Supervisor:
    """Follows every thread of one sandbox."""

    def __init__(self, rules: SupervisorRules, calls: dict[int, CallShape], channel: socket.socket) -> None:
        self._rules, self._calls, self._channel = rules, calls, channel
        self._threads: dict[int, TracedThread] = {}
        self._early_stops: dict[int, int] = {}
        """New threads that stopped before their parent's stop said whose they are."""
        self._server_started = False

    def follow(self, root: int) -> int:
        """Follow the process `root` until it ends, and return its exit code."""
        self._threads[root] = TracedThread()
        while True:
            tid, status = os.waitpid(-1, ptrace.WAIT_ALL)
            if not os.WIFSTOPPED(status):
                if tid == root:
                    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
                self._threads.pop(tid, None)
                self._early_stops.pop(tid, None)
            elif tid in self._threads:
                self._on_stop(tid, status)
            else:
                self._early_stops[tid] = status

    def _on_stop(self, tid: int, status: int) -> None:
        thread, event, number = self._threads[tid], status >> 16, os.WSTOPSIG(status)
        with suppress(OSError, OverflowError):  # The thread was killed, or passed a bad address, which fails its call.
            if event in _CREATION_EVENTS:
                self._on_new_thread(ptrace.new_thread(tid), thread)
            elif event == ptrace.EVENT_EXEC:
                self._on_new_program(tid, thread)
            elif event == ptrace.EVENT_SECCOMP or number == ptrace.SYSCALL_STOP:
                self._on_call(tid, thread, filtered=event == ptrace.EVENT_SECCOMP)
        with suppress(ProcessLookupError):
            if thread.hook and thread.hook.killed:
                os.kill(tid, signal.SIGKILL)
            elif event == ptrace.EVENT_STOP and number in _JOB_CONTROL_SIGNALS:
                ptrace.request(ptrace.LISTEN, tid)
            else:
                resume = ptrace.SYSCALL if thread.call or thread.hook or thread.is_shell else ptrace.CONT
                ptrace.request(resume, tid, 0, 0 if event or number == ptrace.SYSCALL_STOP else number)

    def _on_new_thread(self, tid: int, parent: TracedThread) -> None:
        self._threads[tid] = TracedThread(parent.hook, parent.is_shell)
        if tid in self._early_stops:
            self._on_stop(tid, self._early_stops.pop(tid))

    def _on_new_program(self, tid: int, thread: TracedThread) -> None:
        """Check the program that the kernel really loaded, which may be a script's interpreter."""
        program = os.readlink(f"/proc/{tid}/exe")
        thread.call, thread.is_shell = None, os.path.basename(program) in _SHELLS
        if self._server_started and not thread.hook and self._rules.forbids_program(program):
            self._refuse(thread, "run", program)
            os.kill(tid, signal.SIGKILL)

    def _on_call(self, tid: int, thread: TracedThread, filtered: bool) -> None:
        call = ptrace.current_call(tid)
        if isinstance(call, int):
            self._on_result(tid, thread, call)
        elif shape := self._calls.get(call.number):
            thread.call = shape, call.arguments
            self._server_started |= filtered
            if filtered and shape.intent == "run":
                self._before_exec(tid, thread, shape, call.arguments)
            elif filtered and shape.intent == "connect":
                self._before_connect(tid, thread, call.arguments)

    def _before_exec(self, tid: int, thread: TracedThread, shape: CallShape, arguments: tuple[int, ...]) -> None:
        rules = self._rules
        for path in paths_of(tid, shape, arguments):
            if not thread.hook and rules.is_hook(path):
                thread.hook = HookRun(path)
            if thread.hook and (real := os.path.realpath(path)) in rules.unreachable_hooks:
                self._refuse(thread, "run", real)
            elif not thread.hook and is_program(path) and rules.forbids_program(path):
                # An empty path makes the call fail with ENOENT, on every kind of processor.
                thread.blanked_path = address = arguments[shape.paths[0]]
                thread.first_byte = ptrace.read_memory(tid, address, 1)
                ptrace.write_memory(tid, address, b"\0")

    def _before_connect(self, tid: int, thread: TracedThread, arguments: tuple[int, ...]) -> None:
        if isinstance(peer := peer_of(tid, arguments), tuple):
            self._send(thread, "connect", peer)
            if self._channel.recv(1) == b"1":
                self._kill_hook(thread)

    def _on_result(self, tid: int, thread: TracedThread, error: int) -> None:
        call, thread.call = thread.call, None
        if (address := thread.blanked_path) is not None:
            thread.blanked_path = None
            ptrace.write_memory(tid, address, thread.first_byte)
        if call and error in REFUSAL_ERRORS:
            shape, arguments = call
            peer = peer_of(tid, arguments) if shape.intent == "connect" else None
            paths = [peer] if isinstance(peer, str) else list(paths_of(tid, shape, arguments))
            # The second path is where a rename puts its file. If one of the two is protected, it is the cause.
            wanted: list[tuple[str, Intent]] = list(zip(paths, (intent_of(shape, arguments), "write"), strict=False))
            for path, intent in sorted(wanted, key=lambda pair: error != errno.ENOENT and _is_writable(tid, pair[0])):
                if self._judge(tid, thread, intent, path, error):
                    break

    def _judge(self, tid: int, thread: TracedThread, intent: Intent, path: str, error: int) -> bool:
        """Report a failed call if it was a refusal, and say whether it was."""
        refused = self._rules.refused_intent(intent, path, error, f"/proc/{tid}/root")
        if refused is None or (
            not thread.hook and (refused == "look" or (refused == "run" and self._rules.has_namesake(path)))
        ):
            return False
        program = _program_name(tid)
        if not thread.hook and refused == "read" and is_launcher_lookup(program, path):
            return False
        self._refuse(thread, refused, self._rules.outside_path(path), program)
        return True

    def _refuse(self, thread: TracedThread, intent: Intent, path: str, program: str = "") -> None:
        self._send(thread, intent, path, program)
        self._kill_hook(thread)

    def _send(self, thread: TracedThread, intent: Intent, subject: object, program: str = "") -> None:
        self._channel.send(json.dumps([intent, subject, thread.hook and thread.hook.path, program]).encode())

    def _kill_hook(self, thread: TracedThread) -> None:
        """Kill every process of the thread's hook, the outermost first, so that none can see another fail and pass."""
        if hook := thread.hook:
            hook.killed = True
            for tid in [tid for tid, other in self._threads.items() if other.hook is hook]:
                with suppress(ProcessLookupError):
                    os.kill(tid, signal.SIGKILL)


def _program_name(tid: int) -> str:
    """Return the name that a thread's process gives itself. It can choose any, so the name grants nothing."""
    with open(f"/proc/{tid}/cmdline", "rb") as file:
        return os.path.basename(os.fsdecode(file.read(4096).partition(b"\0")[0]).partition(" exec ")[0]).strip()


def _is_writable(tid: int, path: str) -> bool:
    inside = f"/proc/{tid}/root{path}"
    return os.access(inside if os.path.lexists(inside) else os.path.dirname(inside), os.W_OK)


def _start_traced(command: list[str]) -> int:
    """Start the command as a child that is traced from before its first instruction."""
    wait_end, release_end = os.pipe()
    if (pid := os.fork()) == 0:
        os.close(release_end)
        if os.read(wait_end, 1):
            for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(ignored_by_python, signal.SIG_DFL)
            os.execve(command[0], command, {})
        os._exit(1)
    try:
        ptrace.seize(pid)
    except OSError as error:
        sys.exit(f"toolvet cannot confine a server here, because ptrace is not allowed: {error.strerror}")
    os.write(release_end, b"1")
    return pid


def main() -> None:
    settings_path, descriptor, *command = sys.argv[1:]
    with open(settings_path, "rb") as file:
        rules, numbers = json.load(file)
    os.set_inheritable(channel := int(descriptor), False)
    pid = _start_traced(command)
    # The server's pipes must close when the server closes them.
    os.closerange(0, 2)
    os.closerange(3, channel)
    os.closerange(channel + 1, os.sysconf("SC_OPEN_MAX"))
    calls = {number: CALLS[name] for name, number in numbers.items()}
    sys.exit(Supervisor(SupervisorRules(*rules), calls, socket.socket(fileno=channel)).follow(pid))
