"""Write an approval or a revocation into the project as a signed decision."""

import os
import subprocess
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec import structs, to_builtins

from toolvet.audit.dossier import Observation
from toolvet.config import Config, known_secrets
from toolvet.config.editing import require_config_path
from toolvet.config.policy import Policy
from toolvet.contract.placeholders import build_placeholder_filter
from toolvet.core.errors import UsageError
from toolvet.core.process import login_name
from toolvet.core.trace import Masker
from toolvet.core.wire import Json
from toolvet.proxy.edits.review import EditReview
from toolvet.proxy.policy.call import digest_of
from toolvet.proxy.policy.pins import Pins, locked_servers
from toolvet.proxy.policy.state import PolicyState
from toolvet.proxy.policy.state.dossier_approvals import DossierApproval
from toolvet.proxy.sharing import conditions, receiving
from toolvet.proxy.sharing.access import from_portable, to_portable
from toolvet.proxy.sharing.decision_file import (
    FORMAT,
    SignedApproval,
    SignedDecision,
    SignedRevocation,
    without_defaults,
    write_signed_file,
)
from toolvet.proxy.sharing.trust import checkout_key, read_trust, series_key
from toolvet.servers.needs import ResourceNeeds


def sign_approval(config: Config, state: PolicyState, approval: DossierApproval, key_file: Path) -> Path:
    """Sign the user's own approval for the entry, the policy and the lock of `config`. Return the file to commit."""
    server, masker = approval.server, Masker(known_secrets(config))
    if edits := EditReview(config).review(config).unconfirmed:
        raise UsageError(
            f"a confined server may have edited the configuration: {'; '.join(edits)}. "
            "If the edit is yours, run `toolvet policy confirm`, and sign again."
        )
    access = to_portable(config, server, approval.needs, approval.code)
    if _folders_of(from_portable(config, server, access, approval.code)) != _folders_of(approval.needs):
        raise UsageError(f'the folders of "{server}" have changed since you approved it. Approve it again.')
    pins = Pins(config, server, masker, locked_servers(config).get(server), approval).approved
    assert pins
    portable = build_placeholder_filter(config, None, masker)
    decision = SignedApproval(
        **_common_fields(config, server, approval),
        dossier_digest=approval.digest,
        server_info={key: approval.server_info[key] for key in ("name", "version") if key in approval.server_info},
        instructions=pins.instructions,
        tools=pins.tools,
        observed={tool: portable(_enforced_part(seen)) for tool, seen in approval.observed.items()},
        access=without_defaults(access),
        entry=conditions.entry_digests(config, server),
        policy=conditions.policy_for_server(config.policy or Policy(), server),
        lock=conditions.lock_limits(config, server),
        code=approval.code,
    )
    path = _write(config, decision, key_file)
    key_path = os.fsencode(key_file.absolute())
    state.dossier_approvals.put(structs.replace(approval, signed_with=key_path, series=decision.series))
    return path


def sign_revocation(config: Config, state: PolicyState, server: str, key_file: Path) -> Path:
    """Sign that a server's approval is withdrawn, after the user has revoked it here. Return the file to commit."""
    revoked = state.dossier_approvals.get(server)
    path = _write(config, SignedRevocation(**_common_fields(config, server, revoked)), key_file)
    if revoked:
        state.dossier_approvals.put(revoked)  # It now follows the signed decision, which would otherwise supersede it.
    return path


def _write(config: Config, decision: SignedApproval | SignedRevocation, key_file: Path) -> Path:
    path = config.signed_approval_path(decision.server)
    if path.parent.is_symlink():
        raise UsageError(f"{path.parent} is a link. Remove it, so that the file is written into the project.")
    write_signed_file(path, decision, key_file)
    receiving.remember(config, decision)
    return path


def _common_fields(config: Config, server: str, approval: DossierApproval | None) -> dict[str, Any]:
    project, previous = _identify_project(config), receiving.read_unchecked(config, server)
    series = _choose_series(config, server, approval, previous, project)
    now, seen = time.time(), read_trust().newest_seen
    earlier = [seen.get(key, 0) for key in (checkout_key(config, server), series_key(series))]
    if previous and previous.at.timestamp() < now + receiving.MAX_CLOCK_ERROR_S:
        earlier.append(previous.at.timestamp())
    subject = approval or previous
    return {
        "format": FORMAT,
        "server": server,
        "by": login_name(),
        "at": datetime.fromtimestamp(max(now, max(earlier) + 0.001), UTC),  # It is the newest, whatever the clocks say.
        "series": series,
        "replaces": previous and (previous.replaces if previous.series == series else previous.series),
        "project": project,
        "dossier": subject.dossier if subject else "",
        "package": subject.package if subject else "",
    }


def _choose_series(
    config: Config, server: str, approval: DossierApproval | None, previous: SignedDecision | None, project: str | None
) -> str:
    """Continue the series that the signer knows, or else the file's, which anyone who can commit may have replaced."""
    known = read_trust().series.get(checkout_key(config, server)) or (approval and approval.series)
    if previous is None or (known and known not in (previous.series, previous.replaces)):
        return known or os.urandom(16).hex()
    # A project that began as a copy of another must not continue the other's series, and so outdate its approvals.
    is_copy = None not in (previous.project, project) and previous.project != project
    return os.urandom(16).hex() if is_copy else previous.series


def _identify_project(config: Config) -> str | None:
    def git(*words: str) -> str:
        return subprocess.run(["git", *words], cwd=config.folder, capture_output=True, check=True).stdout.hex()

    name = require_config_path(config).stem
    with suppress(OSError, subprocess.CalledProcessError):
        if git("rev-parse", "--is-shallow-repository") == b"false\n".hex():
            first_commit = git("rev-list", "--max-parents=0", "--first-parent", "HEAD")
            return digest_of([first_commit, git("rev-parse", "--show-prefix"), name])[:32]
    return None


def _folders_of(needs: ResourceNeeds) -> object:
    return needs.workspace, needs.read, needs.writable


def _enforced_part(observation: Observation) -> Json:
    """Leave out what only an audit's report shows, such as the names of the files that a tool changed."""
    part = without_defaults(structs.replace(observation, calls=0, obstacle=None, declared={}, activity=()))
    return {key: to_builtins(value) for key, value in part.items() if key not in ("server", "tool")}
