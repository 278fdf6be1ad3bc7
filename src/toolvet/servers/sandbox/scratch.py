"""A private temporary folder that is removed even if toolvet is killed."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# This script removes the folder when its standard input closes. It copes with folders of mode 000, and with
# nesting deeper than Python can recurse, both of which a server may leave.
_CLEANUP_SCRIPT = 'read _; rm -rf -- "$1" || { sleep 1; chmod -R u+rwX -- "$1"; rm -rf -- "$1"; }'


@contextmanager
def scratch_folder() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="toolvet-sandbox-")).resolve()
    cleanup = ["/bin/sh", "-c", _CLEANUP_SCRIPT, "sh", str(folder)]
    devnull = subprocess.DEVNULL
    with subprocess.Popen(cleanup, stdin=subprocess.PIPE, stdout=devnull, stderr=devnull, start_new_session=True):
        yield folder
