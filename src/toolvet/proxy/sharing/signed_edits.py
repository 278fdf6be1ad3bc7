"""Spare the user from confirming an edit that a trusted signature covers, such as an upgrade that they pulled.

An edit waits for confirmation because a confined server could have made it, and a server cannot sign.
"""

from toolvet.config import Config
from toolvet.config.policy import Policy
from toolvet.proxy.edits.review import EditReview
from toolvet.proxy.policy.state import PolicyState
from toolvet.proxy.sharing.conditions import policy_for_server


def confirm_signed_edits(config: Config, review: EditReview) -> None:
    with PolicyState.of(config) as state:
        servers = [each.server for each in state.dossier_approvals.all() if each.is_signed and not each.revoked]
    rules = [rule for server in servers for rule in policy_for_server(config.policy or Policy(), server).rules]
    review.confirm_vouched(config, servers, rules)
