"""Build the command line that reproduces a finding."""

import shlex

from toolvet.config import secrets
from toolvet.config.model import Config
from toolvet.config.source import shown_path


def command_line(config: Config, *words: str) -> str:
    """Return `toolvet WORDS` followed by the options that select this configuration, with secrets masked."""
    if config.path:
        found_unaided = config.discovered or shown_path(config.path) == "toolvet.yaml"
        return shlex.join(["toolvet", *words, *(() if found_unaided else ("-c", shown_path(config.path)))])
    naming: list[str] = []
    hidden: set[str] = set()
    for server in config.servers.values():
        for option, separator, settings in (("--header", ": ", server.headers), ("--env", "=", server.env)):
            for name, value in settings.items():
                naming += [option, f"{name}{separator}{value}"]
                hidden.update(secrets.of_setting(name, value))
        naming += ["--url", server.url] if server.url else []
        naming += ["--protocol", server.protocol] if server.protocol else []
        naming += ["--", server.command, *server.args] if server.command else []
    hidden.update(secrets.of_arguments(naming))
    return shlex.join(["toolvet", *words, *(secrets.hidden(word, hidden).replace("$${", "${") for word in naming)])
