"""What an audit found, kept so that a person can decide on it later."""

from toolvet.dossier.model import FORMAT, Budget, Dossier, Effect, Needs, Observation, Spent
from toolvet.dossier.store import Dossiers

__all__ = ["FORMAT", "Budget", "Dossier", "Dossiers", "Effect", "Needs", "Observation", "Spent"]
