"""The events of the model's side of a trial: what the model was shown, what it asked for, and what came back to it.

They are the same for every API. An agent sends its whole conversation with each request, and an event holds only the
part that is new.
"""

from msgspec import Struct

from toolvet.core.wire import Event, Json


class ModelMessage(Struct, frozen=True):
    """One message to the model, as plain text."""

    role: str
    """`system`, `user` or `assistant`, unless the configuration masks every field of this name."""
    text: str


class ModelAsked(Event, tag="model_asked", kw_only=True):
    """The agent sent a request to its model."""

    request: int
    """The number of the request in its trial, from 1."""
    model: str = ""
    messages: tuple[ModelMessage, ...] = ()
    """The messages that no earlier request or reply held. Results of tools are in `ToolResultSent` events."""
    tools: dict[str, str] = {}
    """The description of each tool that is offered for the first time, or with a new description, by its name."""
    declarations: tuple[Json, ...] = ()
    """The `name` and the `inputSchema` of each tool that is offered for the first time, or with a new schema."""


class ModelAnswered(Event, tag="model_answered", kw_only=True):
    """A request to the model ended, with a reply or with an error."""

    request: int
    model: str = ""
    text: str = ""
    input_tokens: int | None = None
    """All tokens of the request, including those that the provider had cached."""
    output_tokens: int | None = None
    cost: float | None = None
    """In the currency of the scenario's prices."""
    error: str | None = None
    replayed: bool = False
    """Whether the reply came from a recording."""


class ModelCalledTool(Event, tag="model_called", kw_only=True):
    """A reply of the model asked for a call. The agent may or may not have made it."""

    request: int
    id: str
    tool: str
    """The name as the model wrote it, with any prefix that the agent's framework gives to a server's tools."""
    arguments: Json = {}
    """Arguments that are not a JSON object are the text of the member `input`."""
    offered: bool = True
    """False if the request offered tools, and this one was not among them."""


class ToolResultSent(Event, tag="tool_result", kw_only=True):
    """The result of a call went back to the model."""

    id: str
    """The `id` of the `ModelCalledTool` event that this result answers."""
    content: str
    failed: bool = False
    """Whether the agent marked the result as an error."""


class ModelUnavailable(Event, tag="model_unavailable", kw_only=True):
    """A request got no reply of the model, for a reason that is no fault of the agent. The trial is incomplete."""

    request: int
    reason: str
    difference: str = ""
    """In a replay, how the request differs from the recorded one that is closest to it."""
