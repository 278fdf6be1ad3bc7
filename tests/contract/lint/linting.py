"""Lint declarations and messages that are written out in a test."""

from toolvet.contract.lint import lint
from toolvet.core.results import State
from toolvet.core.trace import MessageSent
from toolvet.core.wire import Message
from toolvet.servers.inventory import Inventory

LEGACY, MODERN = "2025-11-25", "2026-07-28"


def tool(name="search", description="Finds cases.", schema=None, **members):
    return {"name": name, "description": description, "inputSchema": {"type": "object", **(schema or {})}, **members}


def sent(sender, message, call="1"):
    parsed = Message.parse(message) if isinstance(message, bytes) else Message.of({"jsonrpc": "2.0", **message})
    return MessageSent(at="server", sender=sender, message=parsed, server="s", session="a", call=call)


def exchange(method, result, number=1, **params):
    request = {"id": number, "method": method, "params": params}
    return [sent("client", request, str(number)), sent("server", {"id": number, "result": result}, str(number))]


def results(check, *tools, events=(), revision=LEGACY, argv=(), token_budget=None, **declared):
    inventory = Inventory(revision=revision, tools=list(tools), **declared)
    everything = lint("s", inventory, events, argv=argv, token_budget=token_budget)
    return [result for result in everything if result.check.startswith(f"protocol.{check}")]


def findings(check, *tools, **more):
    return [result for result in results(check, *tools, **more) if result.state is State.FINDING]


def severities(check, *tools, **more):
    return [finding.severity for finding in findings(check, *tools, **more)]
