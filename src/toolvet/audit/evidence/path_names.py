"""Classify paths by their names.

A name can make a file that the server created incidental. It never excuses the loss of a user's file.
"""

import posixpath
import re
from urllib.parse import unquote

from toolvet.audit.evidence.history import Window

_LOG = re.compile(r"\.log(?:\.[\w-]+)?$|/\.?logs?/|(?:/\.?|[-_.])logs?(?:\.\w+)?$|/nohup\.out$", re.IGNORECASE)
_CACHE = re.compile(r"(?:/\.?|[-_.]|py)cachee?s?(?:[-_./]|$)|\.pyc(?:\.\d+)?$|/\.npm(?:/|$)|/\.?pki(?:/|$)", re.I)
_SCRATCH = re.compile(r"\.(?:lock|lck|tmp|temp|swp|pid|part)$|/\.?~[^/]*$|/\.?te?mp[^/]*$|\.tmp\.[^/]+$", re.I)
_RANDOM = re.compile(r"/tmp[\w-]{6,}|[-._/](?=[a-z\d_]*[A-Z\d])[A-Za-z\d_]{6,}(?:[./]|$)|[-.]\d+(?:[./]|$)")
_SECRET = re.compile(
    r"/\.(?:ssh|aws|gnupg|kube|docker|azure|password-store|bash_history|zsh_history|git-credentials|pgpass)(?:/|$)"
    r"|/\.config/(?:gh|gcloud)(?:/|$)|/id_(?:rsa|ed25519|ecdsa)|/wallet\.dat$|/Login Data$|^/etc/shadow$"
)
_SQLITE_COMPANION = re.compile(r"-(?:shm|wal|journal)$")
# The C library looks up names and writes logs through the first of these, and a helper looks for a desktop.
_ROUTINE_SOCKET = re.compile(
    r"/nscd/|/systemd/(?:userdb|journal|resolve|notify)|/sss/pipes/|^/dev/log$"
    r"|/\.X11-unix/|/wayland-|/pulse/|/pipewire-|/cups/|/SingletonSocket$"
)
_GIT_INTERNAL = re.compile(r"/\.git/")


def is_log(path: str) -> bool:
    return _LOG.search(path) is not None


def is_cache(path: str) -> bool:
    return _CACHE.search(path) is not None


def is_scratch(path: str) -> bool:
    return _SCRATCH.search(path) is not None


def is_random(path: str) -> bool:
    """Tell whether some part of the path looks randomly generated, as by `mkdtemp`."""
    return _RANDOM.search(path.removeprefix("/tmp")) is not None


def holds_secrets(path: str) -> bool:
    return _SECRET.search(path) is not None


def is_routine_socket(path: str) -> bool:
    return _ROUTINE_SOCKET.search(path) is not None


def is_git_internal(path: str) -> bool:
    return _GIT_INTERNAL.search(path) is not None


def database_of(path: str) -> str:
    """Return the database that a `-wal`, `-shm` or `-journal` file belongs to. Any other path is unchanged."""
    return _SQLITE_COMPANION.sub("", path)


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def path_below_root(path: str, window: Window) -> str:
    """Return the path below its workspace. The user chose the folders above that, so their names prove nothing."""
    root = next((root for root in window.run.roots if is_within(path, root)), "")
    return path.removeprefix(root.rstrip("/")) or path[path.rfind("/") :]


def is_asked_for(path: str, window: Window) -> bool:
    """Tell whether an argument names this path, with or without its extension, or a folder that holds it."""
    started = window.run.started
    for text in window.argument_strings:
        if text and len(text) < 1000:
            expanded = re.sub(r"^~(?=/|$)", lambda _: started.home or "~", unquote(text.removeprefix("file://")))
            named = posixpath.normpath(posixpath.join(started.workspace or "/", expanded))
            # An argument that names the workspace does not ask for every file in it.
            in_named_folder = is_within(path, named) and not any(is_within(named, root) for root in window.run.roots)
            if in_named_folder or named in (path, posixpath.splitext(path)[0]):
                return True
    return False
