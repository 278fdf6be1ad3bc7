"""Open a trace with the masking, rotation and retention that the configuration asks for."""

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
    return Trace.to_file(
        path,
        command=command,
        seed=seed,
        versions={"config": _config_digest(config)} | (versions or {}),
        masker=build_masker(config),
        rotate_bytes=int(config.trace.rotate_mb * 2**20),
        keep_days=config.trace.keep_days,
    )


def _config_digest(config: Config) -> str | None:
    from hashlib import sha256

    files = dict.fromkeys(path for path in (config.path, *config.sources) if path and path.is_file())
    return sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16] if files else None
