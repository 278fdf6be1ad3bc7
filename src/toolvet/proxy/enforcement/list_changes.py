"""Tell a client to list again after the policy, the lock or an approval has changed what it may see.

A legacy client is told on its session, about the lists that it has asked for. A modern client is told on each
subscription, about the lists that the server acknowledged.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from toolvet.core.wire import Context, Json, Message, Outcome, as_object
from toolvet.core.wire import revisions as spec
from toolvet.proxy.enforcement.session_enforcement import SessionEnforcement

CHECK_INTERVAL_S = 0.5
_LIST_KINDS = ("tools", "prompts", "resources")


class ListChangeAnnouncer:
    """Sends the proxy's own `list_changed` notifications to one session's client."""

    def __init__(self, enforcement: SessionEnforcement) -> None:
        self._enforcement = enforcement
        self._shared = enforcement.shared
        self._listed: set[str] = set()

    @property
    def _is_active(self) -> bool:
        return self._shared.config_file is not None and self._shared.mode.announces_list_changes

    def advertise(self, result: Json) -> Json:
        """Add `listChanged` to a result of `initialize`, since clients ignore the notification without it."""
        declared = as_object(result.get("capabilities"))
        added = {kind: as_object(declared[kind]) | {"listChanged": True} for kind in _LIST_KINDS if kind in declared}
        return result | {"capabilities": declared | added} if added and self._is_active else result

    def record_listing(self, request: Message) -> None:
        """Note that the client asks for a list, so that a legacy client hears of later changes to it."""
        if self._is_active and request.method in spec.LISTS and not spec.is_modern(request):
            if not self._listed:
                self._enforcement.link.run_until_closed(self._announce(self._snapshot(), self._listed, None, {}))
            self._listed.add(request.method.partition("/")[0])

    @contextmanager
    def on_subscription(self, request: Message, context: Context) -> Iterator[None]:
        """Announce changes on a subscription for as long as the block lasts."""
        if not self._is_active or (deliver := context.related) is None:
            yield
            return
        kinds: set[str] = set()

        async def observe_acknowledgement(message: Message) -> Outcome:
            outcome = await deliver(message)
            if message.method == "notifications/subscriptions/acknowledged":
                agreed = as_object(message.params.get("notifications"))
                kinds.update(kind for kind in _LIST_KINDS if agreed.get(f"{kind}ListChanged"))
            return outcome

        context.related = observe_acknowledgement
        params = {"_meta": {spec.META_SUBSCRIPTION: request.id}}
        announcing = self._enforcement.link.run_until_closed(self._announce(self._snapshot(), kinds, context, params))
        try:
            yield
        finally:
            announcing.cancel()

    async def _announce(self, known: object, kinds: set[str], context: Context | None, params: Json) -> None:
        while True:
            await asyncio.sleep(CHECK_INTERVAL_S)
            await self._shared.reload_if_edited()
            if (current := self._snapshot()) != known:
                known = current
                for kind in sorted(kinds):
                    notification = Message.notification(f"notifications/{kind}/list_changed", params or None)
                    await self._enforcement.link.send_to_client(notification, context)

    def _snapshot(self) -> object:
        """Return a value that changes with anything that decides what the client may see."""
        pins = self._shared.pins(self._enforcement.server, self._enforcement.identity)
        return self._shared.engine.settings.rules, pins.locked, pins.approval
