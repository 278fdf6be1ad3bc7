"""Notify a person through a webhook or a command that they configured.

Each call is one attempt. A caller that must not lose a notification stores it and tries again with the same `id`.
"""

from toolvet.core.notify.channels import (
    CommandChannel,
    DeliveryError,
    NotificationChannel,
    WebhookChannel,
    broadcast,
    make_channels,
)
from toolvet.core.notify.notification import Notification

__all__ = [
    "CommandChannel",
    "DeliveryError",
    "Notification",
    "NotificationChannel",
    "WebhookChannel",
    "broadcast",
    "make_channels",
]
