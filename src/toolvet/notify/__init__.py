"""Notify a person through a webhook or a command that they configured.

Each call is one attempt. A caller that must not lose a notification stores it and tries again with the same `id`.
"""

from toolvet.notify.channels import Channel, DeliveryError, Program, Webhook, broadcast, make_channels
from toolvet.notify.notification import Notification

__all__ = ["Channel", "DeliveryError", "Notification", "Program", "Webhook", "broadcast", "make_channels"]
