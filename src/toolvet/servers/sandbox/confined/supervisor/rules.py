"""Tell a refusal from an ordinary error: a call was refused if it would have worked outside the sandbox."""

import errno
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from .calls import Intent

REFUSAL_ERRORS = frozenset({errno.ENOENT, errno.EACCES, errno.EROFS, errno.EBUSY})
# Libraries and shells look for these at every start, and work as well without them.
_ROUTINE_LOOKUPS = re.compile(
    r"/(?:proc|sys|dev|var/mail|var/cache/fontconfig|(?:var/)?run/(?:nscd|systemd))(?:/.*)?|/var/run|/run"
    r"|/usr/(?:share|lib)/(?:locale|zoneinfo|ssl)/.*"
    r"|/etc/(?:ld\.so\.preload|host\.conf|gai\.conf|services|locale\.\w+|default/locale|gitconfig|gitattributes|inputrc"
    r"|magic|bash\.bashrc|(?:ssl|pki|gnutls|gcrypt|crypto-policies|selinux|perl|terminfo|gss|ldap)(?:/.*)?)"
    r"|.*/(?:__pycache__|\.config/git|\.terminfo)(?:/.*)?|.*/(?:\.gitconfig|openssl\.cnf)"
)
_LAUNCHER_SETTINGS = {"npm": (".npmrc", "npmrc"), "uv": ("uv.toml",), "uvx": ("uv.toml",)}


class SupervisorRules(NamedTuple):
    """What the supervisor must know about one sandbox. All paths are absolute."""

    home: str
    """The server's private home, which stands for `real_home`."""
    real_home: str
    programs: Sequence[str]
    """The programs that the server may start, both by their names and with links resolved."""
    program_folders: Sequence[str]
    """The folders in which only `programs` may be started. The root folder here means all folders."""
    hook_folders: Sequence[str]
    unreachable_hooks: Sequence[str]
    """Hooks whose files lie outside what the server was given."""
    has_own_root: bool = False
    """Whether the root folder is an image's. What this machine has at a path then says nothing about the server's."""

    def outside_path(self, path: str) -> str:
        """Return the path that the server would have used outside the sandbox."""
        in_home = f"{path}/".startswith(f"{self.home}/")
        return self.real_home + path.removeprefix(self.home) if in_home else path

    def is_hook(self, path: str) -> bool:
        return os.path.isfile(path) and os.path.realpath(os.path.dirname(path)) in self.hook_folders

    def forbids_program(self, path: str) -> bool:
        """Say whether only a hook may start the program at `path`."""
        real = os.path.realpath(path)
        folders = {"/", os.path.dirname(real), os.path.realpath(os.path.dirname(path))}
        return real not in self.programs and not folders.isdisjoint(self.program_folders)

    def refused_intent(self, intent: Intent, path: str, error: int, root: str) -> Intent | None:
        """Return what the sandbox refused when a call on `path` failed with `error`, or None if it refused nothing.

        `root` is where this process finds the sandbox's root folder.
        """
        if _ROUTINE_LOOKUPS.fullmatch(path):
            return None
        if self.has_own_root:
            return _refused_in_image(intent, error, root + path)
        outside = self.outside_path(path)
        if error == errno.ENOENT and intent != "run":
            needed = os.path.dirname(path) if intent in ("write", "mkdir") else path
            if not self._is_left_out(needed, root):
                return None
        if intent in ("write", "change", "mkdir"):
            return "write" if self._could_write(intent, outside, error) else None
        if intent == "read":
            return intent if os.access(outside, os.R_OK) else None
        if is_program(outside) and (intent == "run" or error == errno.ENOENT):
            return "run"
        return intent if intent != "run" and os.path.exists(outside) else None

    def _is_left_out(self, path: str, root: str) -> bool:
        """Say whether a path exists only outside. One with a link in it cannot be looked up inside, and counts too."""
        outside = self.outside_path(path)
        return os.path.exists(outside) and (not os.path.exists(root + path) or os.path.realpath(path) != path)

    def _could_write(self, intent: Intent, outside: str, error: int) -> bool:
        if intent == "mkdir" and error == errno.ENOENT and outside.startswith(self.real_home):
            return False  # Programs go on to create the missing parent, which the private home allows.
        if os.path.lexists(outside):
            return os.access(outside, os.W_OK) and not os.path.ismount(outside)
        return intent != "change" and os.access(os.path.dirname(outside), os.W_OK)

    def has_namesake(self, path: str) -> bool:
        """Say whether an allowed program has this name, so that a search of PATH goes on to find that one."""
        return os.path.basename(path) in map(os.path.basename, self.programs)


def _refused_in_image(intent: Intent, error: int, path: str) -> Intent | None:
    if intent == "run":
        return intent if os.path.lexists(path) else None
    if error == errno.ENOENT:
        return None
    return "write" if intent in ("write", "change", "mkdir") else intent


def is_launcher_lookup(program: str, path: str) -> bool:
    """Say whether `npx` or `uvx` looks for its own settings, which it does not need for a package that it has."""
    return os.path.basename(path) in _LAUNCHER_SETTINGS.get(program, ())


def is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)
