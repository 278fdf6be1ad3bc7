"""Turn a shape into a JSON value, and a JSON value into XML or XML-RPC."""

import re
from enum import Enum
from html import escape
from typing import Any

from toolvet.servers.standins.guesses import guess_value, signals_trouble
from toolvet.servers.standins.shapes import MAX_DEPTH, AnswerShape

_EVENT_TIME = re.compile(r"(?!created|updated)\w+(?:_at|At)")


class Situation(Enum):
    """What the service pretends to hold. A tool may write only in one of these, as "create unless it exists" does."""

    USUAL = "Each list has one item."
    BARE_LIST = "An answer to a GET is a list of records, with no object around it."
    OPPOSITE = "Inside a record, lists are empty, flags are set, and times such as `closed_at` are null."
    EMPTY = "Every list is empty."
    EMPTY_LIST = "An answer to a GET is an empty list, with no object around it."
    MISSING = "What a GET asks for does not exist."


def render(
    shape: AnswerShape, origin: str, situation: Situation = Situation.USUAL, name: str = "", depth: int = 0
) -> Any:
    """Return the shape as a JSON value. `origin` is the scheme and host of the request."""
    members = shape.all_members.items() if depth < 2 * MAX_DEPTH else ()
    if shape.kind == "object":
        return {str(key): render(member, origin, situation, str(key), depth + 1) for key, member in members}
    if shape.kind == "list":
        is_empty = situation is Situation.EMPTY or (situation is Situation.OPPOSITE and shape.learnt)
        return [] if is_empty else [render(item, origin, situation, name, depth + 1) for _, item in members]
    value = guess_value(name, shape.kind, origin) if shape.value is None else shape.value
    if situation is Situation.OPPOSITE and _EVENT_TIME.fullmatch(name):
        return None
    return True if situation is Situation.OPPOSITE and value is False and not signals_trouble(name) else value


def to_xml(name: str, value: Any) -> str:
    """Write a value as an element. The items of a list are `member` elements, as in the query protocol."""
    tag = re.sub(r"[^\w.-]|^(?![A-Za-z])", "_", name, flags=re.ASCII)
    if isinstance(value, dict):
        content = "".join(to_xml(key, member) for key, member in value.items() if member not in (None, ""))
    elif isinstance(value, list):
        content = "".join(to_xml("member", item) for item in value)
    else:
        content = str(value).lower() if isinstance(value, bool) else escape(str(value))
    return f"<{tag}>{content}</{tag}>"


def to_xml_rpc(value: Any) -> str:
    """Write a value as the response to an XML-RPC call."""
    return f"<methodResponse><params><param>{_xml_rpc_value(value)}</param></params></methodResponse>"


def _xml_rpc_value(value: Any) -> str:
    """Write one value. `xmlrpc.client` would refuse a number beyond 32 bits, such as a time in milliseconds."""
    if isinstance(value, dict):
        members = (f"<member><name>{escape(key)}</name>{_xml_rpc_value(item)}</member>" for key, item in value.items())
        tag, content = "struct", "".join(members)
    elif isinstance(value, list):
        tag, content = "array", f"<data>{''.join(map(_xml_rpc_value, value))}</data>"
    elif value is None or isinstance(value, bool):
        tag, content = "boolean", str(int(bool(value)))  # The protocol has no null.
    else:
        tag, content = {int: "int", float: "double"}.get(type(value), "string"), escape(str(value))
    return f"<value><{tag}>{content}</{tag}></value>"
