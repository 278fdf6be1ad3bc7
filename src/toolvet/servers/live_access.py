"""Decide what an observed server may send to the real services that `sandbox.hosts` names."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from toolvet.config.services import ServiceSettings


class LiveAccess(StrEnum):
    """What passes from a sandbox to a real service."""

    NOTHING = "nothing"
    """Nothing passes, and stand-ins answer everything. This is for steered inputs."""
    READS = "reads"
    """Only HTTP requests that are known to read. A stand-in answers the others, and no other protocol passes."""
    EVERYTHING = "everything"
    """Everything passes. HTTP requests are read on their way, so that their operations are known."""
    UNREAD = "unread"
    """Everything passes untouched, as it would without a sandbox. This is for the calls that the user wrote."""


@dataclass(frozen=True)
class ServiceRules:
    """How one run of a server may use its services."""

    live_access: LiveAccess = LiveAccess.READS
    services: Mapping[str, ServiceSettings] = field(default_factory=dict)
    authorities: tuple[Path, ...] = ()
    """The user's own files of certificate authorities, by which a real service is checked too."""
