"""The seccomp filter. Each rule closes a way to blind strace, or to reach the kernel past the namespaces."""

import errno
import socket
import tempfile
from functools import cache

_REFUSED = (
    *("ptrace", "process_vm_writev", "pidfd_getfd", "bpf", "userfaultfd", "perf_event_open"),
    *("add_key", "request_key", "keyctl", "open_by_handle_at"),
)
# Runtimes fall back to calls that strace can read. The flags of clone3 cannot be filtered.
_ABSENT = ("io_uring_setup", "io_uring_enter", "io_uring_register", "io_setup", "clone3", "openat2")
_NEWER_THAN_STRACE = range(451, 512)
_CLONE_THREAD, _CLONE_UNTRACED, _CLONE_NEWUSER = 0x10000, 0x800000, 0x10000000
_PR_SET_DUMPABLE, _SECCOMP_NEW_LISTENER, _INT = 4, 8, 0xFFFFFFFF


@cache
def guard(may_fork: bool = True) -> bytes:
    """As BPF, for bubblewrap's `--seccomp`."""
    import pyseccomp as seccomp

    def bits(argument: int, mask: int, value: int) -> object:
        return seccomp.Arg(argument, seccomp.MASKED_EQ, mask, value)

    rules, refuse = seccomp.SyscallFilter(seccomp.ALLOW), seccomp.ERRNO(errno.EPERM)
    rules.set_attr(seccomp.Attr.ACT_BADARCH, seccomp.KILL_PROCESS)
    for name in _REFUSED:
        rules.add_rule(refuse, name)
    for call in (*_ABSENT, *_NEWER_THAN_STRACE):
        rules.add_rule(seccomp.ERRNO(errno.ENOSYS), call)
    rules.add_rule(refuse, "clone", bits(0, _CLONE_UNTRACED, _CLONE_UNTRACED))
    rules.add_rule(refuse, "clone", bits(0, _CLONE_NEWUSER, _CLONE_NEWUSER))
    rules.add_rule(refuse, "unshare", bits(0, _CLONE_NEWUSER, _CLONE_NEWUSER))
    # A listener of its own would outrank strace's filter.
    rules.add_rule(refuse, "seccomp", bits(1, _SECCOMP_NEW_LISTENER, _SECCOMP_NEW_LISTENER))
    # The descriptors of a process that is not dumpable have no paths.
    rules.add_rule(refuse, "prctl", bits(0, _INT, _PR_SET_DUMPABLE), bits(1, _INT, 0))
    rules.add_rule(refuse, "socket", bits(0, _INT, socket.AF_VSOCK))
    if not may_fork:
        rules.add_rule(refuse, "clone", bits(0, _CLONE_THREAD, 0))
        rules.add_rule(refuse, "fork")
        rules.add_rule(refuse, "vfork")
    with tempfile.TemporaryFile() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
