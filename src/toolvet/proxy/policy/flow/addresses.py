"""Find the e-mail addresses in a text, and parse a list of recipients."""

import re
from contextlib import suppress

_MAX_LIST_CHARACTERS = 10_000
_DOMAIN = r"[^\W_]++(?>(?:(?:\.|-++)[^\W_]++)*)"
# RFC 5322 also allows = / | ? in a local part, but in running text they nearly always stand before an address.
_LOCAL = r"\w.+'\u2019&#$%!*^~-"
ADDRESS = re.compile(rf"(?<![{_LOCAL}])[{_LOCAL}]{{1,128}}+@{_DOMAIN}")
_PLAIN_ADDRESS = re.compile(rf"[\w.+'&-]+@{_DOMAIN}")


def addresses_in(text: str) -> set[str]:
    """Return each whole address in running text, in lower case, without the quotes or emphasis around it."""
    found = set()
    for match in ADDRESS.finditer(text) if "@" in text else ():
        is_emphasized = text.startswith("_", match.end())
        found.add(match[0].lstrip("'*~._" if is_emphasized else "'*~.").lower())
    return found


def parse_recipients(text: str) -> list[str] | None:
    """Return the addresses of a header such as `Bob <bob@a.example>, ann@a.example`, in lower case.

    Returns None if the text is anything else, or if a server with a simpler parser could find another address in it.
    """
    if _PLAIN_ADDRESS.fullmatch(text):
        return [text.lower()]
    if "@" not in text or len(text) > _MAX_LIST_CHARACTERS or not text.isprintable():
        return None
    from email.errors import HeaderParseError
    from email.policy import default

    # The parser reports most faults as defects, and raises these on some malformed text.
    with suppress(HeaderParseError, ValueError, IndexError, AttributeError, TypeError, RecursionError):
        header = default.header_factory("to", text.replace(";", ",").strip(", "))
        addresses = [address.addr_spec for address in header.addresses]
        repeated_as_name = sum(address.display_name == address.addr_spec for address in header.addresses)
        is_plain = all(_PLAIN_ADDRESS.fullmatch(address) and address in text for address in addresses)
        if is_plain and not _has_errors(header.defects) and text.count("@") == len(addresses) + repeated_as_name:
            return [address.lower() for address in addresses]
    return None


def _has_errors(defects: tuple[Exception, ...]) -> bool:
    """Whether the parser found more than obsolete syntax, such as the unquoted dot in `J. Doe <j@a.example>`."""
    from email.errors import ObsoleteHeaderDefect

    return not all(isinstance(defect, ObsoleteHeaderDefect) for defect in defects)
