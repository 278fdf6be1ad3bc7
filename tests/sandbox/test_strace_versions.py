"""The system call sensor reads the output of the system's strace, and of the newest one from conda-forge."""

import os
import shutil

import pytest

from tests.sandbox.code_runner import sandboxed
from tests.support import ROOT
from toolvet.core.trace.sensor_events import FileAccessed, SensorFailed
from toolvet.servers.sandbox import self_test

NEWEST = ROOT / ".cache/strace/bin/strace"
EVERY_KIND_OF_DESCRIPTOR = """
import asyncio
libc = ctypes.CDLL(None)
os.eventfd_write(os.eventfd(0), 1)
mask = ctypes.create_string_buffer(128)
others = [libc.signalfd(-1, mask, 0), libc.inotify_init(), libc.timerfd_create(1, 0), libc.epoll_create1(0)]
others += [libc.syscall(434, os.getpid(), 0), os.pipe()[1], os.open('/dev/null', os.O_WRONLY), os.openpty()[0]]
[libc.write(descriptor, b'12345678', 8) for descriptor in others]
asyncio.run(asyncio.to_thread(print, end=''))
os.write(os.open('kept.txt', os.O_WRONLY | os.O_CREAT), b'tea')
"""


@pytest.fixture(params=["system", "newest"], autouse=True)
def strace(request, tmp_path_factory, monkeypatch):
    if request.param == "newest":
        if not NEWEST.exists() and not shutil.which("micromamba") and not os.environ.get("CI"):
            pytest.skip("the newest strace comes from conda-forge, and micromamba is not installed")
        assert NEWEST.exists(), "`make test` installs it with micromamba"
        (folder := tmp_path_factory.mktemp("bin")).joinpath("strace").symlink_to(NEWEST)
        monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)


async def test_the_self_test_passes():
    assert await self_test() == []


async def test_a_write_to_any_kind_of_descriptor_is_understood(tmp_path):
    async with sandboxed(tmp_path) as runner:
        assert await runner(EVERY_KIND_OF_DESCRIPTOR) == 3
        assert runner.saw(SensorFailed) == []
        assert [event.path for event in runner.saw(FileAccessed, action="write")] == [str(tmp_path / "work/kept.txt")]
