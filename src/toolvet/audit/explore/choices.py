"""Record how a call's arguments were chosen, so that a similar call can be made after the server's state changes."""

from toolvet.audit.arguments import ArgumentChoices, DeclaredTool, ServerKnowledge, SlotChoice, candidate_values
from toolvet.core.wire import Json


def exact_choices(arguments: Json) -> ArgumentChoices:
    """Return the choices that give exactly these arguments, as for a user's probe."""
    return {(name,): SlotChoice(value) for name, value in arguments.items()}


def pin_choices(
    tool: DeclaredTool, knowledge: ServerKnowledge, choices: ArgumentChoices, arguments: Json
) -> ArgumentChoices:
    """Fix a reading tool's choices to the values that worked. A writing tool goes on using the newest values."""
    pins = {}
    for slot in tool.root.members if tool.only_reads else ():
        value = arguments.get(slot.name)
        if isinstance(value, str | int) and value in (values := candidate_values(slot, knowledge, arguments)):
            pins[slot.place] = SlotChoice(value, values.index(value))
    return {**pins, **choices}
