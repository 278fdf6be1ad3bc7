"""The access that an audit saw a server use, which is all that it gets when it is confined."""

from msgspec import Struct, field

from toolvet.servers.request_grants import RequestGrants


class ResourceNeeds(Struct, frozen=True, kw_only=True):
    """The resources that the server used during its audit. It leaves out whatever a finding objects to."""

    workspace: str | None = None
    """The user's folder, on a copy of which the server ran. None if toolvet supplied the workspace."""
    read: tuple[str, ...] = ()
    """The paths that the configuration allowed the server to read."""
    write: tuple[str, ...] = ()
    """The workspace and the data paths that the server's command names, each only if it was written to."""
    own_data: tuple[str, ...] = field(default=(), name="fleeting")
    """The files that the server wrote in its home or beside its code. When it is confined, it keeps them."""
    uses_folders: bool = True
    """False if all of its tools ran and none touched a file, or if the user said so. It then gets no workspace."""
    writable: tuple[str, ...] = ()
    """The further folders that the configuration allows the server to change."""
    programs: tuple[str, ...] = ()
    """The absolute paths of the programs that the server started, without its own command."""
    hosts: tuple[str, ...] = ()
    """The hosts of its own service and those that its configuration names, as `host` or `host:port`."""
    hosts_from_arguments: bool = False
    """Whether some tool contacted a host that its arguments named."""
    secrets: tuple[str, ...] = ()
    """The names of the variables that hold the server's own credentials."""
    requests: RequestGrants | None = None
    """What the server may send to its hosts. If None, it may send them anything, and it gets its real secrets."""
