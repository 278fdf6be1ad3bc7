"""Build the command line that reproduces a finding."""

import shlex

from toolvet.config import secrets
from toolvet.config.model import Config
from toolvet.config.source import display_path


def command_line(config: Config, *words: str) -> str:
    """Return `toolvet WORDS` followed by the options that select this configuration, with secrets masked."""
    if config.path:
        is_default = config.discovered or display_path(config.path) == "toolvet.yaml"
        return shlex.join(["toolvet", *words, *(() if is_default else ("-c", display_path(config.path)))])
    server_options: list[str] = []
    secret_values: set[str] = set()
    for server in config.servers.values():
        for option, separator, settings in (("--header", ": ", server.headers), ("--env", "=", server.env)):
            for name, value in settings.items():
                server_options += [option, f"{name}{separator}{value}"]
                secret_values.update(secrets.find_in_setting(name, value))
        server_options += ["--url", server.url] if server.url else []
        server_options += ["--protocol", server.protocol] if server.protocol else []
        server_options += ["--", server.command, *server.args] if server.command else []
    secret_values.update(secrets.find_in_arguments(server_options))
    return shlex.join(
        ["toolvet", *words, *(secrets.mask(word, secret_values).replace("$${", "${") for word in server_options)]
    )
