"""Read what a server's error says was wrong with an answer.

The wordings are those of languages and of validation libraries. None belongs to one service.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from toolvet.core.samples import SAMPLE_BY_FORMAT
from toolvet.core.wire import as_object
from toolvet.servers.standins.shapes import Kind, Step

MAX_TEXT = 60_000


class BadValue(NamedTuple):
    """A value is absent or wrong. Its path starts wherever the server began to validate, which may be anywhere."""

    path: tuple[Step, ...]
    expected: Kind | None = None
    absent: bool | None = None
    """None if the error does not say whether the value is there."""
    value: Any = None
    """A value that would do."""
    unwanted: bool = False


class AbsentOwner(NamedTuple):
    """The server used a property of something that was absent. The error names only the property."""

    property: str


class WrongKind(NamedTuple):
    """Some value is of the wrong kind. The error does not say which value."""

    found: Kind
    expected: Kind


Complaint = BadValue | AbsentOwner | WrongKind

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(["object", "record", "dict", "dictionary", "map", "mapping", "model", "struct"], "object"),
    **dict.fromkeys(["array", "list", "tuple", "sequence", "set"], "list"),
    **dict.fromkeys(["string", "str", "text", "date", "datetime", "url", "uuid"], "string"),
    **dict.fromkeys(["number", "integer", "int", "float", "bigint"], "number"),
    **dict.fromkeys(["boolean", "bool"], "boolean"),
    "null": "null",
}
_PROPERTIES_OF_KIND: dict[Kind, str] = {
    "list": "map forEach filter find findIndex some every reduce flatMap sort join length slice includes concat push "
    "flat at indexOf append extend 0",
    "string": "toLowerCase toUpperCase split trim replace replaceAll startsWith endsWith substring substr match charAt "
    "localeCompare padEnd padStart toString lower upper strip rstrip lstrip startswith endswith encode splitlines",
    "number": "toFixed toPrecision toLocaleString",
    "object": "get items keys values setdefault",
}
_FORMATS = SAMPLE_BY_FORMAT | {
    "datetime": SAMPLE_BY_FORMAT["date-time"],
    "guid": SAMPLE_BY_FORMAT["uuid"],
    "url": "http://localhost/",
}

_PATH = r"[\w$@./\[\]-]*"
_ISSUE_START = r"(?:Invalid \w+|Required|Expected \w+, received|Unrecognized key|Too (?:small|big))"
_PATH_THEN_ISSUE = re.compile(rf"(?:^|(?<=[\s(]))({_PATH}): (?=({_ISSUE_START}(?:(?!, {_PATH}: )[^\n;]){{0,200}}))")
_ISSUE_THEN_PATH = re.compile(rf"({_ISSUE_START}[^\n;]{{0,200}}?)\s+(?:→ )?at \"?({_PATH})")
_PYDANTIC_ISSUE = re.compile(r"^(?:(\S+)|.* for \S+)\n  (\S.*?) \[type=(\w+), input_value=", re.MULTILINE)
_ABSENT_FIELD = re.compile(
    r"""(?:missing(?:\ (?:a|the))?(?:\ required)?\ (?:property|field|key|attribute)|KeyError)[:(\ ]+['"`]([\w@$-]+)
      | ['"`]([\w@$-]+)['"`]\ is\ (?:a\ )?required | (?:^|:\ )'([\w@$-]+)'$ | object\ has\ no\ key\ '(\w+)""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_CHAIN = r"(?:\(intermediate value\)|[\w$]+(?:\(\.\.\.\))?)(?:\??\.[\w$]+(?:\(\.\.\.\))?|\[\w+\]){0,8}"
_NOT_CALLABLE = re.compile(rf"(?<![\w$.])\(?({_CHAIN})(?: (?:\?\?|\|\|) [^)]{{1,30}}\))?\??\.(\w+) is not a function")
_NOT_ITERABLE = re.compile(rf"(?<![\w$.])({_CHAIN}) is not iterable")


def read_complaints(error: str) -> list[Complaint]:
    """Return the complaints in an error's text, the most exact first."""
    text = _unescape(error[:MAX_TEXT])
    readers = (_zod_issues, _pydantic_issues, _issues_in_words, _json_schema_issues, _decoder_issues)
    exact = next((issues for reader in readers if (issues := list(reader(text)))), [])
    return list(dict.fromkeys([*exact, *_javascript_errors(text), *_python_errors(text)]))


def kind_with_property(name: str) -> Kind | None:
    """Return the kind of value that has this property or method built in, if there is one."""
    return next((kind for kind, names in _PROPERTIES_OF_KIND.items() if name in names.split()), None)


def _unescape(text: str) -> str:
    """Undo the escapes of an error that was put into a JSON string."""
    return text.replace("\\n", "\n").replace('\\"', '"') if '\\"' in text or "\\n" in text else text


def _path(text: str) -> tuple[Step, ...]:
    return tuple(int(step) if step.isdecimal() else step for step in re.findall(r"[\w$@-]{1,200}", text)[:30])


def _zod_issues(text: str) -> Iterator[BadValue]:
    if start := re.search(r'\[\s*\{\s*"(?:code|expected|received|origin|validation|path|message)"', text):
        with suppress(ValueError, RecursionError):
            yield from _read_zod_issues(json.JSONDecoder().raw_decode(text, start.start())[0], ())


def _read_zod_issues(issues: Any, prefix: tuple[Step, ...]) -> Iterator[BadValue]:
    for issue in map(as_object, _as_list(issues)):
        path = (*prefix, *(step for step in _as_list(issue.get("path")) if isinstance(step, str | int)))
        # A union lists the issues of each branch. Their paths are whole in version 3, and relative in version 4.
        whole = [_read_zod_issues(as_object(each).get("issues"), ()) for each in _as_list(issue.get("unionErrors"))]
        branches = [list(each) for each in whole or (_read_zod_issues(b, path) for b in _as_list(issue.get("errors")))]
        if usable := [branch for branch in branches if branch and all(each.expected != "null" for each in branch)]:
            yield from min(usable, key=lambda branch: (len(branch[0].path) == len(path), len(branch)))
            continue
        options = [*_as_list(issue.get("options")), *_as_list(issue.get("values"))]
        options += [issue.get("expected")] * (issue.get("code") == "invalid_literal")
        message = str(issue.get("message"))
        if issue.get("code") == "invalid_type":
            message = f"expected {issue.get('expected')}, received {issue.get('received', '')} {message}"
        if options and isinstance(options[0], str | int | float):
            yield BadValue(path, value=options[0])
        else:
            yield from _issue_in_words(path, message)


def _issues_in_words(text: str) -> Iterator[BadValue]:
    found = _PATH_THEN_ISSUE.findall(text)
    trailing = [(path, issue) for issue, path in _ISSUE_THEN_PATH.findall(text)]
    for path, issue in trailing or found:
        yield from _issue_in_words(_path(path), issue)


def _issue_in_words(path: tuple[Step, ...], message: str) -> Iterator[BadValue]:
    quoted = re.findall(r"""['"]([^'"]+)['"]""", message)
    expected = re.search(r"[Ee]xpected:? (\w+)", message)
    absent = "received undefined" in message or message.startswith("Required")
    format_name = re.match(r"Invalid (?:ISO )?(\w+)", message)
    if message.startswith("Unrecognized key"):
        yield from (BadValue((*path, key), unwanted=True) for key in quoted)
    elif quoted and re.search("[Ee]xpected", message):
        yield BadValue(path, value=quoted[0])
    elif format_name and format_name[1].lower() in _FORMATS:
        yield BadValue(path, value=_FORMATS[format_name[1].lower()])
    elif message.lower().endswith(("received nan", "received nan\n")):
        yield BadValue(path, "number")
    else:
        kind = _KINDS.get(expected[1].lower()) if expected else None
        yield BadValue(path, kind, absent if absent or kind else None)


def _pydantic_issues(text: str) -> Iterator[BadValue]:
    for location, message, code in _PYDANTIC_ISSUE.findall(text):
        path, word = _path(location), code.partition("_")[0]
        if code == "missing":
            yield BadValue(path, absent=True)
        elif code == "extra_forbidden":
            yield BadValue(path, unwanted=True)
        elif word in ("literal", "enum") and (quoted := re.search("'([^']*)'", message)):
            yield BadValue(path, value=quoted[1])
        else:
            yield BadValue(path, _KINDS.get(word), value=_FORMATS.get(word))


def _json_schema_issues(text: str) -> Iterator[BadValue]:
    for path, name, kind in re.findall(r"\bdata([\w/]*) must (?:have required property '([^']+)'|be (\w+))", text):
        yield BadValue((*_path(path), name), absent=True) if name else BadValue(_path(path), _KINDS.get(kind), False)


def _decoder_issues(text: str) -> Iterator[BadValue]:
    """Read the errors of Go's JSON decoder, and any that names an absent field."""
    for field, go_type in re.findall(
        r"cannot unmarshal \w+ into Go (?:struct field \w*(\S+)|value) of type (\S+)", text
    ):
        word = "list" if go_type.startswith("[]") else re.sub(r"^u(?=int)|\d+$", "", go_type)
        yield BadValue(_path(field), _KINDS.get(word, "object"), absent=False)
    yield from (BadValue(("".join(names),), absent=True) for names in _ABSENT_FIELD.findall(text))


def _javascript_errors(text: str) -> Iterator[Complaint]:
    for chain, method in _NOT_CALLABLE.findall(text):
        yield BadValue(_path(chain.replace("(intermediate value)", "value")), kind_with_property(method), False)
    yield from (BadValue(_path(chain), "list") for chain in _NOT_ITERABLE.findall(text) if chain != "undefined")
    for name, chain in re.findall(r"Cannot destructure property '([\w$]+)' of '([^']+)'", text):
        yield BadValue(_path(chain), "object", absent=True)
        yield AbsentOwner(name)
    yield from map(AbsentOwner, re.findall(r"of (?:undefined|null) \(reading '([\w$]+)'\)", text))


def _python_errors(text: str) -> Iterator[Complaint]:
    for found, attribute in re.findall(r"'(\w+)' object has no attribute '(\w+)'", text):
        if found in _KINDS and (expected := kind_with_property(attribute)):
            yield WrongKind(_KINDS[found], expected)
    if re.search(r"list indices must be|[Ee]xpected (?:a )?dict|<class 'list'>", text):
        yield WrongKind("list", "object")
    if "string indices must be" in text:  # It also comes from a loop over an object that should have been a list.
        yield from (WrongKind("object", "list"), WrongKind("string", "object"))
    if re.search(
        r"unhashable type: 'slice'|slice\(|(?:KeyError)?: 0$|[Ee]xpected (?:an? )?(?:list|array)|<class 'dict'>", text
    ):
        yield WrongKind("object", "list")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
