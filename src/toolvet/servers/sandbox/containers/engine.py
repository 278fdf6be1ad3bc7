"""Ask the user's container engine for an image. The engine never runs one for toolvet."""

import json
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from toolvet.core.errors import IncompleteError
from toolvet.core.text import one_line


class EngineImage(NamedTuple):
    id: str
    source: str | None
    """The reference, of the form `NAME@DIGEST`, under which a registry offers it. None if it was built here."""


class Engine:
    """The `docker` or `podman` on the user's own PATH. It runs in no sandbox, so a project must not choose it."""

    def __init__(self, name: str, platform: str | None) -> None:
        if (program := shutil.which(name)) is None:
            raise IncompleteError(
                f"there is no `{name}` from which to take the server's image. "
                "Install it, or name an archive of the image under `sandbox.image`."
            )
        self._program, self._platform = program, platform

    def find(self, reference: str) -> EngineImage | None:
        """Return the image if the engine has it. Raises `IncompleteError` if the engine does not answer."""
        completed = self._run("image", "inspect", "--", reference)
        if completed.returncode:
            self._require("version")
            return None
        [image, *_] = json.loads(completed.stdout)
        name = reference.partition("@")[0]
        name = name.rpartition(":")[0] if ":" in name.rpartition("/")[2] else name
        sources = sorted(image.get("RepoDigests") or (), key=lambda each: not each.partition("@")[0].endswith(name))
        return EngineImage(image["Id"], next(iter(sources), None))

    def pull(self, reference: str) -> None:
        self._require("pull", *(["--platform", self._platform] if self._platform else ()), "--", reference)

    def save(self, image: EngineImage, archive: Path) -> None:
        self._require("save", "--output", str(archive), "--", image.id)

    def _run(self, *words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run([self._program, *words], stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def _require(self, *words: str) -> None:
        if (completed := self._run(*words)).returncode:
            raise IncompleteError(
                f"`{Path(self._program).name} {words[0]}` failed: {one_line(completed.stderr, 500)}\n"
                "Mend that, or name an archive of the image under `sandbox.image`."
            )
