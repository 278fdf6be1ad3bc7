"""Record how a call's arguments were chosen, so that a similar call can be made after the server's state changes."""

from toolvet.audit.arguments import Knowledge, Pick, Recipe, Tool, candidates
from toolvet.wire import Json


def recipe_of(arguments: Json) -> Recipe:
    """Return the choices that give exactly these arguments, as for a user's probe."""
    return {(name,): Pick(value) for name, value in arguments.items()}


def pinned(tool: Tool, knowledge: Knowledge, recipe: Recipe, arguments: Json) -> Recipe:
    """Fix a reading tool's choices to the values that worked. A writing tool goes on using the newest values."""
    pins = {}
    for slot in tool.root.members if tool.reads else ():
        value = arguments.get(slot.name)
        if isinstance(value, str | int) and value in (values := candidates(slot, knowledge, arguments)):
            pins[slot.place] = Pick(value, values.index(value))
    return {**pins, **recipe}
