"""Distinguish the keys of an object that are data (ids, dates, paths) from field names that a programmer chose."""

import re
from functools import lru_cache

from toolvet.core.wire import Json

_DATA_KEY = re.compile(
    r"""^[-+#$]?\d                      # numbers, dates, versions
      | [-_:.\s]\d+$ | \d\d$ | \d{4}    # case_42, user17, A1042x
      | \d\D+\d                         # random tokens
      | ^[0-9a-f]{8,}$ | ^(?=.*\d)[0-9a-f]{6,}$
      | ^\.{0,2}/ | \\ | :// | \w@\w    # paths and addresses
      | \w\.(?:txt|md|json|ya?ml|toml|csv|py|[jt]sx?|go|rs|html?|pdf|png|jpe?g|docx|xlsx|log|com|org|net|io)$
      | ^[^/.]+/[^/]""",
    re.VERBOSE | re.IGNORECASE,
)
_TECHNICAL_TERM = re.compile(
    r"(?<!\.)(?:sha|md|crc|base|utf|iso|rfc|u?int|float|ipv|e2e|i18n|l10n|a11y|k8s|x509|s3|ec2)[-_]?\d*"
    r"|(?<![a-z0-9])p[579]\d",
    re.IGNORECASE,
)
_GROUPED_BY_NAME = re.compile(r"(?:^|_)(?:by|per)(?:_[a-z]|[A-Z])|[a-z](?:By|Per)[A-Z]")


def find_data_keys(members: Json, name: str = "") -> set[str]:
    """Return the keys that look like data. The object's own `name` may mark it as a map, as `count_by_owner` does."""
    found = {key for key, value in members.items() if _looks_like_data(key) or _is_id_of_entry(key, value)}
    numbered = len(members) > 1 and len({key.rstrip("0123456789") for key in members}) == 1
    same_type = len({type(value) for value in members.values()}) == 1
    return (
        set(members)
        if same_type and (numbered or _GROUPED_BY_NAME.search(name) or len(found) * 2 > len(members))
        else found
    )


@lru_cache(4096)
def _looks_like_data(key: str) -> bool:
    return _DATA_KEY.search(_TECHNICAL_TERM.sub("x", key)) is not None


def _is_id_of_entry(key: str, entry: object) -> bool:
    return isinstance(entry, dict) and any(key == entry.get(name) for name in ("id", "name", "key", "slug", "username"))
