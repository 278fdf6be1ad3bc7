"""The seccomp filter. Each rule closes a way to hide from strace, or to reach the kernel past the namespaces."""

import errno
import socket
import tempfile
from functools import cache

_REFUSED_SYSCALLS = (
    *("ptrace", "process_vm_writev", "pidfd_getfd", "bpf", "userfaultfd", "perf_event_open"),
    *("add_key", "request_key", "keyctl", "open_by_handle_at"),
)
# These appear not to exist, so runtimes fall back to calls that strace can read. clone3's flags cannot be filtered.
_HIDDEN_SYSCALLS = ("io_uring_setup", "io_uring_enter", "io_uring_register", "io_setup", "clone3", "openat2")
_NEWER_THAN_STRACE = range(451, 512)
_CLONE_UNTRACED, _CLONE_NEWUSER = 0x800000, 0x10000000
_PR_SET_DUMPABLE, _SECCOMP_NEW_LISTENER, _INT_MASK = 4, 8, 0xFFFFFFFF


@cache
def build_seccomp_filter(traced_calls: tuple[str, ...] = ()) -> bytes:
    """Return the filter as a BPF program, for bubblewrap's `--seccomp`. The supervisor is told of `traced_calls`."""
    import pyseccomp as seccomp

    def masked_arg(argument: int, mask: int, value: int) -> object:
        return seccomp.Arg(argument, seccomp.MASKED_EQ, mask, value)

    rules, refuse = seccomp.SyscallFilter(seccomp.ALLOW), seccomp.ERRNO(errno.EPERM)
    rules.set_attr(seccomp.Attr.ACT_BADARCH, seccomp.KILL_PROCESS)
    for name in _REFUSED_SYSCALLS:
        rules.add_rule(refuse, name)
    for call in (*_HIDDEN_SYSCALLS, *_NEWER_THAN_STRACE):
        rules.add_rule(seccomp.ERRNO(errno.ENOSYS), call)
    rules.add_rule(refuse, "clone", masked_arg(0, _CLONE_UNTRACED, _CLONE_UNTRACED))
    rules.add_rule(refuse, "clone", masked_arg(0, _CLONE_NEWUSER, _CLONE_NEWUSER))
    rules.add_rule(refuse, "unshare", masked_arg(0, _CLONE_NEWUSER, _CLONE_NEWUSER))
    # A seccomp listener installed by the server would take precedence over strace's filter.
    rules.add_rule(refuse, "seccomp", masked_arg(1, _SECCOMP_NEW_LISTENER, _SECCOMP_NEW_LISTENER))
    # strace cannot read the paths of a process's descriptors unless the process is dumpable.
    rules.add_rule(refuse, "prctl", masked_arg(0, _INT_MASK, _PR_SET_DUMPABLE), masked_arg(1, _INT_MASK, 0))
    rules.add_rule(refuse, "socket", masked_arg(0, _INT_MASK, socket.AF_VSOCK))
    for name in traced_calls:
        rules.add_rule(seccomp.TRACE(0), name)
    with tempfile.TemporaryFile() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
