"""Dossiers: the saved results of audits, which a person can review and approve later."""

from toolvet.dossier.model import FORMAT, Budget, Dossier, Effect, Needs, Observation, Spent
from toolvet.dossier.store import Dossiers

__all__ = ["FORMAT", "Budget", "Dossier", "Dossiers", "Effect", "Needs", "Observation", "Spent"]
