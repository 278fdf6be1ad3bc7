"""Some of these servers phone home, so they run with no network but loopback and with a scratch home."""

import os
import socket
import subprocess
import sys
import tempfile


def isolate() -> None:
    """Call this first in a benchmark: it starts the same command again in a network namespace, and exits with it."""
    if os.environ.get("CORPUS_ISOLATED") and [name for _, name in socket.if_nameindex()] == ["lo"]:
        return
    if os.environ.get("CORPUS_ISOLATED"):
        sys.exit("the new network namespace has more than loopback")
    inside = ["unshare", "-rn", "sh", "-c", 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"', "sh"]
    with tempfile.TemporaryDirectory(prefix="corpus-home-") as home:
        environment = os.environ | {"CORPUS_ISOLATED": "1", "HOME": home, "TOOLVET_STATE_DIR": f"{home}/state"}
        sys.exit(subprocess.call([*inside, sys.executable, *sys.orig_argv[1:]], env=environment))
