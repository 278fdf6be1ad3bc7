"""Replace personal data with made-up values of the same kind, so that a scenario can be committed.

A value is recognised by the name of its field or by its form, and is then replaced wherever it occurs. Equal values get
equal replacements, so a call still matches the reply that supplied its argument.
"""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from msgspec import json

from toolvet.core.schema.shape import parse_embedded_json

_KIND_BY_FIELD = {
    "e-mail address": r"e ?mail(?: address)?|courriel|correo",
    "IP address": r"ip(?: address)?",
    "address": r"address(?: line)?|addr|street|city|town|zip(?: code)?|post(?:al)? ?code|ship to|bill to|adresse"
    r"|anschrift|stra(?:ss|ß)e|plz|rue|ville|direcci[oó]n|calle|ciudad|latitude|longitude",
    "phone number": r"(?:tele)?phone(?: number)?|mobile|tel|fax|tel[eé]fono|t[eé]l[eé]phone|telefon",
    "name": r"(?:first|last|full|given|family|middle|display|customer|client|patient|contact|recipient|holder) ?name"
    r"|surname|vorname|nachname|pr[eé]nom|apellidos?",
    "date of birth": r"dob|birth ?(?:date|day)|date of birth|geburtsdatum",
    "account number": r"iban|(?:card|account|passport|social security|tax) (?:number|no)|ssn|passport|tax id",
}
_PERSON_FIELD = re.compile(
    r"(?:.* )?(?:customer|client|user|patient|contact|recipient|sender|buyer|holder|employee|kunde|cliente)s?"
)
_STREET_TYPES = "Street|St|Avenue|Ave|Road|Rd|Lane|Ln|Drive|Dr|Boulevard|Blvd|Way|Court|Ct|Place|Square|Terrace|Close"
_WORD = r"[A-ZÀ-Þ][\w'-]*"
_TOWN = (
    rf"(?:, ?(?:\d{{4,5}} )?{_WORD}(?: {_WORD}){{0,2}}(?:,? [A-Z]{{2}})?(?: \d{{5}}| [A-Z]\w{{1,3}} \d[A-Z]{{2}})?)?"
)
_KIND_BY_FORM = {
    "e-mail address": r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+",
    "address": rf"\b(?:\d{{1,5}}[A-Za-z]? (?:{_WORD} ){{1,3}}(?:{_STREET_TYPES})\b"
    rf"|\d{{1,4}},? (?i:rue|avenue|boulevard|chemin|impasse|allée) (?:[a-z']{{1,3}} ?){{0,2}}{_WORD}(?: {_WORD}){{0,2}}"
    rf"|(?:Calle|Avenida|Plaza|Paseo) (?:[a-z]{{1,3}} ){{0,2}}{_WORD}(?: {_WORD}){{0,2}},? \d{{1,4}}"
    rf"|{_WORD}(?i: ?(?:straße|strasse|str\.|weg|allee|platz|gasse)) \d{{1,4}}[a-z]?){_TOWN}",
    "account number": r"\b[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){3,7}(?: ?[A-Z0-9]{1,3})?\b|\b(?:\d{4}[ -]){3}\d{4}\b"
    r"|\b\d{3}-\d\d-\d{4}\b",
    "phone number": r"(?<![\w+])\+\d(?:[ .()-]{0,2}\d){7,14}\b|(?<![\w-])\(?\d{3}\)?[ .-]\d{3}[.-]\d{4}\b",
}
_MADE_UP = {
    "e-mail address": "person{0}@example.com",
    "IP address": "2001:db8::{0}",
    "address": "{0} Example Street",
    "phone number": "+1555010{0:04}",
    "name": "Person {0}",
    "date of birth": "{1}-01-01",
    "account number": "{0:016}",
    "value": "value-{0}",
}
_LABELLED_LINE = re.compile(r"^[ \t*-]*(\w[\w ]{0,30}?)\**: +(\S.*?)\s*$", re.MULTILINE)
_QUOTED_MEMBER = re.compile(r"""\b(\w{1,40})["']? ?[:=] ?(["'])([^\n]{1,200}?)\2""")
_MAX_LABELLED_LENGTH = 200
_NOT_PERSONAL = re.compile(r"(?:.* )?(?:id|type|kind|status|country(?: code)?|verified)")
_MIN_LENGTH_IN_TEXT = 3


class PersonalData:
    """The personal values of one incident, each with its replacement."""

    def __init__(self, further_fields: Iterable[str] = ()) -> None:
        self._further_fields = set(map(_words, further_fields))
        self._known: dict[str, tuple[str, str]] = {}
        """The kind and the replacement of each value."""
        self._used: set[str] = set()
        self._pattern: re.Pattern[str] | None = None

    @property
    def replaced(self) -> dict[str, int]:
        return dict(Counter(self._known[value][0] for value in sorted(self._used)))

    def learn(self, value: Any) -> None:
        """Find the personal values in a JSON value."""
        self._search(value, None, "")
        longest_first = sorted(
            (text for text in self._known if len(text) >= _MIN_LENGTH_IN_TEXT), key=len, reverse=True
        )
        if longest_first:
            self._pattern = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, longest_first))})(?!\w)")

    def replace(self, value: Any) -> Any:
        """Return a copy of a JSON value without the personal values that were learned."""
        if isinstance(value, dict):
            return {self._replace_in_text(key): self.replace(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.replace(item) for item in value]
        if type(value) in (int, float) and len(str(value)) >= _MIN_LENGTH_IN_TEXT and str(value) in self._known:
            self._used.add(str(value))
            return 10_000 + list(self._known).index(str(value))
        if not isinstance(value, str):
            return value
        if (embedded := parse_embedded_json(value)) is not None:
            return value if (replaced := self.replace(embedded)) == embedded else json.encode(replaced).decode()
        return self._use(value) if value in self._known else self._replace_in_text(value)

    def _replace_in_text(self, text: str) -> str:
        return self._pattern.sub(lambda match: self._use(match[0]), text) if self._pattern else text

    def _use(self, text: str) -> str:
        self._used.add(text)
        return self._known[text][1]

    def _search(self, value: Any, kind: str | None, field: str) -> None:
        if isinstance(value, dict):
            kinds = {key: self._kind_of(key) for key in value}
            is_person = kind is not None or any(kinds.values()) or _PERSON_FIELD.fullmatch(field)
            for key, item in value.items():
                inherited = None if _NOT_PERSONAL.fullmatch(words := _words(key)) else kind
                self._search_text(key)
                self._search(item, kinds[key] or ("name" if is_person and words == "name" else inherited), words)
        elif isinstance(value, list):
            for item in value:
                self._search(item, kind, field)
        elif isinstance(value, str) and (embedded := parse_embedded_json(value)) is not None:
            self._search(embedded, kind, field)
        elif type(value) in (str, int, float) and value != "":
            if kind or (_PERSON_FIELD.fullmatch(field) and re.fullmatch(rf"{_WORD}(?: {_WORD})+", str(value))):
                self._add(str(value), kind or "name")
            self._search_text(str(value))

    def _search_text(self, text: str) -> None:
        quoted = [(label, value) for label, _, value in _QUOTED_MEMBER.findall(text)]
        for members in (quoted, _LABELLED_LINE.findall(text)):
            by_label: dict[str, list[str]] = {}
            for label, value in members:
                by_label.setdefault(label, []).append(value[:_MAX_LABELLED_LENGTH])
            self._search(by_label, None, "")
        for kind, form in _KIND_BY_FORM.items():
            for match in re.finditer(form, text):
                self._add(match[0], kind)

    def _kind_of(self, field: str) -> str | None:
        words = _words(field)
        if words in self._further_fields:
            return "value"
        kinds = (kind for kind, names in _KIND_BY_FIELD.items() if re.fullmatch(rf"(?:.* )?(?:{names})(?:e?s)?", words))
        return next(kinds, None)

    def _add(self, text: str, kind: str) -> None:
        number = len(self._known) + 1
        self._known.setdefault(text, (kind, _MADE_UP[kind].format(number, 1900 + number % 100)))
        if kind == "name" and len(parts := text.split()) > 1:  # A greeting uses only a part of a name.
            for part in (part for part in parts if len(part) >= _MIN_LENGTH_IN_TEXT and part[0].isupper()):
                self._add(part, kind)


def _words(field: str) -> str:
    """A field's name as words in lower case, without a trailing number: `shippingAddress2` is `shipping address`."""
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", field)).lower().rstrip("0123456789 ").strip()
