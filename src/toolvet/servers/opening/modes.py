"""The rule that decides how a server runs. It depends on the purpose, the configuration and the user's approval."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from toolvet.config import Config
from toolvet.core.errors import IncompleteError, UsageError
from toolvet.core.wire import Endpoint
from toolvet.servers.live_access import LiveAccess
from toolvet.servers.needs import ResourceNeeds
from toolvet.servers.request_grants import RequestOversight

if TYPE_CHECKING:
    from toolvet.servers.pinning.model import CodePin


class Purpose(StrEnum):
    """Why a server is opened."""

    INSPECT = "inspect"
    """The user makes the calls: from the command line, the page or the Python API."""
    CHECK = "check"
    """`lock`, `check` or `watch` makes the user's probes."""
    TRIAL = "trial"
    """An agent under test makes the calls."""
    AUDIT = "audit"
    """A local server gets calls that toolvet invents. A remote one gets only the user's probes."""
    EXPLORE = "explore"
    """All calls are toolvet's inventions, so the server must be one that can run in the sandbox."""
    SERVE = "serve"
    """The server does real work, so whatever it writes must last."""


class RunMode(StrEnum):
    """How a server runs."""

    BARE = "bare"
    """With the user's own rights, or at a URL."""
    OBSERVED = "observed"
    """In the sandbox, on files that are thrown away afterwards."""
    CONFINED = "confined"
    """On the real files, with only the access that the user approved."""
    REPLAYED = "replayed"
    """Not at all: a recording answers in its place."""


class ApprovedAccess(Struct, frozen=True, kw_only=True):
    """What the user approved for a server that does real work."""

    package: str
    """The package, command or URL that was approved, with its version. Any other is refused."""
    needs: ResourceNeeds
    code: "CodePin | None" = None
    unconfined: bool = False
    oversight: RequestOversight | None = None
    """Is given if the approval holds the server to its requests."""
    notify: Callable[[str, str], None] = lambda *_: None
    """Gets a topic and a message for each thing that confinement refuses."""
    while_protecting: Callable[[Sequence[Path]], AbstractContextManager[object]] = nullcontext
    """Is entered while the server runs, with those of toolvet's own files that lie in its writable folders."""


class OpenOptions(Struct, frozen=True, kw_only=True):
    """What the caller of `open_server` knows beyond the configuration."""

    variant: str | None = None
    sandbox: bool | None = None
    """The user's `--sandbox` or `--no-sandbox`. It counts only when the purpose is to inspect."""
    seed: int = 0
    workspace: Path | None = None
    """What `${workspace}` means, if not the configured folder. A trial shares this folder with its servers."""
    replay: Callable[[], Endpoint] | None = None
    """Makes an endpoint that plays a recording of the server."""
    approved: ApprovedAccess | None = None
    live_writes: bool = False
    """Whether calls that toolvet invents may change the real services under `sandbox.hosts`."""


def choose_live_access(purpose: Purpose, options: OpenOptions) -> LiveAccess:
    """Return what an observed server may send to real services. By default, toolvet's own calls only read."""
    if purpose in (Purpose.AUDIT, Purpose.EXPLORE):
        return LiveAccess.EVERYTHING if options.live_writes else LiveAccess.READS
    return LiveAccess.UNREAD


def choose_mode(config: Config, name: str, purpose: Purpose, options: OpenOptions) -> RunMode:
    """Return how the server must run. Raises an error if it must be observed and is remote."""
    if options.replay:
        return RunMode.REPLAYED
    server = config.server(name)
    asked = options.sandbox if purpose is Purpose.INSPECT else None
    if server.command is None:
        if asked:
            raise UsageError(f'server "{name}" is reached at a URL, so it cannot run in the sandbox.')
        if purpose is Purpose.EXPLORE:
            raise IncompleteError("this server is remote, and calls that toolvet invents are made only in the sandbox.")
        return RunMode.BARE
    if purpose is Purpose.SERVE:
        return RunMode.CONFINED if options.approved and not options.approved.unconfined else RunMode.BARE
    if purpose in (Purpose.AUDIT, Purpose.EXPLORE):
        return RunMode.OBSERVED
    return RunMode.OBSERVED if (server.sandbox is not None if asked is None else asked) else RunMode.BARE
