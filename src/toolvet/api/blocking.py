"""The synchronous Python API.

It runs the asynchronous API on an event loop in a background thread, so servers are also served between calls.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, Unpack

from toolvet.api.answers import Answers
from toolvet.api.project import AsyncProject
from toolvet.api.reply import Reply
from toolvet.api.server import AsyncServer, ConnectOptions, ServedUrl
from toolvet.core.wire import Json

T = TypeVar("T")
P = ParamSpec("P")


@cache
def _background_loop() -> asyncio.AbstractEventLoop:
    import uvloop

    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, name="toolvet", daemon=True).start()
    return loop


def _run_blocking(work: Coroutine[Any, Any, T]) -> T:
    future = asyncio.run_coroutine_threadsafe(work, _background_loop())
    try:
        return future.result()
    finally:
        future.cancel()  # Stops the coroutine if Ctrl-C interrupted the wait.


@contextmanager
def _enter_blocking(manager: AbstractAsyncContextManager[T]) -> Iterator[T]:
    """Use an asynchronous context manager from synchronous code.

    A single task enters and exits it, as timeouts and task groups require.
    """
    entered: Future[T] = Future()
    done = asyncio.Event()

    async def keep_open() -> None:
        try:
            async with manager as value:
                entered.set_result(value)
                await done.wait()
        except Exception as error:
            if entered.done():
                raise
            entered.set_exception(error)

    task = asyncio.run_coroutine_threadsafe(keep_open(), _background_loop())
    try:
        yield entered.result()
    finally:
        _background_loop().call_soon_threadsafe(done.set)
        task.result()


def _make_blocking(
    method: Callable[Concatenate[AsyncProject, P], Awaitable[T]],
) -> Callable[Concatenate["Project", P], T]:
    def wrapper(self: "Project", /, *args: P.args, **kwargs: P.kwargs) -> T:
        async def work() -> T:
            return await method(self._project, *args, **kwargs)

        return _run_blocking(work())

    wrapper.__name__, wrapper.__doc__, wrapper.__dict__["__wrapped__"] = method.__name__, method.__doc__, method
    return wrapper


class Server:
    """A session with one server. It is the synchronous form of `AsyncServer`."""

    def __init__(self, server: AsyncServer) -> None:
        self._server = server

    @property
    def protocol(self) -> str:
        return self._server.protocol

    @property
    def workspace(self) -> Path:
        return self._server.workspace

    def answer(self, *, elicitation: Answers | None = None, sampling: Answers | None = None) -> None:
        self._server.answer(elicitation=elicitation, sampling=sampling)

    def resources(self) -> list[Json]:
        return _run_blocking(self._server.resources())

    def resource_templates(self) -> list[Json]:
        return _run_blocking(self._server.resource_templates())

    def prompts(self) -> list[Json]:
        return _run_blocking(self._server.prompts())

    def read(self, uri: str, arguments: Mapping[str, Any] | None = None, /, **more: Any) -> Reply:
        return _run_blocking(self._server.read(uri, arguments, **more))

    def prompt(self, name: str, arguments: Mapping[str, str] | None = None, /, **more: str) -> Reply:
        return _run_blocking(self._server.prompt(name, arguments, **more))

    def tools(self) -> list[Json]:
        return _run_blocking(self._server.tools())

    def call(self, tool: str, arguments: Mapping[str, Any] | None = None, /, **more: Any) -> Reply:
        return _run_blocking(self._server.call(tool, arguments, **more))

    def request(self, method: str, params: Mapping[str, Any] | None = None) -> Json:
        return _run_blocking(self._server.request(method, params))


class Project:
    """A configuration and the commands that run on it. It is the synchronous form of `AsyncProject`."""

    def __init__(
        self, config: str | Path | None = None, *, command: Sequence[str] | None = None, url: str | None = None
    ) -> None:
        self._project = AsyncProject(config, command=command, url=url)

    @property
    def servers(self) -> list[str]:
        return self._project.servers

    @contextmanager
    def connect(self, name: str | None = None, **how: Unpack[ConnectOptions]) -> Iterator[Server]:
        with _enter_blocking(self._project.connect(name, **how)) as server:
            yield Server(server)

    @contextmanager
    def serve(self, name: str | None = None, **how: Unpack[ConnectOptions]) -> Iterator[ServedUrl]:
        with _enter_blocking(self._project.serve(name, **how)) as url:
            yield url

    lock = _make_blocking(AsyncProject.lock)
    check = _make_blocking(AsyncProject.check)
    audit = _make_blocking(AsyncProject.audit)
    fuzz = _make_blocking(AsyncProject.fuzz)
    run = _make_blocking(AsyncProject.run)
