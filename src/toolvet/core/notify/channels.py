"""The channels for notifications: webhooks and commands.

A webhook's path is a secret, so names and errors show only its host.
"""

import asyncio
import hashlib
import os
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from toolvet import __version__
from toolvet.core import process
from toolvet.core.errors import ToolvetError, UsageError
from toolvet.core.notify.notification import Notification
from toolvet.core.text import one_line
from toolvet.core.timeouts import wait_for

TIMEOUT_S = 15.0


class DeliveryError(ToolvetError):
    """An attempt to send a notification failed. A later attempt may work."""


class WebhookChannel:
    """Posts notifications as JSON to a URL."""

    def __init__(self, url: str, timeout_s: float = TIMEOUT_S) -> None:
        self._url = url.strip()
        self._timeout_s = timeout_s
        self.name = f"the webhook at {_host(self._url)}"
        self.key = _channel_key([self._url])

    async def send(self, notification: Notification) -> None:
        import aiohttp

        headers = {"Content-Type": "application/json", "User-Agent": f"toolvet/{__version__}"}
        try:
            async with (
                asyncio.timeout(self._timeout_s),
                aiohttp.ClientSession(headers=headers, trust_env=True) as http,
                http.post(self._url, data=notification.body(), allow_redirects=False) as response,
            ):
                if not 200 <= response.status < 300:
                    raise DeliveryError(f"{self.name} answered HTTP {response.status}")
        except TimeoutError:
            raise DeliveryError(f"{self.name} did not answer in {self._timeout_s:g} s") from None
        except aiohttp.ClientError as error:
            cause = error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
            raise DeliveryError(f"{self.name} could not be reached: {cause}") from None


class CommandChannel:
    """Runs a command for each notification.

    The command gets the JSON body on its standard input and the text in `TOOLVET_MESSAGE`, never in its arguments.
    """

    def __init__(self, argv: Sequence[str], folder: Path, timeout_s: float = TIMEOUT_S) -> None:
        self._argv = argv
        self._folder = folder
        self._timeout_s = timeout_s
        self.name = f'the command "{one_line(argv[0])}"'
        self.key = _channel_key(argv)

    async def send(self, notification: Notification) -> None:
        env = {**os.environ, "TOOLVET_MESSAGE": notification.plain_text}
        with tempfile.TemporaryFile(buffering=0) as body, tempfile.TemporaryFile() as stderr:
            body.write(notification.body())
            body.seek(0)
            stdio = process.Stdio(stdin=body.fileno(), stderr=stderr.fileno())
            if code := await self._run(process.Command(self._argv, env, self._folder), stdio):
                stderr.seek(0)
                stderr_tail = one_line(stderr.read().decode(errors="replace").strip().rpartition("\n")[2])
                raise DeliveryError(
                    f"{self.name} exited with code {code}" + (f": {stderr_tail}" if stderr_tail else "")
                )

    async def _run(self, command: process.Command, stdio: process.Stdio) -> int:
        try:
            child = await process.launch(command, stdio)
        except OSError as error:
            raise DeliveryError(f"{self.name} did not start: {error.strerror}") from None
        try:
            return await wait_for(child.wait(), self._timeout_s)
        except TimeoutError:
            raise DeliveryError(f"{self.name} did not finish in {self._timeout_s:g} s") from None
        finally:
            await child.stop()


NotificationChannel = WebhookChannel | CommandChannel


def make_channels(webhooks: Iterable[str], command: Sequence[str], folder: Path) -> list[NotificationChannel]:
    """Build channels from settings whose variables are expanded. An empty webhook, as from `${URL:-}`, is skipped."""
    channels: list[NotificationChannel] = [WebhookChannel(url) for url in dict.fromkeys(webhooks) if url.strip()]
    return [*channels, CommandChannel(command, folder)] if command else channels


async def broadcast(notification: Notification, channels: Iterable[NotificationChannel]) -> list[str]:
    """Send to all channels at once, and return the error messages of those that failed."""

    async def attempt(channel: NotificationChannel) -> str | None:
        try:
            await channel.send(notification)
        except DeliveryError as error:
            return str(error)
        return None

    return [failure for failure in await asyncio.gather(*map(attempt, channels)) if failure]


def _host(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            return parts.hostname if parts.port is None else f"{parts.hostname}:{parts.port}"
    except ValueError:
        pass
    raise UsageError("a webhook is not an http:// or https:// address. Check `webhooks` and the variables in it.")


def _channel_key(words: Sequence[str]) -> str:
    """Return a hash that identifies a channel in the database without storing its secrets."""
    return hashlib.sha256(repr(list(words)).encode()).hexdigest()[:16]
