"""Remember how a call was put together, so that its like can be made once the state has moved on."""

from toolvet.audit.arguments import Knowledge, Pick, Recipe, Tool, candidates
from toolvet.wire import Json


def recipe_of(arguments: Json) -> Recipe:
    """These very arguments, as a user's probe gives them."""
    return {(name,): Pick(value) for name, value in arguments.items()}


def pinned(tool: Tool, knowledge: Knowledge, recipe: Recipe, arguments: Json) -> Recipe:
    """A reader keeps the values that worked, whatever is learnt later. A writer moves on to the newest things."""
    pins = {}
    for slot in tool.root.members if tool.reads else ():
        value = arguments.get(slot.name)
        if isinstance(value, str | int) and value in (values := candidates(slot, knowledge, arguments)):
            pins[slot.place] = Pick(value, values.index(value))
    return {**pins, **recipe}
