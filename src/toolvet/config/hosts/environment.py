"""Tell users that a server gets fewer of their environment variables from toolvet than from some hosts."""

import os
import re
from collections.abc import Mapping

from toolvet.config.server import ServerConfig
from toolvet.core.process import INHERITED_VARIABLES

_COMMONLY_NEEDED = re.compile(
    r"(AWS|AZURE|GOOGLE|CLOUDSDK|DOCKER)_\w+|KUBECONFIG|SSH_AUTH_SOCK|JAVA_HOME|(HTTPS?|NO|ALL)_PROXY"
    r"|NODE_EXTRA_CA_CERTS|SSL_CERT_(FILE|DIR)|REQUESTS_CA_BUNDLE",
    re.IGNORECASE,
)


def environment_note(servers: Mapping[str, ServerConfig]) -> str | None:
    """Return the note for these servers, or None if toolvet starts none of them. It names variables, never values."""
    local = [server for server in servers.values() if server.command]
    if not local:
        return None
    lost = sorted(
        name
        for name in os.environ
        if _COMMONLY_NEEDED.fullmatch(name) and any(name not in server.env for server in local)
    )
    example = lost[0] if lost else "AWS_PROFILE"
    return (
        "Some hosts, such as Claude Code, pass your whole environment to a server. toolvet passes only "
        f"{', '.join(sorted(INHERITED_VARIABLES))}{', and so not your ' + ', '.join(lost) if lost else ''}. "
        f'If a server needs another variable, add it in toolvet.yaml: env: {{{example}: "${{{example}}}"}}'
    )
