"""Put the parts of enforcement together for one session."""

from toolvet.core.wire import Stage
from toolvet.core.wire import revisions as spec
from toolvet.proxy.enforcement.client_messages import ClientMessageStage
from toolvet.proxy.enforcement.completions import CompletionFilter
from toolvet.proxy.enforcement.decide import CallDecider
from toolvet.proxy.enforcement.forwarding import CallForwarder
from toolvet.proxy.enforcement.list_changes import ListChangeAnnouncer
from toolvet.proxy.enforcement.list_filter import ListFilter
from toolvet.proxy.enforcement.mcp_tasks import McpTaskHandler
from toolvet.proxy.enforcement.reply_checks import ReplyChecker
from toolvet.proxy.enforcement.server_messages import ServerMessageStage
from toolvet.proxy.enforcement.session_enforcement import SessionEnforcement
from toolvet.proxy.enforcement.shared_enforcement import SharedEnforcement
from toolvet.proxy.enforcement.subscriptions import SubscriptionFilter
from toolvet.proxy.enforcement.tool_list import ToolListCache
from toolvet.proxy.guard import SessionInfo, Stages


def build_stages(shared: SharedEnforcement, link: SessionInfo) -> Stages:
    enforcement = SessionEnforcement(shared, link)
    tool_list, announcer = ToolListCache(enforcement), ListChangeAnnouncer(enforcement)
    decider = CallDecider(enforcement, tool_list)
    checker = ReplyChecker(enforcement, decider)
    mcp_tasks = McpTaskHandler(enforcement, decider, checker)
    lists = ListFilter(enforcement, tool_list, announcer)
    handlers: dict[str | None, Stage] = {
        **dict.fromkeys(("initialize", "server/discover"), lists.handle_handshake),
        **dict.fromkeys((*spec.LISTS, "tasks/list"), lists.handle_list),
        **dict.fromkeys(("tasks/get", "tasks/result", "tasks/update", "tasks/cancel"), mcp_tasks.handle_request),
        **dict.fromkeys(("ping", "logging/setLevel", "resources/unsubscribe"), enforcement.forward_without_rule),
        "completion/complete": CompletionFilter(enforcement).handle_request,
        "subscriptions/listen": SubscriptionFilter(enforcement, mcp_tasks, announcer).handle_request,
    }
    forwarder = CallForwarder(enforcement, decider, checker, mcp_tasks)
    return Stages(
        [shared.mode.wrap(ClientMessageStage(enforcement, handlers, forwarder.handle_call))],
        [shared.mode.wrap(ServerMessageStage(enforcement, decider, tool_list, mcp_tasks))],
    )
