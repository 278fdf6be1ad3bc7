"""The `trace` section, which says what traces mask and how long they are kept."""

from toolvet.config.section import Section


class TraceSettings(Section):
    mask_fields: tuple[str, ...] = ()
    """Names of JSON members whose values are masked, at any depth."""
    hash_content: bool = False
    """Keep only keyed hashes of arguments and results."""
    rotate_mb: float = 256
    keep_days: float | None = None
