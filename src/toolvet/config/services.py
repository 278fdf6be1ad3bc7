"""The `services` section of a server, which describes the APIs and databases that the server uses."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from toolvet.config.section import Section

_LOOPBACK_NAMES = ("localhost", "127.0.0.1")


class ServiceSettings(Section):
    """What the user knows about one service. Files are relative to the configuration's folder."""

    openapi: str | None = None
    """An OpenAPI file, from which the stand-in answers."""
    replies: str | None = None
    """A recording of the service's replies, from which the stand-in answers."""
    record: str | None = None
    """A file to which the proxy adds the confined server's real traffic, masked, for use as `replies`."""
    seed: str | None = None
    """A file that fills the stand-in database."""
    reads: tuple[str, ...] = ()
    """Undecided operations that the user vouches only read, such as `POST /v1/quote`."""


def find_service(services: Mapping[str, ServiceSettings], host: str, port: int) -> ServiceSettings:
    """Return the settings for a host and port. An entry with the port wins, and then one without a wildcard."""
    names = _LOOPBACK_NAMES if host in _LOOPBACK_NAMES else (host.lower(),)
    addresses = [*(f"{name}:{port}" for name in names), *names]
    matching = [key for key in services if any(fnmatchcase(address, key.lower()) for address in addresses)]
    return services[min(matching, key=lambda key: (":" not in key, "*" in key))] if matching else ServiceSettings()
