"""Ask for consent before using a server from a host's file that toolvet discovered and the user did not name.

Consent is needed to run a command, or to send the user's variables to another machine: cloning a repository and typing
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
from toolvet.config.server import Server
from toolvet.config.variables import references
from toolvet.errors import UsageError
from toolvet.files import state_folder, write_atomically
from toolvet.text import visible

FORMAT = 1
_LOOPBACK = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?(/|$)")


def require_consent(config: Config, names: Iterable[str]) -> None:
    """Raise `UsageError` unless the user consents to these servers. Call it before they run outside a sandbox."""
    if not config.discovered:
        return
    servers = {name: config.server(name) for name in names}
    unseen = {
        name: each for name, each in servers.items() if _needs_consent(each) and not _record(config, each).exists()
    }
    if not unseen:
        return
    listed = "\n".join(_described(name, server) for name, server in unseen.items())
    _ask(f"These servers were found in this project's files, and would run with your rights:\n{listed}")
    for name, server in unseen.items():
        record = {"format": FORMAT, "folder": str(config.folder), "server": name}
        write_atomically(_record(config, server), msgspec.json.encode(record), private=True)


def _needs_consent(server: Server) -> bool:
    return bool(server.command or (_variables_sent(server) and not _LOOPBACK.match(server.url or "")))


def _variables_sent(server: Server) -> list[str]:
    sent = msgspec.json.encode([server.url, server.headers, server.auth]).decode()
    return sorted({reference.name for reference in references(sent)})


def _ask(question: str) -> None:
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        raise UsageError(
            f"there is no terminal to ask for consent. {question}\n"
            "To agree, name the file with -c FILE, import it in a toolvet.yaml (`toolvet init`), "
            "or run this once in a terminal."
        )
    print(f"{question}\nRun them, now and from now on? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise UsageError("nothing was run. `toolvet audit` runs a server in a sandbox instead.")


def _record(config: Config, server: Server) -> Path:
    """Return the path of the file that records consent. The path changes whenever the server's entry does."""
    from hashlib import sha256

    agreed = [str(config.folder), server.command, server.args, server.cwd, server.env, server.env_file]
    agreed += [server.url, *_variables_sent(server)]
    return state_folder() / "consent" / f"{sha256(msgspec.json.encode(agreed, order='sorted')).hexdigest()}.json"


def _described(name: str, server: Server) -> str:
    """Describe a server for the consent prompt, with its whole command and its environment.

    The environment is shown because variables such as NODE_OPTIONS run code too. A secret is masked only if it is one
    plain word. Otherwise a script could pose as a secret, and the user would not see it.
    """
    words = [*(f"{key}={value}" for key, value in server.env.items()), server.command or server.url or "", *server.args]
    typed = {secret for secret in secrets.of_arguments(words) if secret.replace("-", "").replace("_", "").isalnum()}
    line = secrets.hidden(shlex.join(words), typed).replace("$${", "${")
    notes = [f"{server.origin.file}, line {server.origin.line}"] if server.origin else []
    notes += [f"in {server.cwd}"] * (server.cwd != ".") + [f"with {server.env_file}"] * bool(server.env_file)
    notes += [f"is sent your {name}" for name in _variables_sent(server)]
    return visible(f"  {name}: {line}   ({'; '.join(notes)})").replace("\n", "\\n")
