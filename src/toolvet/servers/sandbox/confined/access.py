"""The description of what a confined program may use."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from toolvet.config.sandbox import SandboxLimits
from toolvet.core.trace.sensor_events import SensorEvent
from toolvet.servers.pinning.model import CodePin

if TYPE_CHECKING:
    from toolvet.servers.sandbox.confined.requests.gate import RequestGate


@dataclass(frozen=True, kw_only=True)
class Confinement:
    """What a confined program may read, write, start and reach."""

    workspace: Path
    """The working folder."""
    has_workspace: bool = True
    """If false, the working folder is there only in name: it cannot be listed or written to."""
    read: Sequence[Path] = ()
    write: Sequence[Path] = ()
    protected: Sequence[Path] = ()
    """Paths that stay read-only although they are inside a writable folder."""
    while_protecting: Callable[[Sequence[Path]], AbstractContextManager[object]] = nullcontext
    """Gets the `protected` paths that lie in writable folders, if any do, and is entered while the program runs."""
    sockets: Sequence[Path] = ()
    allow_named_paths: bool = True
    """Whether the program may write to the files and folders that its command names."""
    data_folder: Path | None = None
    """Where the program's own data is kept between its runs. If None, that data is thrown away."""
    own_data: Sequence[Path] = ()
    """The paths in the program's home or beside its code that it is known to write to."""
    programs: Sequence[str] | None = None
    """The programs that it may start besides its own command.

    None allows all of the system's programs. The program then has no supervisor, so refusals are not reported.
    """
    runtimes: Sequence[Sequence[str]] = ()
    """Further commands whose interpreters and packages must be visible in the sandbox."""
    withheld_values: Collection[str] = ()
    """A variable that holds one of these values is left out, unless `secrets` names it."""
    secrets: Sequence[str] = ()
    hosts: Sequence[str] = ()
    gate: "RequestGate | None" = None
    """Decides each HTTP request to the `hosts`. If None, connections to them pass unread, and no key is held back."""
    key_files: Sequence[Path] = ()
    """Files in which the user may have written a key. One that holds a key which is held back is hidden."""
    code: CodePin | None = None
    """The packages or the image to run. If None, a launcher's latest download runs."""
    image_archive: Path | None = None
    url: str | None = None
    """The URL at which the program serves HTTP, if it does."""
    on_event: Callable[[SensorEvent], None] | None = None
    """Gets what the system call sensor sees. It works only if `programs` is None, because a process has one tracer."""
    limits: SandboxLimits = field(default_factory=SandboxLimits)
