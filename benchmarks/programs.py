"""Start the programs that a benchmark compares, and leave none behind."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
TOOLVET = [Path(sys.executable).with_name("toolvet")]
NODE = ROOT / ".cache/node/bin/node"
_START_S = 120


@contextmanager
def running(command: Sequence[object], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), start_new_session=True, **quiet | options) as process:
        try:
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def listening(command: Sequence[object], port: int, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    with running(command, **options) as process:
        deadline = time.monotonic() + _START_S
        while not _is_listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"this did not begin to listen: {' '.join(map(str, command))}")
            time.sleep(0.05)
        yield process


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
