"""Find how a server differs from its lock, and rate each change by its effect on a caller. Nothing here does I/O."""

from toolvet.contract.drift.change import ContractChange
from toolvet.contract.drift.locks import add_locations, compare_locks, compare_servers
from toolvet.contract.drift.probes import call_label, compare_effects, compare_reply
from toolvet.contract.drift.replies import reply_changes
from toolvet.contract.drift.server import compare_declarations

__all__ = [
    "ContractChange",
    "add_locations",
    "call_label",
    "compare_declarations",
    "compare_effects",
    "compare_locks",
    "compare_reply",
    "compare_servers",
    "reply_changes",
]
