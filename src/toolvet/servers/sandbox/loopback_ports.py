"""Find the loopback ports at which a server's command expects a service, such as `API_URL=http://localhost:8080`.

toolvet cannot listen on every loopback port, because the server may want one for itself.
"""

import re

from toolvet.core.process import Command

_LOOPBACK_ADDRESS = re.compile(r"(?<![\w.-])(?:localhost|127\.0\.0\.1):(\d{2,5})\b", re.IGNORECASE)
_OWN_ADDRESS = re.compile(r"redirect|callback|listen|bind|public|origin|inspect", re.IGNORECASE)
_OWN_PORT = re.compile(r"(?:--port|\bPORT)[= ](\d+)")


def service_ports(command: Command) -> set[int]:
    """Return the loopback ports that the command names, except those that it seems to name as the server's own."""
    arguments = [
        f"{flag} {word}" if flag.startswith("-") and "=" not in flag else word
        for flag, word in zip(command.argv, command.argv[1:], strict=False)
    ]
    settings = [*arguments, *(f"{name}={value}" for name, value in command.env.items())]
    named = {port for text in settings for port in _LOOPBACK_ADDRESS.findall(text)}
    own = {port for text in settings if _OWN_ADDRESS.search(text) for port in _LOOPBACK_ADDRESS.findall(text)}
    own |= {port for text in settings for port in _OWN_PORT.findall(text)}
    return {int(port) for port in named - own if 0 < int(port) < 65536}
