"""Rules, approvals, budgets and safe mode. `engine.py` decides, `state/` stores, and the proxy holds calls."""

from toolvet.policy.connectors import connector
from toolvet.policy.handover import HandOver, hand_over
from toolvet.policy.proposal import Proposal, approve, propose, revoke
from toolvet.policy.refusal import BLOCKED, DECISION
from toolvet.policy.safe_mode import reset_task, resume_task
from toolvet.policy.state import State

__all__ = [
    "BLOCKED",
    "DECISION",
    "HandOver",
    "Proposal",
    "State",
    "approve",
    "connector",
    "hand_over",
    "propose",
    "reset_task",
    "resume_task",
    "revoke",
]
