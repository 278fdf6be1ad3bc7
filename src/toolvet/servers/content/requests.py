"""Turn the name of a read into its request, and its reply into the form of a tool's reply."""

from toolvet.core.wire import Json, Message, as_object

READ_RESOURCE, GET_PROMPT = "resources/read ", "prompts/get "
"""What the name of a read starts with. The URI, the template or the prompt's name follows."""


def names_content(name: str) -> bool:
    return name.startswith((READ_RESOURCE, GET_PROMPT))


def content_request(name: str, arguments: Json) -> tuple[str, Json]:
    """Return the method and the parameters of a read. The arguments go to the prompt, or fill in the template."""
    method, _, subject = name.partition(" ")
    if name.startswith(GET_PROMPT):
        return method, {"name": subject, "arguments": arguments}
    from uritemplate import expand

    return method, {"uri": expand(subject, arguments) if arguments else subject}


def as_tool_reply(reply: Message) -> Message:
    """Return the reply to a read with its contents or messages also under `content`, where a tool's reply has them."""
    if reply.failed:
        return reply
    blocks = [_resource_block(content) for content in _objects(reply.result.get("contents"))]
    blocks += [as_object(message.get("content")) for message in _objects(reply.result.get("messages"))]
    return reply.reply(reply.result | {"content": blocks})


def _resource_block(content: Json) -> Json:
    return {"type": "text", "text": content["text"]} if "text" in content else {"type": "blob"}


def _objects(value: object) -> list[Json]:
    return [as_object(item) for item in value] if isinstance(value, list) else []
