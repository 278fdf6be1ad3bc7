"""A server's contract (its declarations, reply shapes and effects), the lock that stores it, and drift from it."""

from toolvet.contract.drift import Change, compare_locks, compare_servers, reply_changes
from toolvet.contract.inventory import Inventory, fingerprint, take_inventory
from toolvet.contract.lock import Lock, LockedProbe, LockedServer
from toolvet.contract.lock_file import LockFile, read_lock, write_lock
from toolvet.contract.provenance import Provenance, provenance

__all__ = [
    "Change",
    "Inventory",
    "Lock",
    "LockFile",
    "LockedProbe",
    "LockedServer",
    "Provenance",
    "compare_locks",
    "compare_servers",
    "fingerprint",
    "provenance",
    "read_lock",
    "reply_changes",
    "take_inventory",
    "write_lock",
]
