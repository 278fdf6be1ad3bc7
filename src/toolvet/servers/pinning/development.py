"""Remember which servers this user is writing, and so runs whatever their code is.

The note lies in the user's state folder. Nothing in a project, and no shared approval, can make it.
"""

import os
from hashlib import sha256
from pathlib import Path

from msgspec import json

from toolvet.config import Config
from toolvet.core.files import state_folder, write_atomically


def is_in_development(config: Config, server: str) -> bool:
    return _note_path(config, server).exists()


def set_in_development(config: Config, server: str, is_developed: bool) -> None:
    if is_developed:
        note = {"format": 1, "folder": str(config.folder.resolve()), "server": server}
        write_atomically(_note_path(config, server), json.encode(note), private=True)
    else:
        _note_path(config, server).unlink(missing_ok=True)


def _note_path(config: Config, server: str) -> Path:
    identity = os.fsencode((config.path or config.folder).resolve() / server)
    return state_folder() / "development" / f"{sha256(identity).hexdigest()[:32]}.json"
