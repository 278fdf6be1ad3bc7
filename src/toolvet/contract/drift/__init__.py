"""Find how a server differs from its lock, and rate each change by its effect on a caller. Nothing here does I/O."""

from toolvet.contract.drift.change import Change
from toolvet.contract.drift.locks import compare_locks, compare_servers, located
from toolvet.contract.drift.probes import call_label, compare_effects, compare_reply
from toolvet.contract.drift.replies import reply_changes
from toolvet.contract.drift.server import compare_declarations

__all__ = [
    "Change",
    "call_label",
    "compare_declarations",
    "compare_effects",
    "compare_locks",
    "compare_reply",
    "compare_servers",
    "located",
    "reply_changes",
]
