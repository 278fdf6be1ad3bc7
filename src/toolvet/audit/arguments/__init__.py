"""Generate arguments that a tool is likely to accept, with no model and no knowledge of any one server.

Each position in an input schema is a `Slot`. For each slot, `candidates` ranks values taken from the schema, from the
slot's name and description, from the workspace's files and from earlier calls. Nothing here does I/O.
"""

from toolvet.audit.arguments.build import Pick, Recipe, candidates, first_guess
from toolvet.audit.arguments.knowledge import Knowledge
from toolvet.audit.arguments.slots import Slot, Tool, value_at, with_value, without

__all__ = [
    "Knowledge",
    "Pick",
    "Recipe",
    "Slot",
    "Tool",
    "candidates",
    "first_guess",
    "value_at",
    "with_value",
    "without",
]
