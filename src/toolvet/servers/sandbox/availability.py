"""Find out whether this machine can run a sandbox, and say how to fix it if not."""

import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from toolvet.core.errors import IncompleteError
from toolvet.core.text import one_line

_INSTALL_ADVICE = (
    "Install what the sandbox needs:\n"
    "  Debian, Ubuntu: sudo apt-get install bubblewrap strace libseccomp2\n"
    "  Fedora:         sudo dnf install bubblewrap strace libseccomp"
)
_APPARMOR_ADVICE = (
    "AppArmor keeps ordinary users from using namespaces, as on Ubuntu 24.04. In CI, run:\n"
    "  sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0\n"
    "On a permanent machine, give bwrap an AppArmor profile with the rule `userns,` instead."
)
_CONTAINER_ADVICE = (
    "This is a container, and it forbids namespaces. Start it with:\n"
    "  --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined"
)
_KERNEL_ADVICE = "Allow user namespaces: sudo sysctl user.max_user_namespaces=10000 kernel.unprivileged_userns_clone=1"
_NOT_LINUX_ADVICE = "Audit in a Linux virtual machine, such as Lima, or in CI. All other commands work here."


class SandboxUnavailableError(IncompleteError):
    """This machine cannot run a sandbox. The message says what is missing and how to fix it."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"there is no sandbox: {reason}")
        self.reason = reason


def require_sandbox() -> None:
    if reason := unavailable_reason():
        raise SandboxUnavailableError(reason)


@cache
def unavailable_reason() -> str | None:
    """Return why this machine cannot run a sandbox and how to fix that, or None if it can."""
    if sys.platform != "linux":
        return f"it needs Linux.\n{_NOT_LINUX_ADVICE}"
    if missing := [program for program in ("bwrap", "strace") if not shutil.which(program)]:
        return f"{' and '.join(missing)} cannot be found.\n{_INSTALL_ADVICE}"
    try:
        import pyseccomp  # noqa: F401
    except (OSError, RuntimeError):
        return f"libseccomp cannot be found.\n{_INSTALL_ADVICE}"
    test_command = ["bwrap", "--unshare-all", "--unshare-user", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    completed = subprocess.run(test_command, capture_output=True, text=True, errors="replace")
    return f"{one_line(completed.stderr.strip())}\n{namespace_advice()}" if completed.returncode else None


def namespace_advice(root: Path = Path("/")) -> str:
    """Return advice for a machine that has the sandbox's programs but does not let them create namespaces."""
    if (root / ".dockerenv").exists() or (root / "run/.containerenv").exists():
        return _CONTAINER_ADVICE
    sysctl = root / "proc/sys/kernel/apparmor_restrict_unprivileged_userns"
    return _APPARMOR_ADVICE if sysctl.exists() and sysctl.read_text().strip() == "1" else _KERNEL_ADVICE
