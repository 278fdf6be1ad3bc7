"""What a path's name suggests. A name can excuse a file that the server made, and never the loss of the user's."""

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
_GIT_INTERNAL = re.compile(r"/\.git/")


def is_log(path: str) -> bool:
    return _LOG.search(path) is not None


def is_cache(path: str) -> bool:
    return _CACHE.search(path) is not None


def is_scratch(path: str) -> bool:
    return _SCRATCH.search(path) is not None


def is_random(path: str) -> bool:
    """Whether some part of it looks as if `mkdtemp` or its like had named it."""
    return _RANDOM.search(path.removeprefix("/tmp")) is not None


def holds_secrets(path: str) -> bool:
    return _SECRET.search(path) is not None


def is_git_internal(path: str) -> bool:
    return _GIT_INTERNAL.search(path) is not None


def database_of(path: str) -> str:
    """The database that a `-wal`, `-shm` or `-journal` file belongs to. Any other path stays as it is."""
    return _SQLITE_COMPANION.sub("", path)


def within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def own_part(path: str, window: Window) -> str:
    """The folders above the workspace are the user's choice, and say nothing about a file in it."""
    root = next((root for root in window.run.roots if within(path, root)), "")
    return path.removeprefix(root.rstrip("/")) or path[path.rfind("/") :]


def is_asked_for(path: str, window: Window) -> bool:
    """Whether an argument names this path, with or without its extension, or a folder that holds it."""
    started = window.run.started
    for text in window.given:
        if text and len(text) < 1000:
            spelled = re.sub(r"^~(?=/|$)", lambda _: started.home or "~", unquote(text.removeprefix("file://")))
            named = posixpath.normpath(posixpath.join(started.workspace or "/", spelled))
            # Naming the workspace is no request for each file in it.
            holds_it = within(path, named) and not any(within(named, root) for root in window.run.roots)
            if holds_it or named in (path, posixpath.splitext(path)[0]):
                return True
    return False
