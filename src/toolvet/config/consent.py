"""Ask for consent before using a server from a host's file that toolvet discovered and the user did not name.

Consent is needed to run a command, or to send the user's secrets to another machine: cloning a repository and typing
`toolvet tools` must not run its `.mcp.json` unread. The answer is stored in the private state folder, for this folder
and this exact command, so a project cannot supply it.
"""

import re
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

import msgspec

from toolvet.config import secrets
from toolvet.config.model import Config
from toolvet.config.server import ServerConfig
from toolvet.config.variables import find_references
from toolvet.core.errors import UsageError
from toolvet.core.files import state_folder, write_atomically
from toolvet.core.text import visible

FORMAT = 1
_LOOPBACK = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?(/|$)")


def require_consent(config: Config, names: Iterable[str]) -> None:
    """Raise `UsageError` unless the user consents to these servers. Call it before they run outside a sandbox."""
    pending = {name: config.server(name) for name in names if lacks_consent(config, name)}
    if not pending:
        return
    descriptions = "\n".join(_describe_server(config, name, server) for name, server in pending.items())
    _ask_consent(f"These servers were found in this project's files, and would run with your rights:\n{descriptions}")
    for name, server in pending.items():
        record = {"format": FORMAT, "folder": str(config.folder), "server": name}
        write_atomically(_consent_path(config, server), msgspec.json.encode(record), private=True)


def lacks_consent(config: Config, name: str) -> bool:
    """Whether `require_consent` would ask about this server."""
    if not config.discovered:
        return False
    server = config.server(name)
    return _needs_consent(config, server) and not _consent_path(config, server).exists()


def _needs_consent(config: Config, server: ServerConfig) -> bool:
    if server.command:
        return True
    stays_here = all(map(_LOOPBACK.match, [server.url or "", *_token_urls(server)]))
    return not stays_here and bool(_sent_variables(server) or _kept_secrets(config, server))


def _token_urls(server: ServerConfig) -> list[str]:
    client = server.auth and server.auth.client_credentials
    return [client.token_url] if client and client.token_url else []


def _kept_secrets(config: Config, server: ServerConfig) -> list[str]:
    """Return the secrets that the entry's file of originals names. Their placeholders are public, so any file can."""
    from toolvet.config.hosts.connecting import local_values, originals

    file = server.origin.file if server.origin else ""
    return [*local_values.kept_secrets([config.folder / file])] if file.endswith(originals.SUFFIX) else []


def _sent_variables(server: ServerConfig) -> list[str]:
    sent = msgspec.json.encode([server.url, server.headers, server.auth]).decode()
    return sorted({reference.name for reference in find_references(sent)})


def _ask_consent(question: str) -> None:
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        raise UsageError(
            f"there is no terminal to ask for consent. {question}\n"
            "To agree, name the file with -c FILE, import it in a toolvet.yaml (`toolvet init`), "
            "or run this once in a terminal."
        )
    print(f"{question}\nRun them, now and from now on? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise UsageError("nothing was run. `toolvet audit` runs a server in a sandbox instead.")


def _consent_path(config: Config, server: ServerConfig) -> Path:
    """Return the path of the file that records consent. The path changes whenever the server's entry does."""
    from hashlib import sha256

    consented_fields = [str(config.folder), server.command, server.args, server.cwd, server.env, server.env_file]
    consented_fields += [server.url, *_sent_variables(server), *_token_urls(server), *_kept_secrets(config, server)]
    return (
        state_folder() / "consent" / f"{sha256(msgspec.json.encode(consented_fields, order='sorted')).hexdigest()}.json"
    )


def _describe_server(config: Config, name: str, server: ServerConfig) -> str:
    """Describe a server for the consent prompt, with its whole command and its environment.

    The environment is shown because variables such as NODE_OPTIONS run code too. A secret is masked only if it is one
    plain word. Otherwise a script could pose as a secret, and the user would not see it.
    """
    words = [*(f"{key}={value}" for key, value in server.env.items()), server.command or server.url or "", *server.args]
    masked_secrets = {
        secret for secret in secrets.find_in_arguments(words) if secret.replace("-", "").replace("_", "").isalnum()
    }
    kept = _kept_secrets(config, server)
    line = secrets.mask(shlex.join(words), {*masked_secrets, *kept}).replace("$${", "${")
    notes = [f"{server.origin.file}, line {server.origin.line}"] if server.origin else []
    notes += [f"in {server.cwd}"] * (server.cwd != ".") + [f"with {server.env_file}"] * bool(server.env_file)
    notes += [f"is sent your {name}" for name in _sent_variables(server)]
    notes += ["may get a secret that toolvet keeps for you"] * bool(kept)
    notes += [f"logs in at {secrets.mask(url, kept)}" for url in _token_urls(server)]
    return visible(f"  {name}: {line}   ({'; '.join(notes)})").replace("\n", "\\n")
