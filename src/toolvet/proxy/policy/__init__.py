"""Rules, approvals, budgets and safe mode. `engine.py` decides, `state/` stores, and the proxy holds calls."""

from toolvet.proxy.policy.connectors import build_connector
from toolvet.proxy.policy.handover import HandOver, build_hand_over
from toolvet.proxy.policy.proposal import Proposal, approve, propose, revoke
from toolvet.proxy.policy.refusal import BLOCKED_PREFIX, DECISION_KEY
from toolvet.proxy.policy.safe_mode import reset_task, resume_task
from toolvet.proxy.policy.state import PolicyState

__all__ = [
    "BLOCKED_PREFIX",
    "DECISION_KEY",
    "HandOver",
    "PolicyState",
    "Proposal",
    "approve",
    "build_connector",
    "build_hand_over",
    "propose",
    "reset_task",
    "resume_task",
    "revoke",
]
