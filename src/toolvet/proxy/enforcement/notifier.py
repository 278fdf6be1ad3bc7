"""Notify a person of held calls and of safe mode: on standard error, and through their webhooks and command."""

import asyncio
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import json, to_builtins

from toolvet.config import expand
from toolvet.config.base_policy import is_base_rule
from toolvet.core.notify import Notification, NotificationChannel, broadcast, make_channels
from toolvet.core.text import one_line
from toolvet.core.trace import Masker
from toolvet.core.wire import Json
from toolvet.proxy.policy import HandOver
from toolvet.proxy.policy.compiled import CompiledPolicy
from toolvet.proxy.policy.state.approvals import ApprovalRequest


class ApprovalNotifier:
    """Sends approval requests and hand-overs to the channels under `policy.approvals`."""

    def __init__(self, masker: Masker, warn: Callable[[str], None]) -> None:
        self._masker = masker
        self._warn = warn
        self._channels: list[NotificationChannel] = []
        self._base_channels: list[NotificationChannel] = []
        """Where the base policy's asks go. The project's command is not among them, since it could answer."""
        self._config_option = ""
        self._sending: set[asyncio.Task[None]] = set()

    def configure(self, policy: CompiledPolicy) -> None:
        """Switch to a policy's channels. If this raises `UsageError`, the earlier channels stay in use."""
        settings, config = policy.settings.approvals, policy.config

        def channels(webhooks: Sequence[str], command: Sequence[str], folder: Path) -> list[NotificationChannel]:
            webhooks, command = ([expand(text, policy.variables) for text in texts] for texts in (webhooks, command))
            return make_channels(webhooks, command, folder)

        base_channels = [
            channel
            for path, each in (policy.base.files.items() if policy.base else ())
            for channel in channels(each.approvals.webhooks, each.approvals.command, path.parent)
        ]
        if policy.is_base_only:
            self._channels = self._base_channels = base_channels
        else:
            self._channels = channels(settings.webhooks, settings.command, config.folder)
            self._base_channels = base_channels + channels(settings.webhooks, (), config.folder)
        self._config_option = f" -c {shlex.quote(str(config.path))}" if config.path else ""

    def notify_approval(self, approval: ApprovalRequest) -> None:
        text = (
            f"{one_line(approval.identity)} asks to call {one_line(f'{approval.server}/{approval.tool}')} "
            f"with {one_line(json.encode(approval.arguments).decode(), 1500)}\n"
            f"{_describe_operations(approval)}"
            f"Audit: {approval.audit}. Can it be undone: {approval.undo}.\n"
            f"See the details with `toolvet approvals show {approval.id}{self._config_option}`, "
            "then `grant` or `refuse` it."
        )
        channels = self._base_channels if is_base_rule(approval.rule) else self._channels
        self._send("approval", text, {"approval": to_builtins(approval)}, channels)

    def notify_hand_over(self, hand_over: HandOver) -> None:
        text = (
            f"task {one_line(hand_over.task)} is in safe mode, because {hand_over.reason}.\n{hand_over.summary}. "
            f"See `toolvet tasks show {one_line(shlex.quote(hand_over.task))}{self._config_option}`."
        )
        self._send("hand_over", text, {"hand_over": to_builtins(hand_over)}, self._channels)

    async def close(self) -> None:
        """Wait for notifications that are being sent, since a proxy may end right after a refusal."""
        await asyncio.gather(*self._sending)

    def _send(self, kind: str, text: str, details: Json, channels: list[NotificationChannel]) -> None:
        self._warn(text := self._masker.text(text))
        if channels:
            notification = Notification(kind=kind, text=text, details=self._masker.without_secrets(details))
            self._sending.add(sending := asyncio.create_task(self._deliver(notification, channels)))
            sending.add_done_callback(self._sending.discard)

    async def _deliver(self, notification: Notification, channels: list[NotificationChannel]) -> None:
        for failure in await broadcast(notification, channels):
            self._warn(f"a notification could not be delivered: {self._masker.text(failure)}")


def _describe_operations(approval: ApprovalRequest) -> str:
    if approval.http_request:
        return f"Its server wants to send a request that was not approved: {one_line(approval.http_request, 1500)}\n"
    return f"Operations: {one_line(', '.join(approval.operations), 500)}.\n" if approval.operations else ""
