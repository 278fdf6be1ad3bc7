"""Dossiers: the saved results of audits, which a person can review and approve later."""

from toolvet.audit.dossier.model import (
    FORMAT,
    AuditReport,
    AuditSummary,
    Budget,
    BudgetSpent,
    Dossier,
    Effect,
    Observation,
    ObservedOperation,
    ServiceEffect,
)
from toolvet.audit.dossier.store import DossierStore

__all__ = [
    "FORMAT",
    "AuditReport",
    "AuditSummary",
    "Budget",
    "BudgetSpent",
    "Dossier",
    "DossierStore",
    "Effect",
    "Observation",
    "ObservedOperation",
    "ServiceEffect",
]
