"""A private folder that is removed even if we are killed."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# A server may leave folders of mode 000, or nested deeper than Python can recurse.
_JANITOR = 'read _; rm -rf -- "$1" || { sleep 1; chmod -R u+rwX -- "$1"; rm -rf -- "$1"; }'


@contextmanager
def scratch_folder() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="toolvet-sandbox-")).resolve()
    janitor = ["/bin/sh", "-c", _JANITOR, "sh", str(folder)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(janitor, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True):
        yield folder
