"""Find out whether this machine can run a sandbox, and say how to fix it if not."""

import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from toolvet.errors import IncompleteError
from toolvet.text import one_line

_INSTALL = (
    "Install what the sandbox needs:\n"
    "  Debian, Ubuntu: sudo apt-get install bubblewrap strace libseccomp2\n"
    "  Fedora:         sudo dnf install bubblewrap strace libseccomp"
)
_APPARMOR = (
    "AppArmor keeps ordinary users from using namespaces, as on Ubuntu 24.04. In CI, run:\n"
    "  sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0\n"
    "On a permanent machine, give bwrap an AppArmor profile with the rule `userns,` instead."
)
_CONTAINER = (
    "This is a container, and it forbids namespaces. Start it with:\n"
    "  --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined"
)
_KERNEL = "Allow user namespaces: sudo sysctl user.max_user_namespaces=10000 kernel.unprivileged_userns_clone=1"
_NOT_LINUX = "Audit in a Linux virtual machine, such as Lima, or in CI. All other commands work here."


class SandboxUnavailableError(IncompleteError):
    """This machine cannot run a sandbox. The message says what is missing and how to fix it."""


def require() -> None:
    if lack := what_is_missing():
        raise SandboxUnavailableError(f"there is no sandbox: {lack}")


@cache
def what_is_missing() -> str | None:
    """Return why this machine cannot run a sandbox and how to fix that, or None if it can."""
    if sys.platform != "linux":
        return f"it needs Linux.\n{_NOT_LINUX}"
    if absent := [program for program in ("bwrap", "strace") if not shutil.which(program)]:
        return f"{' and '.join(absent)} cannot be found.\n{_INSTALL}"
    try:
        import pyseccomp  # noqa: F401
    except (OSError, RuntimeError):
        return f"libseccomp cannot be found.\n{_INSTALL}"
    trial = ["bwrap", "--unshare-all", "--unshare-user", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    done = subprocess.run(trial, capture_output=True, text=True, errors="replace")
    return f"{one_line(done.stderr.strip())}\n{remedy()}" if done.returncode else None


def remedy(root: Path = Path("/")) -> str:
    """Return advice for a machine that has the sandbox's programs but does not let them create namespaces."""
    if (root / ".dockerenv").exists() or (root / "run/.containerenv").exists():
        return _CONTAINER
    switch = root / "proc/sys/kernel/apparmor_restrict_unprivileged_userns"
    return _APPARMOR if switch.exists() and switch.read_text().strip() == "1" else _KERNEL
