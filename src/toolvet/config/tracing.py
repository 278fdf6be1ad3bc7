"""Open a trace with the masking, rotation and retention that the configuration asks for, and find it again."""

import os
from contextlib import suppress
from pathlib import Path

from toolvet.config.model import Config
from toolvet.config.target import known_secrets
from toolvet.core.trace import Masker, Trace
from toolvet.core.wire import Json


def build_masker(config: Config) -> Masker:
    return Masker(known_secrets(config), fields=config.trace.mask_fields, hash_content=config.trace.hash_content)


def open_trace(
    config: Config,
    command: str,
    path: Path | None,
    *,
    seed: int | None = None,
    versions: Json | None = None,
) -> Trace:
    """Open a trace that is written to `path`, or to no file if that is None."""
    if path is None:
        return Trace(build_masker(config))
    if command != "api":  # Its traces are the recordings of tests.
        _note_trace(config, path.absolute())
    return Trace.to_file(
        path,
        command=command,
        seed=seed,
        versions={"config": _config_digest(config)} | (versions or {}),
        masker=build_masker(config),
        rotate_bytes=int(config.trace.rotate_mb * 2**20),
        keep_days=config.trace.keep_days,
    )


def find_traces(config: Config) -> list[Path]:
    """List the files in the folder of traces, and those that `--trace` wrote elsewhere, with their archives."""
    from toolvet.core.trace.file import undated_path

    found = list((config.data_folder / "traces").glob("*.jsonl"))
    for note in _notes_folder(config).glob("*"):
        with suppress(OSError, ValueError):
            named = config.folder / os.fsdecode(note.read_bytes())
            found += [path for path in named.parent.iterdir() if named in (path, undated_path(path)) and path.is_file()]
    return list(dict.fromkeys(found))


def _note_trace(config: Config, path: Path) -> None:
    """Note where a project's trace is, if that is not the usual folder. Failing to do so must not stop the command."""
    if config.path is None or path.parent == config.data_folder / "traces":
        return
    import zlib

    named = os.fsencode(path.relative_to(config.folder) if path.is_relative_to(config.folder) else path)
    with suppress(OSError):
        _notes_folder(config).mkdir(parents=True, exist_ok=True)
        (_notes_folder(config) / f"{zlib.crc32(named):08x}").write_bytes(named)


def _notes_folder(config: Config) -> Path:
    return config.data_folder / "trace-paths"


def _config_digest(config: Config) -> str | None:
    from hashlib import sha256

    files = dict.fromkeys(path for path in (config.path, *config.sources) if path and path.is_file())
    return sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16] if files else None
