"""Check the signed decision that a project holds about a server. Each error tells the user what to do."""

import os
import time
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from toolvet.audit.dossier import Observation
from toolvet.config import Config
from toolvet.config.reproduce import command_line
from toolvet.core.errors import UsageError
from toolvet.core.text import format_utc, one_line
from toolvet.proxy.policy.state.dossier_approvals import DeclarationPins, DossierApproval
from toolvet.proxy.sharing.access import from_portable
from toolvet.proxy.sharing.conditions import find_broken_condition
from toolvet.proxy.sharing.decision_file import SignedApproval, SignedRevocation, read_signed_file
from toolvet.proxy.sharing.trust import checkout_key, editing_trust, read_trust, series_key
from toolvet.servers.needs import ResourceNeeds

MAX_CLOCK_ERROR_S = 24 * 3600
"""A decision that is dated further ahead is refused. It would make every honest one look old."""


class TrustedDecision(NamedTuple):
    """The newest decision that this user has seen, signed with a key that they trust."""

    decision: SignedApproval | SignedRevocation
    signer: str
    """The name under which the user trusts the key."""

    @property
    def time(self) -> float:
        return self.decision.at.timestamp()

    @property
    def revokes(self) -> bool:
        return isinstance(self.decision, SignedRevocation)

    def as_approval(self, config: Config) -> DossierApproval:
        """Return the approval for this machine. Raises `UsageError` if there is none, or its conditions fail."""
        signed, server = self.decision, self.decision.server
        if isinstance(signed, SignedRevocation):
            raise UsageError(f"the approval of its server was revoked by {self.signer} at {format_utc(signed.at)}")
        try:
            if broken := find_broken_condition(config, signed):
                raise UsageError(f"{broken}. Undo that change, or ask {self.signer} to sign it")
            observed = {
                tool: msgspec.convert(seen | {"server": server, "tool": tool}, Observation)
                for tool, seen in signed.observed.items()
            }
            needs = from_portable(config, server, msgspec.convert(signed.access, ResourceNeeds), signed.code)
        except msgspec.ValidationError as error:
            raise UsageError(f"{_name(config, server)} needs a newer toolvet: {error}") from None
        except UsageError as error:
            raise UsageError(f"{_name(config, server)} does not hold: {error}") from None
        return DossierApproval(
            server=server,
            dossier=signed.dossier,
            digest=signed.dossier_digest,
            approved=self.time,
            by=self.signer,
            is_signed=True,
            package=signed.package,
            server_info=signed.server_info,
            pins=DeclarationPins(signed.tools, signed.instructions),
            observed=observed,
            needs=needs,
            code=signed.code,
        )


def receive(config: Config, server: str) -> TrustedDecision:
    """Read the project's signed decision, and remember its time. Raises `UsageError` unless it can be trusted."""
    path, name, trust = config.signed_approval_path(server), _name(config, server), read_trust()
    forget = f"If you know why, run `{command_line(config, 'trust', 'forget', server)}`"
    if not os.path.lexists(path):
        raise UsageError(f"{name} is gone. Restore it from git. {forget}")
    try:
        file = read_signed_file(path)
        if (key := trust.keys.get(file.key.fingerprint)) is None:
            raise UsageError(
                f"{name} was signed with the key {file.key.fingerprint}, which you do not trust. Get the public key "
                "from its owner and run `toolvet trust add PUBLIC_KEY_FILE`, or audit and approve the server yourself"
            )
        trusted = TrustedDecision(file.parse(), key.name)
        if trusted.decision.server != server:
            raise ValueError(f'it is about the server "{one_line(trusted.decision.server)}"')
    except ValueError as error:
        raise UsageError(f"{name} cannot be used: {error}. Restore it from git, or have it signed again") from None
    if trusted.time > time.time() + MAX_CLOCK_ERROR_S:
        raise UsageError(f"{name} is dated {format_utc(trusted.decision.at)}. Check this clock, and its signer's")
    keys = checkout_key(config, server), series_key(trusted.decision.series)
    known_series = trust.series.get(keys[0], trusted.decision.series)
    if not trusted.revokes and known_series not in (trusted.decision.series, trusted.decision.replaces):
        raise UsageError(f"{name} does not continue this project's approvals, and may be another project's. {forget}")
    if (newest := max(trust.newest_seen.get(each, 0) for each in keys)) > trusted.time:
        raise UsageError(
            f"{name} is older than a decision of {format_utc(datetime.fromtimestamp(newest, UTC))} that you have "
            f"seen. Pull or merge the newer one. {forget}"
        )
    if any(trust.newest_seen.get(each) != trusted.time for each in keys):
        remember(config, trusted.decision)
    return trusted


def remember(config: Config, decision: SignedApproval | SignedRevocation) -> None:
    """Record that this user has seen a decision, so that no older one holds again in any of their clones."""
    checkout = checkout_key(config, decision.server)
    with editing_trust() as trust:
        for key in checkout, series_key(decision.series):
            trust.newest_seen[key] = max(trust.newest_seen.get(key, 0), decision.at.timestamp())
        if isinstance(decision, SignedApproval) or checkout not in trust.series:
            trust.series[checkout] = decision.series


def forget(config: Config, server: str) -> bool:
    """Forget which decisions about a server were seen. Return whether there were any."""
    keys = [checkout_key(config, server)]
    if decision := read_unchecked(config, server):
        keys.append(series_key(decision.series))
    with editing_trust() as trust:
        trust.series.pop(keys[0], None)
        return any([trust.newest_seen.pop(key, None) for key in keys])  # noqa: C419 (each must be removed)


def read_unchecked(config: Config, server: str) -> SignedApproval | SignedRevocation | None:
    """Return the project's decision whoever signed it, or None if it has none that can be read."""
    try:
        return read_signed_file(config.signed_approval_path(server)).parse()
    except (ValueError, UsageError):
        return None


def _name(config: Config, server: str) -> str:
    return f"the signed approval {config.signed_approval_path(server).relative_to(config.folder)}"
