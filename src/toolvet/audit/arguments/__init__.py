"""Generate arguments that a tool is likely to accept, with no model and no knowledge of any one server.

Each position in an input schema is a `Slot`. For each slot, `candidate_values` ranks values taken from the schema, from
the slot's name and description, from the workspace's files and from earlier calls. Nothing here does I/O.
"""

from toolvet.audit.arguments.build import ArgumentChoices, SlotChoice, build_arguments, candidate_values
from toolvet.audit.arguments.knowledge import ServerKnowledge
from toolvet.audit.arguments.slots import DeclaredTool, Slot, value_at, with_value, without_value

__all__ = [
    "ArgumentChoices",
    "DeclaredTool",
    "ServerKnowledge",
    "Slot",
    "SlotChoice",
    "build_arguments",
    "candidate_values",
    "value_at",
    "with_value",
    "without_value",
]
