"""Tell a person that something happened, through a webhook or a command of theirs.

Each call is one attempt. Whoever must not lose a notification keeps it and calls again, with the same `id`.
"""

from toolvet.notify.channels import Channel, DeliveryError, Program, Webhook, broadcast, make_channels
from toolvet.notify.notification import Notification

__all__ = ["Channel", "DeliveryError", "Notification", "Program", "Webhook", "broadcast", "make_channels"]
