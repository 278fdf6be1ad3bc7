"""A Dask scheduler and its workers, as processes on loopback."""

import subprocess
import sys
from contextlib import ExitStack, contextmanager

from tests.support import free_port, is_listening, wait_until


@contextmanager
def dask_cluster(folder, size=2):
    """Gives the scheduler's address, and the workers' processes."""

    def start(*words):
        command = [
            sys.executable,
            "-m",
            "dask",
            *words,
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        process = stack.enter_context(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        start("scheduler", "--port", str(port := free_port()))
        wait_until(lambda: is_listening(port))
        address = f"tcp://127.0.0.1:{port}"
        yield (
            address,
            [
                start("worker", address, "--no-nanny", "--nthreads", "1", "--local-directory", str(folder))
                for _ in range(size)
            ],
        )
